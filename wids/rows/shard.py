"""One open shard: its index, the source of its bytes, and the short cut for single samples."""

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from xxhash import xxh3_64_intdigest

from wids import arena
from wids.errors import ShardError
from wids.fields import SAMPLE_NAMES, Choices, Converters, FieldError, Sample
from wids.index import container
from wids.index.stored import ROW, SPAN_BYTES, ShardIndex
from wids.ints import Ints
from wids.ref import ShardRef
from wids.rows.plans import MAX_REMEMBERED, Plan, Planner
from wids.sources.mapped import MappedSource
from wids.sources.positional import PositionalSource
from wids.sources.proof import (
    NAME_BYTES,
    SMALL_SIZE_DIGITS,
    FileSource,
    header_reader,
    long_name_fits,
    size_digits,
)
from wids.sources.source import Source, Span, Stretch, pieces
from wids.tar.entry import expand_sparse
from wids.tar.header import BLOCK, MalformedError
from wids.tar.members import terminators
from wids.tar.names import NameCodec

_MAX_QUICK_MEMBER_BYTES = 1 << 20
_CLOSE_BYTES = 16 << 10
_MAX_BLANKS = 2


class Addresses(NamedTuple):
    """What `locate` needs of each shard of a batch. Shards pack theirs, so that they join fast.

    Places in an index count in 8-byte words, from the start of `arena.INDEXES` if it lies there.
    """

    regularity: Ints
    """Equal for shards whose records are all alike and whose sources are too; else 0."""
    source: Ints
    """The source's `offset`."""
    start: Ints
    """Of the index; -1 if it is not in the arena."""
    first: Ints
    rows: Ints
    records: Ints
    hashes: Ints
    """0 if the index has none."""
    shapes: Ints
    """A hash of the table of shapes. With a shape's number added, it names that shape."""
    checksum: Ints
    """The bits of `Shard.checksum`."""


_ADDRESSES = struct.Struct(f"{len(Addresses._fields) - 1}qQ")

_Step = tuple[str, bytes, int, int, int, Callable[..., tuple[bytes, bytes]]]
"""A field; how its member's name ends in a header; the member's place in its sample; where its
start and end are in the unpacked record; and the function that unpacks its header."""
_Form = tuple[Callable[..., tuple[Any, ...]], tuple[_Step, ...], Sample, Plan]
"""A function that unpacks a record, a step for each wanted member, a blank sample, and the plan.
Python unpacks a plain tuple faster than a named one."""


