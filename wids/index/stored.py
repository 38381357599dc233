"""One shard's index, as flat little-endian arrays that every process can map.

A sample's record holds all that a read needs, so that it costs one cache miss: the start and end of
each member, then the key, padded with NULs. docs/formats.md has the whole format.
"""

import struct
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from wids import limits
from wids.errors import ShardError
from wids.files import Buffer
from wids.index import container
from wids.index.container import DamagedIndexError
from wids.index.grouping import Field, Samples, Shape
from wids.ints import Ints
from wids.tar.header import BLOCK
from wids.tar.members import join_names, terminators
from wids.tar.offsets import OffsetReader

ROW = struct.Struct("<4I")
"""A sample's first member, its shape, the offset of its record, and the length of its key."""
SPAN_BYTES = 16
BLOCK_BYTES = 128 << 10
LARGE_MEMBER_BYTES = 1 << 20
"""A larger member has a hash for each block. Both sizes are part of the format."""

_MAGIC = b"WIDSINDX"
_ABOUT, _ROWS, _RECORDS, _SHAPES, _CHECKS, _BLOCK_CHECKS = range(6)
_SPARSE_MARK = b"S"


class About(msgspec.Struct, frozen=True, omit_defaults=True):
    shard_bytes: int
    grouping: dict[str, str] = {}
    stamp: str = ""
    """In the cache: the state of the file that was scanned."""
    md5sum: str = ""
    """In a published index: if set, each member's check covers its data as well as its header."""
    record_bytes: int = 0
    """If set, all samples have one shape and records of this size, so reads can skip the rows."""
    largest_member: int = 0
    ended: bool = True


