"""`ds.select(indices)`: some of a dataset's samples, as a dataset."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar

import numpy as np
from xxhash import xxh3_128_hexdigest

from wids.dataset import recovery
from wids.dataset.numbering import Indices, Ints, as_index, as_indices
from wids.errors import KeyLookupError
from wids.fields import FieldNames
from wids.layout import Layout

if TYPE_CHECKING:
    from wids.dataset.core import Samples

T = TypeVar("T")


class View:
    """`view[i]` is `view.dataset[view.indices[i]]`, so `__index__` stays the dataset's own."""

    def __init__(self, dataset: "Samples", indices: Ints) -> None:
        self.dataset = dataset
        self.indices = indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: SupportsIndex | str) -> Any:
        if type(index) is not int or not 0 <= index < len(self.indices):
            index = self.index_of(index) if isinstance(index, str) else as_index(index, len(self))
        return self._within(self.dataset.__getitem__, self.indices.item(index))

    def __getitems__(self, indices: Indices) -> list[Any]:
        return self._within(self.dataset.__getitems__, self._in_dataset(indices))

    def __iter__(self) -> Iterator[Any]:
        samples = self.dataset._iterate(self.indices)
        return (self._within(next, samples) for _ in range(len(self)))

    def __repr__(self) -> str:
        return f"<{len(self)} samples of {self.dataset!r}>"

    def _repr_html_(self) -> str:
        from wids.display import html

        return html.for_notebook(self.dataset, self.indices[: html.NOTEBOOK_SAMPLES], len(self))

    def index_of(self, key: str) -> int:
        """The first place in this view of its one sample with this key."""
        queries = self.dataset._queries
        places = {index: self._place_of(index) for index in queries.find(key)}
        held = {index: place for index, place in places.items() if place is not None}
        if places and not held:
            raise KeyLookupError(f"The sample with the key {key!r} is not in this selection.")
        return held[queries.only(key, list(held))]

    def column(self, field: str, indices: Indices | None = None) -> list[Any]:
        return self.dataset.column(
            field, self.indices if indices is None else self._in_dataset(indices)
        )

    def having(self, fields: FieldNames) -> list[int]:
        found: list[int] = self.dataset._queries.having(fields, self.indices).tolist()
        return found

    def select(self, indices: Indices) -> "View":
        return type(self)(self.dataset, self._in_dataset(indices))

    def prefetch(self, indices: Indices) -> None:
        with suppress(IndexError, TypeError):
            self.dataset.prefetch(self._in_dataset(indices))

    @cached_property
    def layout(self) -> Layout:
        whole = self.dataset.layout
        ends = self._ascending.searchsorted(self.dataset.cum_lengths)
        chosen = whole.fingerprint.encode() + self.indices.astype("<i8").tobytes()
        return replace(
            whole,
            lengths=np.diff(ends, prepend=0),
            order=self._order,
            fingerprint=xxh3_128_hexdigest(chosen),
        )

    @property
    def lengths(self) -> list[int]:
        """How many of these samples each of the dataset's shards holds."""
        lengths: list[int] = self.layout.lengths.tolist()
        return lengths

    @cached_property
    def _order(self) -> Ints | None:
        in_order = (self.indices[:-1] <= self.indices[1:]).all()
        return None if in_order else self.indices.argsort(kind="stable")

    @cached_property
    def _ascending(self) -> Ints:
        return self.indices if self._order is None else self.indices[self._order]

    def _place_of(self, index: int) -> int | None:
        at = int(self._ascending.searchsorted(index))
        if at == len(self) or self._ascending[at] != index:
            return None
        return at if self._order is None else int(self._order[at])

    def _in_dataset(self, indices: Indices) -> Ints:
        return self.indices[as_indices(indices, len(self))]

    def _within(self, read: Callable[[Any], T], argument: Any) -> T:
        """Read so that a failed sample is replaced from this view."""
        if self.dataset._on_error != "replace":
            return read(argument)
        token = recovery.selection.set(self._ascending)
        try:
            return read(argument)
        finally:
            recovery.selection.reset(token)
