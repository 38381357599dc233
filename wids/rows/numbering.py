"""Global indices: checking them, and finding their shards."""

import operator
import struct
from array import array as Array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from wids.ints import Ints

Indices = Iterable[SupportsIndex]


def as_index(index: SupportsIndex, length: int) -> int:
    try:
        position = operator.index(index)
    except TypeError:
        raise TypeError(
            f"An index must be an integer or a key, not a {type(index).__name__}. "
            "For several samples, use ds.select(indices)."
        ) from None
    if not -length <= position < length:
        raise IndexError(f"Index {position} is out of range for {length} samples.")
    return position % length


def packed_integers(values: list[Any]) -> Ints | None:
    """`np.array` in a third of its time. None unless all are integers that fit 64 bits."""
    try:
        return np.frombuffer(bytearray(struct.Struct(f"{len(values)}q").pack(*values)), np.int64)
    except struct.error:
        return None


def as_indices(indices: Indices, length: int) -> Ints:
    """An array of indices from 0 to `length`, given integers or a mask of that length."""
    if type(indices) is list and indices and type(indices[0]) is int:
        packed = packed_integers(indices)  # what samplers give
        # Read as unsigned, a negative index is a huge one.
        if packed is not None and 0 <= packed.item(packed.view(np.uint64).argmax()) < length:
            return packed
    if isinstance(indices, int | slice):
        raise TypeError(f"Indices must be a sequence of integers, such as a range, not {indices}.")
    if isinstance(indices, range):
        array: NDArray[Any] = np.arange(indices.start, indices.stop, indices.step)
    else:
        array = np.asarray(indices if hasattr(indices, "shape") else list(indices))
    if array.dtype == bool and array.shape == (length,):
        return np.flatnonzero(array)
    if array.ndim != 1 or (array.dtype.kind not in "iuO" and len(array)):
        raise TypeError(
            f"Indices must be a flat sequence of integers, or a mask of length {length}, "
            f"not {array.dtype} values of shape {array.shape}."
        )
    if not len(array):
        return np.empty(0, np.int64)
    lowest, highest = array.min(), array.max()
    for extreme in (lowest, highest):
        as_index(extreme, length)
    array = array.astype(np.int64)
    return array % length if lowest < 0 else array


def as_selection(indices: Indices, length: int) -> Ints:
    """`as_indices`, but 0 or 1 for each sample is refused: it would repeat the first two."""
    positions = as_indices(indices, length)
    if len(positions) == length > 2 and positions.max() <= 1:
        raise ValueError(
            f"These {length} indices are all 0 or 1, so they seem to be a mask. A mask holds "
            "booleans: pass np.asarray(mask, bool)."
        )
    return positions


class Numbering:
    """Where each shard's samples begin and end."""

    def __init__(self, counts: Ints) -> None:
        self.bounds = np.append(0, counts.cumsum())
        self.total = int(self.bounds[-1])
        # A list is quicker to search, but a forked worker would copy each int that it touches.
        small = len(counts) <= 1 << 16
        self.starts: Sequence[int] = (
            self.bounds.tolist() if small else Array("q", self.bounds.tobytes())
        )

        is_even = (counts[:-1] == counts[0]).all() and counts[-1] <= counts[0]
        self.even_count = int(counts[0]) if is_even else 0
        """Writers fill all shards but the last alike. Then a division can replace the search."""

    def shard_of(self, index: int) -> int:
        return index // self.even_count if self.even_count else bisect_right(self.starts, index) - 1

    def shards_of(self, indices: Ints) -> Ints:
        if self.even_count:
            return indices // self.even_count
        return self.bounds[1:].searchsorted(indices, "right")

    def by_shard(self, indices: Ints) -> Iterator[tuple[int, Ints]]:
        """Each shard that `indices` touch, with the places in `indices` that lie in it."""
        if (indices[:-1] <= indices[1:]).all() and len(indices) >= len(self.bounds):
            edges = indices.searchsorted(self.bounds)
            for number in np.flatnonzero(np.diff(edges)).tolist():
                yield number, np.arange(edges[number], edges[number + 1])
            return
        numbers = self.shards_of(indices)
        order = numbers.argsort(kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            if len(places):
                yield int(numbers[places[0]]), places