class Shard:
    """Indices are those of the whole dataset. `fields` are the ones that single reads give."""

    __slots__ = (
        *("_fields", "_forms", "_hashes", "_only_form", "_planner", "_quick", "_records_at"),
        *("_rows_at", "_shape_ends", "_shapes", "_stride", "_table", "_width"),
        *("addresses", "first", "index", "is_quick", "key_bytes", "last_checked", "ref", "source"),
        *("blanks", "checksum", "is_regular"),
    )

    def __init__(
        self,
        ref: ShardRef,
        first: int,
        index: ShardIndex,
        source: Source,
        planner: Planner,
        fields: Choices | None,
    ) -> None:
        self.ref, self.first, self.index, self.source = ref, first, index, source
        self._planner, self._fields = planner, fields
        self.last_checked = 0.0
        self.checksum = container.checksum(index.buffer)
        """It differs whenever the shard's samples do, and at times when they do not."""
        self._table, self._stride = index.buffer, index.about.record_bytes
        self._rows_at, self._records_at, hashes_at = index.offsets
        self._hashes = index.checks.data if index.is_published else None
        self._shapes = index.shape_table
        self._shape_ends = (
            [len(self._shapes) - 1] if self._stride else terminators(self._shapes).data
        )

        self.blanks: dict[tuple[str, ...], Sample] = {}
        """The last few that `blank` has given."""
        self._forms: dict[tuple[int, int], _Form] = {}
        self._only_form: _Form | None = None
        self.key_bytes = index.common_key_bytes()
        """If not 0, all samples have one shape and keys this long, so reads can skip the rows."""
        regularity = 0
        if self.key_bytes:
            self._only_form = self._form(0, self.key_bytes)
            self._width = len(self._only_form[-1].all_fields)
            if index.arena_offset >= 0 and self.key_bytes < NAME_BYTES:
                alike = self._shapes, self.key_bytes, index.is_published, type(source)
                regularity = xxh3_64_intdigest(repr(alike).encode()) >> 1

        self.is_regular = bool(regularity)
        """Whether a sample's record is found by arithmetic alone, in the arena."""

        base = max(0, index.arena_offset)
        self.addresses = _ADDRESSES.pack(
            regularity,
            source.offset,
            index.arena_offset >> 3,
            first,
            base + self._rows_at >> 3,
            base + self._records_at >> 3,
            base + hashes_at >> 3 if index.is_published else 0,
            xxh3_64_intdigest(self._shapes) >> 2,
            self.checksum,
        )

        self.is_quick = False
        """Whether `read_quickly` may be used."""
        if isinstance(source, FileSource):
            memory: Any = arena.SHARDS.memory if isinstance(source, MappedSource) else None
            hashes = self._hashes if source.checks_all else None
            view = memory and memoryview(memory)
            self._quick = memory, view, source.offset, hashes, *planner.codec
            is_small = index.about.largest_member <= _MAX_QUICK_MEMBER_BYTES
            self.is_quick = is_small and not index.has_sparse_members()

    def read(self, index: int, converters: Converters) -> Sample:
        (_, _, blank, plan), key, spans = self._locate(index)
        sample = blank.copy()
        for member, data in zip(plan.members, self.source.read(spans), strict=True):
            data = self.expanded(data) if member.is_sparse else data
            try:
                sample[member.field] = converters[member.field](data)
            except Exception as error:
                raise FieldError.decoding(member.field, error) from error
        sample["__key__"] = self._planner.codec.decode(key, self.ref.label)
        sample["__index__"] = index
        sample["__shardindex__"] = index - self.first
        return sample

    def read_quickly(self, index: int, converters: Converters) -> Sample:
        """`read` with the source's copying and proof written out, which about halves its time.

        It slices `memory`: the arena if the shard is mapped, and else the bytes of one `pread`.
        """
        row = index - self.first
        if form := self._only_form:
            at, member = row * self._stride, row * self._width
        else:
            form, at, member = self._find(row)
        unpack, steps, blank, _ = form
        memory, view, offset, hashes, encoding, errors = self._quick
        record = unpack(self._table, self._records_at + at)
        if memory is None:
            if not (stretch := _one_stretch(record[:-1])):
                return self.read(index, converters)
            (memory,) = cast(PositionalSource, self.source).read_stretches([stretch])
            view, offset = memoryview(memory), -stretch[0]
        key = record[-1]
        sample = blank.copy()
        for field, ending, place, start_at, end_at, read_header in steps:
            start = record[start_at] + offset
            end = record[end_at] + offset
            data = memory[start:end]
            if hashes is None:
                name, digits = read_header(memory, start - BLOCK)
                size = end - start
                wanted = SMALL_SIZE_DIGITS[size] if size < 4096 else size_digits(size)
                if digits != wanted or not (
                    name == key + ending or long_name_fits(memory, start, key + ending[:-1])
                ):
                    break
            elif xxh3_64_intdigest(view[start - BLOCK : end]) != hashes[member + place]:
                break
            try:
                # On a subclass of dict, `get` is much quicker than a subscript.
                sample[field] = (converters.get(field) or converters[field])(data)
            except Exception as error:
                raise FieldError.decoding(field, error) from error
        else:
            try:
                sample["__key__"] = key.decode(encoding, errors)
            except UnicodeDecodeError:
                sample["__key__"] = self.key(index)  # raises the error that names the shard
            sample["__index__"] = index
            sample["__shardindex__"] = row
            return sample
        self.is_quick = False
        return self.read(index, converters)

    def key(self, index: int) -> str:
        form, at, _ = self._find(index - self.first)
        raw = form[0](self._table, self._records_at + at)[-1]
        return self._planner.codec.decode(raw, self.ref.label)

    def all_keys(self) -> list[str]:
        return self._planner.codec.decode_all(self.index.keys, self.ref.label)

    def all_fields(self, index: int) -> tuple[str, ...]:
        return self._find(index - self.first)[0][-1].all_fields

    def spans(self, index: int) -> list[Span]:
        """The members that `read` would fetch."""
        return self._locate(index)[2]

    def stretches(self, index: int) -> list[Stretch]:
        """The start and end of each part of the shard that a single read may touch."""
        form, at, _ = self._find(index - self.first)
        if stretch := _one_stretch(form[0](self._table, self._records_at + at)[:-1]):
            return [stretch]
        return [piece[:2] for piece in pieces(self.spans(index), _CLOSE_BYTES)]

    def plan(self, shape: int, fields: Choices | None) -> Plan:
        start = self._shape_ends[shape - 1] + 1 if shape else 0
        text = self._shapes[start : self._shape_ends[shape]]
        return self._planner.plan(text, fields, self.ref.label)

    def blank(self, fields: tuple[str, ...]) -> Sample:
        """A sample with all its names and its shard's values. Copying one beats growing a dict."""
        if len(self.blanks) >= _MAX_BLANKS:
            self.blanks.clear()
        blank = dict.fromkeys((*fields, *SAMPLE_NAMES))
        blank.update(__dataset__=self.ref.dataset, __shard__=self.ref.url)
        return self.blanks.setdefault(fields, blank)

    def expanded(self, sparse: bytes) -> bytes:
        try:
            return expand_sparse(sparse)
        except MalformedError as error:
            raise ShardError(f"{self.ref.label}: {error}. {self.ref.REPAIR}") from error

    def _locate(self, index: int) -> tuple[_Form, bytes, list[Span]]:
        form, at, member = self._find(index - self.first)
        record = form[0](self._table, self._records_at + at)
        key, hashes = record[-1], self._hashes
        spans = [
            (record[start], record[end], key + ending[:-1], hashes[member + place] if hashes else 0)
            for _, ending, place, start, end, _ in form[1]
        ]
        return form, key, spans

    def _find(self, row: int) -> tuple[_Form, int, int]:
        """A sample's form, its record's offset and its first member's number."""
        member, shape, at, key_bytes = ROW.unpack_from(self._table, self._rows_at + ROW.size * row)
        return self._forms.get((shape, key_bytes)) or self._form(shape, key_bytes), at, member

    def _form(self, shape: int, key_bytes: int) -> _Form:
        plan = self.plan(shape, self._fields)
        if len(self._forms) >= MAX_REMEMBERED:
            self._forms.clear()
        form = self._forms[shape, key_bytes] = (
            *_unpacking(plan, key_bytes),
            self.blank(plan.fields),
            plan,
        )
        return form


