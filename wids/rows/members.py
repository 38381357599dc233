"""A member of a list of shards as a file, which outlasts the closing and reopening of its shard."""

import pickle
import warnings
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from wids.errors import ShardChangedError, ShardError
from wids.index.stored import LARGE_MEMBER_BYTES
from wids.member_file import MemberFile, Opened, Piece
from wids.rows.plans import Wanted
from wids.rows.shard import Shard
from wids.rows.shard_list import ShardList, live_shard_lists
from wids.sources.member import MemberBlocks, UnprovableError
from wids.sources.source import Span, StaleError


class MemberPlace(NamedTuple):
    number: int
    """Of the shard."""
    row: int
    """The sample's place in it."""
    key: str
    field: str


def open_member(rows: ShardList, index: int, name: str) -> MemberFile | None:
    """A sample's field, named as in `Choices`, with its header proved. None if it has none."""
    number = rows.numbering.shard_of(index)

    def open_in(shard: Shard) -> MemberFile | None:
        row = index - shard.first
        for member in shard.plan(shard.index.shape_of(row), ((name,),)).members:
            place = MemberPlace(number, row, shard.key(index), member.field)
            (reader := ShardMember(rows, place)).open_in(shard)
            return MemberFile(reader, place.key, place.field)
        return None

    return rows.with_shard(number, open_in, for_reading=True)


def blocks_of(shard: Shard, row: int, member: Wanted, check: bool) -> MemberBlocks | None:
    """None for a member that has to be read whole, or is too small for blocks to save time."""
    span, hashes = _span_of(shard, row, member), shard.index.block_checks_of(row, member.place)
    if member.is_sparse or span[1] - span[0] <= LARGE_MEMBER_BYTES:
        return None
    if check and shard.index.about.md5sum and hashes is None:
        return None
    return MemberBlocks(shard.source, span, hashes)  # type: ignore[arg-type]


class ShardMember:
    """Implements `MemberReader`. Until it is opened it is only a place, and holds no shard."""

    def __init__(self, rows: ShardList, place: MemberPlace) -> None:
        self._rows, self._place = rows, place
        self._shard: Shard | None = None
        self._blocks: MemberBlocks | None = None
        self._opened: Opened | None = None
        """What `open_in` has read, until the file takes it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _find_again, (self._rows.token, _pickled_shard(self._rows, self._place), self._place)

    def open(self) -> Opened:
        opened = self._opened or self._rows.with_shard(
            self._place.number, self.open_in, for_reading=True
        )
        self._opened = None
        return opened

    def open_in(self, shard: Shard) -> Opened:
        member, row = self._find_in(shard), self._place.row
        self._shard, self._span = shard, _span_of(shard, row, member)
        self._blocks = blocks_of(shard, row, member, self._rows.options.check)
        with suppress(UnprovableError):
            if self._blocks is not None:
                self._opened = self._blocks.open()
                return self._opened
        (data,) = shard.source.read([self._span])
        if member.is_sparse:
            data = shard.expanded(data)
        elif len(data) > LARGE_MEMBER_BYTES and self._rows.options.check:
            warnings.warn(
                f"The indexes of {shard.ref.dataset!r} have one hash for each member, so large "
                "members are read whole to check it. Add block hashes with "
                "`widsindex update --recount DESCRIPTOR`, or pass check=False.",
                stacklevel=1,
            )
        self._shard = self._blocks = None
        self._opened = Opened(len(data), [Piece(0, memoryview(data))])
        return self._opened

    def read(self, start: int, end: int, run_bytes: int) -> Piece:
        if (blocks := self._blocks) is None:
            raise ValueError("I/O operation on closed file.")

        def read_in(shard: Shard) -> Piece | None:
            moved = self._blocks if shard is self._shard else self._move_to(shard)
            return None if moved is None else moved.read(start, end, run_bytes)

        # With hashes, a download that has finished or a fresh copy of a damaged one can take over.
        number = self._place.number
        if blocks.is_hashed and (piece := self._rows.with_shard(number, read_in, for_reading=True)):
            return piece
        try:
            return blocks.read(start, end, run_bytes)
        except StaleError as error:
            raise error.args[0] from None

    def close(self) -> None:
        if self._blocks is not None:
            self._blocks.close()
        self._shard = self._blocks = self._opened = None

    def _find_in(self, shard: Shard) -> Wanted:
        _, row, key, field = self._place
        if shard.key(shard.first + row) == key:
            for member in shard.plan(shard.index.shape_of(row), None).members:
                if member.field == field:
                    return member
        raise ShardChangedError(
            f"{shard.ref.label} no longer has {key + field!r} where it was. Read the sample again."
        )

    def _move_to(self, shard: Shard) -> MemberBlocks | None:
        """Read from another state of the shard from now on, if its hashes prove the same member."""
        member, row = self._find_in(shard), self._place.row
        blocks = blocks_of(shard, row, member, self._rows.options.check)
        if blocks is None or not blocks.is_hashed or _span_of(shard, row, member) != self._span:
            return None
        self.close()
        self._shard, self._blocks = shard, blocks
        return blocks


def _span_of(shard: Shard, row: int, member: Wanted) -> Span:
    width = len(shard.all_fields(shard.first + row))
    start, end, key, check = shard.index.member_of(row, member.place, width)
    return start, end, key + member.suffix, check


def _pickled_shard(rows: ShardList, place: MemberPlace) -> bytes | str:
    """What another process needs to open one shard, or else why that cannot be pickled.

    Raising would hang a DataLoader, whose main process has the dataset and needs none of this.
    """
    try:
        return pickle.dumps(rows.only(place.number))
    except Exception as error:
        return str(error)


def _find_again(token: str, shard: bytes | str, place: MemberPlace) -> ShardMember:
    for rows in live_shard_lists():
        if rows.token == token:
            return ShardMember(rows, place)
    if isinstance(shard, str):
        raise ShardError(
            f"{place.key + place.field!r} can be read only where its dataset is open, because the "
            f"dataset cannot be pickled: {shard}"
        )
    return ShardMember(_unpickled_shard(shard), place._replace(number=0))


_unpickled_shard = lru_cache(64)(pickle.loads)
