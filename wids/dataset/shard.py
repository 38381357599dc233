"""The read path: a sample is a look-up in the index and a slice of the shard for each field."""

from collections.abc import Iterable
from typing import Any, Protocol

from wids.dataset.plans import Planner
from wids.dataset.transforms import FieldError, Sample
from wids.index.stored import SAMPLE_ROW, SPAN, ShardIndex
from wids.storage.ref import ShardRef
from wids.storage.store import Lease

Span = tuple[int, int]

_read_row, _read_span = SAMPLE_ROW.unpack_from, SPAN.unpack_from


class Bytes(Protocol):
    """A mapped shard, or the members that range requests brought."""

    def __getitem__(self, span: slice, /) -> bytes: ...


class Shard:
    """An open shard, ready to give the fields of one `Planner`. Indices are the dataset's."""

    __slots__ = (
        *("_encoding", "_errors", "_keys_at", "_rows_at", "_spans_at", "_table"),
        *("data", "dataset", "first", "index", "lease", "planner", "plans", "ref", "url"),
    )

    def __init__(
        self,
        ref: ShardRef,
        first: int,
        index: ShardIndex,
        planner: Planner,
        data: Bytes,
        lease: Lease | None,
    ) -> None:
        self.ref, self.url, self.dataset = ref, ref.url, ref.dataset
        self.first = first
        self.index, self._table = index, index.buffer
        self._rows_at, self._spans_at, self._keys_at = index.offsets
        self.planner, self.plans = planner, planner.plans_for(index, ref.label)
        self._encoding, self._errors = planner.codec
        self.data = data
        self.lease = lease

    def under(self, planner: Planner) -> "Shard":
        """The same open shard, giving other fields."""
        if planner is self.planner:
            return self
        return Shard(self.ref, self.first, self.index, planner, self.data, self.lease)

    def read(self, index: int) -> Sample:
        row = index - self.first
        table, data = self._table, self.data
        member, shape, key_start, key_end = _read_row(table, self._rows_at + 16 * row)
        steps, blank, _ = self.plans[shape]
        sample = blank.copy()
        spans_at = self._spans_at + 16 * member
        for field, convert, place in steps:
            start, end = _read_span(table, spans_at + 16 * place)
            try:
                sample[field] = convert(data[start:end])
            except Exception as error:
                raise FieldError.decoding(field, error) from error
        keys_at = self._keys_at
        key = table[keys_at + key_start : keys_at + key_end]
        sample["__key__"] = key.decode(self._encoding, self._errors)
        sample["__dataset__"] = self.dataset
        sample["__index__"] = index
        sample["__shard__"] = self.url
        sample["__shardindex__"] = row
        return sample

    def value(self, index: int) -> Any:
        """The one field that the planner wants, without the cost of a sample around it."""
        table = self._table
        member, shape, _, _ = _read_row(table, self._rows_at + 16 * (index - self.first))
        for field, convert, place in self.plans[shape].steps:
            start, end = _read_span(table, self._spans_at + 16 * (member + place))
            try:
                return convert(self.data[start:end])
            except Exception as error:
                raise FieldError.decoding(field, error) from error
        raise FieldError.missing(sum(self.planner.wanted or (), ()), self.plans[shape].fields)

    def key(self, index: int) -> str:
        _, _, start, end = self._row(index)
        raw = self._table[self._keys_at + start : self._keys_at + end]
        return self.planner.codec.decode(raw, self.ref.label)

    def members(self, index: int) -> list[tuple[int, ...]]:
        """The start, end and row in the index of each member that `read` would touch."""
        first, shape, _, _ = self._row(index)
        rows = [first + place for _, _, place in self.plans[shape].steps]
        return [(*_read_span(self._table, self._spans_at + 16 * row), row) for row in rows]

    def _row(self, index: int) -> tuple[int, ...]:
        return _read_row(self._table, self._rows_at + 16 * (index - self.first))


def merge_spans(spans: Iterable[Span], gap_bytes: int) -> list[Span]:
    """Sort spans, and join those that lie at most `gap_bytes` apart."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start - merged[-1][1] <= gap_bytes:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