class ShardIndex:
    """An index whose checksum holds. No Python object is kept per sample or member."""

    __slots__ = (
        *("_block_ends", "_sections", "about", "arena_offset", "buffer", "count", "is_published"),
        "words",
    )

    def __init__(self, buffer: Buffer, arena_offset: int = -1) -> None:
        self.buffer = buffer
        self.arena_offset = arena_offset
        """Where `buffer` begins in `arena.INDEXES`, if it lies there."""
        self._sections = container.unpack(_MAGIC, buffer, 5, 6)
        self._block_ends: tuple[Ints, Ints] | None = None
        self.words = memoryview(buffer).cast("Q")
        self.is_published: bool = self._sections[_CHECKS].stop > self._sections[_CHECKS].start
        """Whether it has checks. If not, it comes from a scan of one state of one file."""
        try:
            self.about = msgspec.json.decode(buffer[self._sections[_ABOUT]], type=About)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise DamagedIndexError(f"it is malformed ({error})") from error
        self.count: int = (self._sections[_ROWS].stop - self._sections[_ROWS].start) // ROW.size

    @property
    def offsets(self) -> list[int]:
        """Where the rows, the records and the checks begin in `buffer`."""
        return [self._sections[section].start for section in (_ROWS, _RECORDS, _CHECKS)]

    @property
    def rows(self) -> NDArray[np.uint32]:
        """(samples, 4), as `ROW` describes."""
        return self._array(_ROWS, "<u4").reshape(-1, 4)

    @property
    def spans(self) -> Ints:
        """(members, 2): each member's start and end in the shard, sample by sample."""
        in_spans = _stretches(self._starts(), SPAN_BYTES * self._widths(), len(self._records))
        return self._records[in_spans].view("<i8").reshape(-1, 2)

    @property
    def keys(self) -> bytes:
        """Each sample's raw key, followed by a NUL."""
        if length := self.count and self.common_key_bytes():
            start = SPAN_BYTES * (self.shape_table.count(b"/") + 1)
            return self._records.reshape(self.count, -1)[:, start : start + length + 1].tobytes()
        starts = self._starts() + SPAN_BYTES * self._widths()
        return self._records[_stretches(starts, self.rows[:, 3] + 1, len(self._records))].tobytes()

    @property
    def shape_table(self) -> bytes:
        """The shapes, unparsed, each followed by a NUL."""
        return bytes(self.buffer[self._sections[_SHAPES]])

    @property
    def checks(self) -> NDArray[np.uint64]:
        """Each member's hash from `member_checks`. Only published indexes have them."""
        return self._array(_CHECKS, "<u8")

    @property
    def has_block_checks(self) -> bool:
        return len(self._sections) > _BLOCK_CHECKS

    def shape_of(self, row: int) -> int:
        return int(self.rows[row, 1])

    def member_of(self, row: int, place: int, width: int) -> tuple[int, int, bytes, int]:
        """A member's start and end, its sample's raw key, and its published hash or 0.

        `width` is the number of members in that sample.
        """
        first, _, at, key_bytes = self.rows[row].tolist()
        key_at = at + SPAN_BYTES * width
        start, end = self._records[at:key_at].view("<i8").reshape(-1, 2)[place].tolist()
        key = self._records[key_at : key_at + key_bytes].tobytes()
        return start, end, key, int(self.checks[first + place]) if self.is_published else 0

    def block_checks_of(self, row: int, place: int) -> NDArray[np.uint64] | None:
        """A member's hashes from `block_checks`, if it has any."""
        if not self.has_block_checks:
            return None
        if self._block_ends is None:
            counts = _block_counts(self.spans)
            self._block_ends = np.flatnonzero(counts), np.append(0, counts[counts > 0].cumsum())
        (large, ends), member = self._block_ends, int(self.rows[row, 0]) + place
        first, last = ends[large.searchsorted([member, member + 1])]
        return self._array(_BLOCK_CHECKS, "<u8")[first:last] if first < last else None

    def shapes(self) -> Iterator[Shape]:
        return map(parse_shape, self.shape_table.split(b"\0")[:-1])

    def has_sparse_members(self) -> bool:
        marks = (b"\0" + self.shape_table).replace(b"/", b"\0")
        return b"\0" + _SPARSE_MARK in marks

    def common_key_bytes(self) -> int:
        """The length of all keys, if they have one and all records have one shape; else 0."""
        lengths = self.rows[:, 3]
        return int(lengths[0]) if self.about.record_bytes and lengths.min() == lengths.max() else 0

    def outer_members(self) -> list[tuple[int, int, bytes]]:
        """The start, end and name of the first sample's first member, and the last one's last."""
        shapes, members = self.shape_table.split(b"\0"), []
        for row, place in ((0, 0), (-1, -1)):
            fields = parse_shape(shapes[self.shape_of(row)])
            start, end, key, _ = self.member_of(row, place % len(fields), len(fields))
            members.append((start, end, key + fields[place].name))
        return members

    def lists_the_same(self, other: "ShardIndex") -> bool:
        sizes = self.about.shard_bytes, other.about.shard_bytes
        return sizes[0] == sizes[1] and self._body() == other._body()

    def last_sample_lacks_fields(self) -> bool:
        """Whether it has fewer members than the sample before it, as after a cut."""
        return bool((np.diff(self._widths()[-2:]) < 0).any())

    def published(self, shard: Buffer | OffsetReader, md5sum: str, blocks: bool = True) -> bytes:
        """This index as it is stored beside a shard, with the checks that range reads need.

        It has version 1, which wids 1.0.0 reads too, unless it has hashes of `blocks`.
        """
        spans = self.spans
        checks = [member_checks(shard, spans, bool(md5sum))]
        if md5sum and blocks and len(large := spans[_block_counts(spans) > 0].tolist()):
            checks.append([check for span in large for check in block_checks(shard, *span)])
        about = msgspec.json.encode(msgspec.structs.replace(self.about, stamp="", md5sum=md5sum))
        packed = [np.array(each, "<u8").tobytes() for each in checks]
        return container.pack(_MAGIC, [about, *self._body(), *packed], version=len(checks))

    def check_foreign(self) -> None:
        """Raise `DamagedIndexError` unless this is just what packing its own contents gives.

        A checksum is enough for what we wrote. Anyone can publish an index.
        """
        try:
            shapes, keys, spans, widths = list(self.shapes()), self.keys, self.spans, self._widths()
            numbers = self.rows[:, 1].astype(np.int64)
            samples = Samples(keys, widths.cumsum() - widths, numbers, shapes, spans)
            again = ShardIndex(pack_index(samples, self.about, ""))
            sound = (
                (again.about, again._body()) == (self.about, self._body())
                and len(self.checks) == len(spans)
                and (np.diff(spans, prepend=0) >= 0).all()
                and spans.min(initial=0) >= 0
                and not (spans[:, 0] % BLOCK).any()
                and int(spans.max(initial=0)) <= self.about.shard_bytes
                and (not self.has_block_checks or self._has_all_block_checks(spans))
                and all(len({name for name, _ in shape}) == len(shape) for shape in shapes)
                and all(name.startswith(b".") for shape in shapes for name, _ in shape)
            )
        except (ValueError, IndexError):
            sound = False
        if not sound:
            raise DamagedIndexError("its parts contradict each other")

    @property
    def _records(self) -> NDArray[np.uint8]:
        return self._array(_RECORDS, "u1")

    def _has_all_block_checks(self, spans: Ints) -> bool:
        # Summed as Python's integers, which a hostile index cannot overflow.
        wanted = sum(_block_counts(spans).tolist())
        return bool(self.about.md5sum) and 0 < wanted == len(self._array(_BLOCK_CHECKS, "<u8"))

    def _body(self) -> list[bytes]:
        return [bytes(self.buffer[section]) for section in self._sections[_ROWS:_CHECKS]]

    def _starts(self) -> Ints:
        return self.rows[:, 2].astype(np.int64)

    def _widths(self) -> Ints:
        """The number of members of each sample."""
        widths = [shape.count(b"/") + 1 for shape in self.shape_table.split(b"\0")[:-1]]
        return np.array(widths, np.int64)[self.rows[:, 1]]

    def _array(self, section: int, dtype: str) -> NDArray[Any]:
        return np.frombuffer(memoryview(self.buffer)[self._sections[section]], dtype)