def _one_stretch(edges: tuple[int, ...]) -> Stretch | None:
    """All of the members that start and end there, with their headers, if little lies between."""
    if not edges or (first := min(edges)) < BLOCK:
        return None
    if (last := max(edges)) - first - sum(edges[1::2]) + sum(edges[::2]) > _CLOSE_BYTES:
        return None
    return max(0, first - 2 * BLOCK), last  # the block before a header may hold its long name


def addresses_of(shards: Iterable[Shard]) -> Ints:
    """A row for each of `Addresses`, and a column for each shard."""
    packed = np.frombuffer(b"".join([shard.addresses for shard in shards]), np.int64)
    return packed.reshape(-1, len(Addresses._fields)).T


def keys_of(shards: Sequence[Shard], indices: Ints, raw: bytes, codec: NameCodec) -> list[str]:
    """Decode the keys of some samples, which `raw` holds with a NUL after each."""
    try:
        return codec.decode_all(raw, "")
    except ShardError:  # find the shard to name
        return list(map(Shard.key, shards, indices.tolist()))


@lru_cache(MAX_REMEMBERED)
def _unpacking(
    plan: Plan, key_bytes: int
) -> tuple[Callable[..., tuple[Any, ...]], tuple[_Step, ...]]:
    """A record unpacks to the start and end of each wanted member, and then the key."""
    places = {member.place for member in plan.members}
    layout = ("2q" if at in places else f"{SPAN_BYTES}x" for at in range(len(plan.all_fields)))
    steps = []
    for number, (field, suffix, place, _) in enumerate(plan.members):
        read_header = header_reader(min(key_bytes + len(suffix), NAME_BYTES))
        steps.append((field, suffix + b"\0", place, 2 * number, 2 * number + 1, read_header))
    return struct.Struct(f"<{''.join(layout)}{key_bytes}s").unpack_from, tuple(steps)
