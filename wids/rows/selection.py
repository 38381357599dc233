"""Some of a list of shards' rows, in an order of their own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from wids.fields import Choices, Converters, Sample
from wids.forking import lazy_property
from wids.ints import Ints
from wids.layout import Layout
from wids.member_file import MemberFile
from wids.rows.columns import Identity, RawColumns
from wids.rows.rows import Rows
from wids.sharing import Shared


class Selection:
    """Implements `Rows`. Row `i` is row `indices[i]` of `source`, which is numbered as `whole`."""

    def __init__(self, source: Rows, indices: Shared[Ints]) -> None:
        self.source, self.whole = source, source.whole
        self._shared, self.indices = indices, indices.value

    @classmethod
    def of(cls, source: Rows, indices: Ints) -> "Selection":
        return cls(source, Shared(indices, _Packed))

    def __reduce__(self) -> tuple[Any, ...]:
        return Selection, (self.source, self._shared)

    def __len__(self) -> int:
        return len(self.indices)

    @lazy_property
    def selected(self) -> Ints:
        return self.indices if self._order is None else self.indices[self._order]

    @lazy_property
    def layout(self) -> Layout:
        whole = self.source.layout
        ends = self.selected.searchsorted(self.whole.numbering.bounds[1:])
        chosen = whole.fingerprint.encode() + self.indices.astype("<i8").tobytes()
        return replace(
            whole,
            lengths=np.diff(ends, prepend=0),
            order=self._order,
            fingerprint=xxh3_128_hexdigest(chosen),
        )

    def in_whole(self, indices: Ints) -> Ints:
        return self.indices[indices]

    def gather(self, indices: Ints, fields: Choices | None = None) -> RawColumns:
        return self.source.gather(self.indices[indices], fields)

    def sample(self, index: int, converters: Converters) -> Sample:
        return self.source.sample(self.indices.item(index), converters)

    def open(self, index: int, name: str) -> MemberFile | None:
        return self.source.open(self.indices.item(index), name)

    def count_fitting(self, indices: Ints, most_bytes: int) -> int:
        return self.source.count_fitting(self.indices[indices], most_bytes)

    def advise(self, indices: Ints) -> None:
        self.source.advise(self.indices[indices])

    def prefetch(self, indices: Ints) -> None:
        self.source.prefetch(self.indices[indices])

    def keys(self, indices: Ints) -> list[str]:
        return self.whole.keys(self.indices[indices])

    def find(self, key: str) -> list[int]:
        places = map(self._place_of, self.whole.find(key))
        return [place for place in places if place is not None]

    def having(self, fields: Choices, indices: Ints | None = None) -> Ints:
        return self.source.having(
            fields, self.indices if indices is None else self.indices[indices]
        )

    def identify(self, index: int) -> Identity:
        return self.source.identify(self.indices.item(index))

    def substitutes(self, index: int) -> Iterator[int]:
        """Only selected rows: a split must not borrow from another split."""
        others = self.whole.substitutes(self.indices.item(index), self.selected)
        return (place for place in map(self._place_of, others) if place is not None)

    @lazy_property
    def _order(self) -> Ints | None:
        in_order = (self.indices[:-1] <= self.indices[1:]).all()
        return None if in_order else self.indices.argsort(kind="stable")

    def _place_of(self, index: int) -> int | None:
        at = int(self.selected.searchsorted(index))
        if at == len(self) or self.selected[at] != index:
            return None
        return at if self._order is None else int(self._order[at])


class _Packed:
    """Pickles as a bit for each sample if the indices ascend, or else in the narrowest integers."""

    def __init__(self, indices: Ints) -> None:
        self._indices = indices

    def __reduce__(self) -> tuple[Any, ...]:
        indices = self._indices
        narrow = indices.astype(np.min_scalar_type(end := int(indices.max(initial=0)) + 1))
        if end // 8 >= narrow.nbytes or not (indices[:-1] < indices[1:]).all():
            return np.asarray, (narrow, "int64")
        mask = np.zeros(end, bool)
        mask[indices] = True
        return _set_bits, (np.packbits(mask),)


def _set_bits(bits: Any) -> Ints:
    return np.flatnonzero(np.unpackbits(bits))