def parse_shape(text: bytes) -> Shape:
    return tuple(
        Field(field.removeprefix(_SPARSE_MARK), field.startswith(_SPARSE_MARK))
        for field in text.split(b"/")
    )


def check_start(member_start: int) -> int:
    """Where the bytes that a member's hash covers begin: at the tar header before its data."""
    return max(0, member_start - BLOCK)


def member_check(data: Buffer, start: int, end: int, with_data: bool) -> int:
    """Hash the header before a member, and its data if asked."""
    return xxh3_64_intdigest(memoryview(data)[check_start(start) : end if with_data else start])


def member_checks(data: Buffer | OffsetReader, spans: Ints, with_data: bool) -> list[int]:
    """`member_check` for many members, without a Python call for each."""
    starts, ends = spans.T
    return _hashes(data, (starts - BLOCK).clip(0), ends if with_data else starts)


def _hashes(data: Buffer | OffsetReader, firsts: Ints, lasts: Ints) -> list[int]:
    if isinstance(data, OffsetReader):
        return list(
            map(xxh3_64_intdigest, map(data.read, firsts.tolist(), (lasts - firsts).tolist()))
        )
    slices = map(slice, firsts.tolist(), lasts.tolist())
    return list(map(xxh3_64_intdigest, map(memoryview(data).__getitem__, slices)))


def block_checks(data: Buffer | OffsetReader, start: int, end: int) -> list[int]:
    """Hash each block from `start` to `end`, and with the first any header that lies before it."""
    edges = [check_start(start), *range(start + BLOCK_BYTES, end, BLOCK_BYTES), end]
    return _hashes(data, np.array(edges[:-1]), np.array(edges[1:]))


def _block_counts(spans: Ints) -> Ints:
    sizes = spans[:, 1] - spans[:, 0]
    counts: Ints = -(-sizes // BLOCK_BYTES) * (sizes > LARGE_MEMBER_BYTES)
    return counts


def pack_index(samples: Samples, about: About, shard: str) -> bytes:
    key_lengths = np.diff(terminators(samples.keys), prepend=-1) - 1
    span_bytes = SPAN_BYTES * np.diff(samples.first_members, append=len(samples.spans))
    sizes = span_bytes + (key_lengths + 8 & -8)
    # Pad all keys alike, unless one long key would double the index.
    uniform = len(samples.shapes) == 1 and sizes.max() * len(sizes) <= 2 * sizes.sum()
    if uniform:
        sizes[:] = sizes.max()
    starts, total = sizes.cumsum() - sizes, int(sizes.sum())
    if total + ROW.size * len(sizes) + 8 * len(samples.spans) > limits.MAX_INDEX_BYTES:
        raise ShardError(
            f"{shard} needs an index past the limit of {limits.MAX_INDEX_BYTES} bytes. "
            "Split it into smaller shards."
        )

    records = np.zeros(total, np.uint8)
    in_spans = _stretches(starts // 8, span_bytes // 8, total // 8)
    records.view("<i8")[in_spans] = samples.spans.ravel()
    in_keys = _stretches(starts + span_bytes, key_lengths + 1, total)
    records[in_keys] = np.frombuffer(samples.keys, np.uint8)
    rows = np.stack([samples.first_members, samples.shape_numbers, starts, key_lengths], axis=1)
    shapes = [
        b"/".join(_SPARSE_MARK * field.sparse + field.name for field in shape)
        for shape in samples.shapes
    ]
    about = msgspec.structs.replace(
        about,
        record_bytes=int(sizes[0]) if uniform else 0,
        largest_member=int((samples.spans[:, 1] - samples.spans[:, 0]).max(initial=0)),
    )
    sections = [rows.astype("<u4").tobytes(), records.tobytes(), join_names(shapes), b""]
    return container.pack(_MAGIC, [msgspec.json.encode(about), *sections])


def _stretches(starts: Ints, lengths: NDArray[Any], total: int) -> NDArray[np.bool_]:
    """A mask of `total` places, true in these stretches. `ValueError` unless they are in order."""
    edges = np.concatenate([[0], np.stack([starts, starts + lengths], axis=1).ravel(), [total]])
    return (np.arange(len(edges) - 1) & 1).astype(bool).repeat(np.diff(edges))
