"""Orders: sequences of dataset indices that are computed where they are read, never stored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from wids.ints import Ints
from wids.sampling.shuffle import hashes, make_key, permute

# Two blended orders are dealt out afresh in each round of this many positions.
_ROUND = 8


class Order(Protocol):
    @property
    def size(self) -> int: ...

    def take(self, positions: Ints) -> Ints:
        """Return the indices at `positions`, which ascend and are not empty."""

    def window_end(self, position: int) -> int:
        """Return the position after `position` at which other shards come into use."""


class Windows:
    """Shards in a shuffled order, cut into windows, each with its samples shuffled together.

    `starts` and `lengths` describe shards that are not empty. With no key nothing is shuffled.
    """

    def __init__(self, starts: Ints, lengths: Ints, window_shards: int, key: int | None) -> None:
        count = len(lengths)
        if key is not None:
            shuffled = np.argsort(hashes(np.arange(count), make_key(key, "shards")))
            starts, lengths = starts[shuffled], lengths[shuffled]
        self._key = key
        self._ends = np.cumsum(lengths)
        self._shifts = starts + lengths - self._ends
        # Windows are made equally wide, because a last one of a single shard would not mix.
        windows = -(-count // window_shards)
        self._first_shards = np.arange(windows + 1) * count // windows
        self._edges = np.append(0, self._ends[self._first_shards[1:] - 1])
        self.size = int(self._ends[-1])

    def take(self, positions: Ints) -> Ints:
        first, last = self._edges.searchsorted(positions[[0, -1]], "right") - 1
        if self._key is not None:
            windows = _compact(self._edges[first + 1 : last + 1].searchsorted(positions, "right"))
            windows += first
            starts = self._edges[windows]
            sizes = self._edges[windows + 1] - starts
            positions = starts + permute(positions - starts, sizes, hashes(windows, self._key))
        near = slice(self._first_shards[first], self._first_shards[last + 1])
        return positions + self._shifts[near][self._ends[near].searchsorted(positions, "right")]

    def window_end(self, position: int) -> int:
        return int(self._edges[self._edges.searchsorted(position, "right")])


class Chunks:
    """A range of indices cut into chunks. One key shuffles the chunks, and one each chunk."""

    def __init__(
        self, indices: range, chunksize: int, across_key: int | None, within_key: int | None
    ) -> None:
        self.size = len(indices)
        self._first = indices.start
        self._chunksize = chunksize
        self._across_key = across_key
        self._within_key = within_key
        # The range ends with a short chunk, which may be empty. It is put between the full ones.
        self._full, self._short_size = divmod(self.size, chunksize)
        slot = self._full if across_key is None else across_key % (self._full + 1)
        self._short_start = slot * chunksize

    def take(self, positions: Ints) -> Ints:
        short_end = self._short_start + self._short_size
        low, high = positions.searchsorted([self._short_start, short_end])
        in_full = np.concatenate([positions[:low], positions[high:] - self._short_size])
        slots = in_full // self._chunksize
        full = self._read(self._chunks_in(slots), in_full - slots * self._chunksize)
        short = self._read(np.array([self._full]), positions[low:high] - self._short_start)
        return np.concatenate([full[:low], short, full[low:]])

    def window_end(self, position: int) -> int:
        short_end = self._short_start + self._short_size
        if self._short_start <= position < short_end:
            return short_end
        origin = 0 if position < short_end else short_end
        return position + self._chunksize - (position - origin) % self._chunksize

    def _chunks_in(self, slots: Ints) -> Ints:
        if self._across_key is None:
            return slots
        firsts = np.flatnonzero(np.diff(slots, prepend=-1))
        key = np.array([self._across_key], np.uint64)
        chunks = permute(slots[firsts], np.array([self._full]), key)
        return chunks.repeat(np.diff(firsts, append=len(slots)))

    def _read(self, chunks: Ints, places: Ints) -> Ints:
        """Return the indices at `places` of chunks that are all full, or of the short one."""
        if self._within_key is not None and len(places):
            size = self._short_size if chunks[0] == self._full else self._chunksize
            places = permute(places, np.array([size]), hashes(chunks, self._within_key))
        return self._first + chunks * self._chunksize + places


@dataclass(frozen=True)
class Chain:
    """Orders laid end to end. `link_at(position)` gives the one there, and where it starts."""

    size: int
    link_at: Callable[[int], tuple[int, Order]]

    def take(self, positions: Ints) -> Ints:
        pieces = []
        while len(positions):
            start, link = self.link_at(int(positions[0]))
            count = positions.searchsorted(start + link.size)
            pieces.append(link.take(positions[:count] - start))
            positions = positions[count:]
        return np.concatenate(pieces)

    def window_end(self, position: int) -> int:
        start, link = self.link_at(position)
        return start + link.window_end(position - start)


@dataclass(frozen=True)
class Blend:
    """Two orders interleaved, each in its own sequence, and in proportion over every stretch."""

    left: Order
    right: Order
    key: int
    window_samples: int
    """The two change windows at unrelated times, so a window here is just this many samples."""

    @property
    def size(self) -> int:
        return self.left.size + self.right.size

    def take(self, positions: Ints) -> Ints:
        rounds, places = np.divmod(positions, _ROUND)
        starts = positions - places
        lengths = np.minimum(self.size - starts, _ROUND)
        earlier = self._left_before(starts)
        due = self._left_before(starts + lengths) - earlier
        # Without a random phase, two ranks striding through an even blend would get a source each.
        phases = (hashes(rounds, self.key) >> np.uint64(1)).view(np.int64) % lengths
        dealt, credit = np.divmod(places * due + phases, lengths)
        from_left = credit + due >= lengths
        left_positions = earlier + dealt

        indices = np.empty_like(positions)
        if from_left.any():
            indices[from_left] = self.left.take(left_positions[from_left])
        if not from_left.all():
            indices[~from_left] = self.right.take((positions - left_positions)[~from_left])
        return indices

    def window_end(self, position: int) -> int:
        return position + self.window_samples

    def _left_before(self, positions: Ints) -> Ints:
        """Return `positions * left.size // size` exactly, though the product overflows."""
        guess = (positions * (self.left.size / self.size)).astype(np.int64)
        # Both products wrap around alike, so their small difference is right.
        return guess + (positions * self.left.size - guess * self.size) // self.size


@dataclass(frozen=True, eq=False)
class Relabelled:
    """An order whose values are looked up in a table."""

    order: Order
    labels: Ints

    @property
    def size(self) -> int:
        return self.order.size

    def take(self, positions: Ints) -> Ints:
        return self.labels[self.order.take(positions)]

    def window_end(self, position: int) -> int:
        return self.order.window_end(position)


def _compact(ascending: Ints) -> Ints:
    """Reduce equal values to one, which broadcasts: most blocks lie within one window."""
    return ascending[:1] if ascending[0] == ascending[-1] else ascending
