"""The read path: a sample is one record of the index, and a slice of the shard for each field."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from wids.cache.store import Lease
from wids.dataset import preload
from wids.dataset.plans import MAX_REMEMBERED, Plan, Planner, Steps
from wids.fields import FieldError, Sample
from wids.index.stored import ROW, SPAN_BYTES, ShardIndex
from wids.ref import ShardRef
from wids.tar.members import terminators

Span = tuple[int, int]
Form = tuple[Callable[..., tuple[Any, ...]], Steps, Sample, Plan]
"""A plan's `unpack` and `steps`, a blank sample, and the plan. Copying a blank beats growing a
dict, and Python unpacks a plain tuple faster than a named one."""


class Bytes(Protocol):
    """A mapped shard, or the members that range requests brought."""

    def __getitem__(self, span: slice, /) -> bytes: ...


class Shard:
    """An open shard, ready to give the fields of one `Planner`. Indices are the dataset's."""

    __slots__ = (
        *("_encoding", "_errors", "_forms", "_only_form", "_records_at", "_rows_at"),
        *("_shape_ends", "_shapes", "_stride", "_table"),
        *("addresses", "data", "first", "index", "lease", "planner", "ref"),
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
        self.ref, self.first, self.index, self.planner = ref, first, index, planner
        self.data, self.lease = data, lease
        self._table, self._stride = index.buffer, index.about.record_bytes
        self._rows_at, self._records_at = index.offsets
        self._encoding, self._errors = planner.codec
        self._shapes = index.shape_table
        self._shape_ends = (
            [len(self._shapes) - 1] if self._stride else terminators(self._shapes).data
        )
        self._forms: dict[tuple[int, int], Form] = {}
        self.addresses = preload.NOWHERE
        if self._stride:
            key_bytes = self._stride - SPAN_BYTES * (self._shapes.count(b"/") + 1)
            self._only_form = self._form(0, key_bytes)
            self.addresses = preload.addresses(index, data, first, self._only_form[-1].places)

    def under(self, planner: Planner) -> "Shard":
        """The same open shard, giving other fields."""
        if planner is self.planner:
            return self
        return Shard(self.ref, self.first, self.index, planner, self.data, self.lease)

    def read(self, index: int) -> Sample:
        row = index - self.first
        if self._stride:
            form, at = self._only_form, self._records_at + row * self._stride
        else:
            form, at = self._find(row)
        unpack, steps, blank, plan = form
        record = unpack(self._table, at)
        data = self.data
        sample = blank.copy()
        for field, convert, start, end in steps:
            try:
                sample[field] = convert(data[record[start] : record[end]])
            except Exception:
                sample[field] = plan.convert_again(field, data[record[start] : record[end]])
        try:
            sample["__key__"] = record[-1].rstrip(b"\0").decode(self._encoding, self._errors)
        except UnicodeDecodeError:
            sample["__key__"] = self.key(index)  # raises the error that names the shard
        sample["__index__"] = index
        sample["__shardindex__"] = row
        return sample

    def value(self, index: int) -> Any:
        """`read` for a planner that wants one field, without the cost of a sample around it."""
        if self._stride:
            form, at = self._only_form, self._records_at + (index - self.first) * self._stride
        else:
            form, at = self._find(index - self.first)
        unpack, steps, _, plan = form
        if not steps:
            raise FieldError.missing(sum(self.planner.wanted or (), ()), plan.fields)
        start, end, _ = unpack(self._table, at)
        try:
            return steps[0][1](self.data[start:end])
        except Exception:
            return plan.convert_again(steps[0][0], self.data[start:end])

    def key(self, index: int) -> str:
        return self.planner.codec.decode(self._record(index)[1][-1], self.ref.label)

    def spans(self, index: int) -> list[Span]:
        """The start and end of each member that `read` would touch."""
        record = self._record(index)[1]
        return list(zip(record[:-1:2], record[1::2], strict=True))

    def members(self, index: int) -> list[tuple[int, ...]]:
        """`spans`, each with the member's number in the index."""
        first = ROW.unpack_from(self._table, self._rows_at + ROW.size * (index - self.first))[0]
        places = self._record(index)[0].places
        return [(*span, first + at) for span, at in zip(self.spans(index), places, strict=True)]

    def fields_of(self, shape: int) -> tuple[str, ...]:
        return self._form(shape, 0)[-1].fields

    def _record(self, index: int) -> tuple[Plan, tuple[Any, ...]]:
        (unpack, _, _, plan), at = self._find(index - self.first)
        return plan, unpack(self._table, at)

    def _find(self, row: int) -> tuple[Form, int]:
        """A sample's form and the offset of its record. Uniform shards can do without this."""
        _, shape, at, key_bytes = ROW.unpack_from(self._table, self._rows_at + ROW.size * row)
        form = self._forms.get((shape, key_bytes)) or self._form(shape, key_bytes)
        return form, self._records_at + at

    def _form(self, shape: int, key_bytes: int) -> Form:
        start = self._shape_ends[shape - 1] + 1 if shape else 0
        text = self._shapes[start : self._shape_ends[shape]]
        plan = self.planner.plan(text, key_bytes, self.ref.label)
        blank = dict.fromkeys([*plan.converters, "__key__"]) | {
            "__dataset__": self.ref.dataset,
            "__index__": None,
            "__shard__": self.ref.url,
            "__shardindex__": None,
        }
        if len(self._forms) >= MAX_REMEMBERED:
            self._forms.clear()
        form = self._forms[shape, key_bytes] = plan.unpack, plan.steps, blank, plan
        return form


def merge_spans(spans: Iterable[Span], gap_bytes: int) -> list[Span]:
    """Sort spans, and join those that lie at most `gap_bytes` apart."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start - merged[-1][1] <= gap_bytes:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
