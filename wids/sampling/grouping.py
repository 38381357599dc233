"""Cutting an epoch's order into batches, window by window, from labels and sizes alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wids.ints import Ints
from wids.sampling.columns import Floats
from wids.sampling.orders import Order
from wids.sampling.packing import pack
from wids.sampling.reading import take_in_blocks
from wids.sampling.runs import run_starts

# Small windows are planned together, to spread the cost of calling NumPy.
_CHUNK_SAMPLES = 2**17
# Sizes within about 2% of each other count as equal, so that batches differ between epochs.
_CLASSES_PER_DOUBLING = 32
# Where a batch holds fewer samples than this, one more or less matters more than that variety.
_FEW_SAMPLES = 32


@dataclass(frozen=True, eq=False)
class Batches:
    """Batch `n` is `samples[edges[n] : edges[n + 1]]`. Neighbours in a window are of like size."""

    samples: Ints
    edges: Ints
    window_ends: Ints
    """Places in `samples`."""

    def __len__(self) -> int:
        return len(self.edges) - 1


@dataclass(frozen=True, eq=False)
class Limits:
    """What a batch may hold."""

    labels: Ints | None
    sizes: Floats | None
    most_samples: int
    max_size: float | None
    pack: bool


def group(order: Order, limits: Limits) -> Batches:
    """Put each sample of `order` in a batch with others of its window."""
    window_ends = np.fromiter(_window_ends(order), np.int64)
    samples = np.empty(order.size, np.int64)
    starts = []
    first = start = 0
    while start < order.size:
        last = min(int(window_ends.searchsorted(start + _CHUNK_SAMPLES)), len(window_ends) - 1)
        lengths = np.diff(window_ends[first : last + 1], prepend=start)
        stop = int(window_ends[last])
        chunk = take_in_blocks(order, np.arange(start, stop))
        samples[start:stop], cuts = _cut(chunk, np.arange(len(lengths)).repeat(lengths), limits)
        starts.append(start + cuts)
        first, start = last + 1, stop
    return Batches(samples, np.concatenate([*starts, [order.size]]), window_ends)


def wasted_share(batches: Batches, limits: Limits) -> float:
    """Return how much of the batches' room is left empty."""
    counts = np.diff(batches.edges)
    if not len(counts):
        return 0.0
    if limits.sizes is None:
        return 1 - len(batches.samples) / (len(counts) * limits.most_samples)
    sizes = limits.sizes[batches.samples]
    if limits.pack and limits.max_size:
        room = len(counts) * limits.max_size
    else:
        room = (counts * np.maximum.reduceat(sizes, batches.edges[:-1])).sum()
    return max(float(1 - sizes.sum() / room), 0.0) if room else 0.0


def _window_ends(order: Order) -> Iterator[int]:
    end = 0
    while end < order.size:
        yield (end := min(order.window_end(end), order.size))


def _cut(samples: Ints, groups: Ints, limits: Limits) -> tuple[Ints, Ints]:
    """Return the samples batch by batch, and where each batch starts."""
    if limits.labels is not None:
        labels = limits.labels[samples]
        samples, groups = _refine(samples, groups, labels)
    if limits.sizes is None:
        return samples, _fill(groups, np.full(len(samples), limits.most_samples))

    sizes = limits.sizes[samples]
    if limits.pack and limits.max_size:
        numbers = pack(groups, sizes, limits.max_size, limits.most_samples)
        samples, batches = _refine(samples, groups, numbers)
        return samples, run_starts(batches)

    capacities = _capacities(sizes, limits)
    places, classes = _refine(np.arange(len(samples)), groups, _size_classes(sizes, capacities))
    # Any sample of a class may join a batch that starts in it, so the largest sets the count.
    capacities = np.minimum.reduceat(capacities[places], run_starts(classes))[classes]
    return samples[places], _fill(groups, capacities)


def _refine(samples: Ints, groups: Ints, kinds: Ints) -> tuple[Ints, Ints]:
    """Sort each group by kind. Return the samples, and the numbers of the finer groups."""
    finer = groups * (int(kinds.max()) + 1) + kinds
    # A stable sort keeps the shuffle within a kind. For 16 bits or fewer, it is a radix sort.
    places = finer.astype(np.min_scalar_type(finer.max())).argsort(kind="stable")
    finer = finer[places]
    return samples[places], np.cumsum(np.diff(finer, prepend=finer[0]) > 0)


def _capacities(sizes: Floats, limits: Limits) -> Ints:
    """Return how many samples of each size a batch can hold."""
    if limits.max_size is None:
        return np.full(len(sizes), limits.most_samples)
    # Unlike rounding a quotient down, floor division is exact.
    fitting = limits.max_size // np.maximum(sizes, limits.max_size / 2**48)
    return np.minimum(fitting, limits.most_samples).astype(np.int64)


def _size_classes(sizes: Floats, capacities: Ints) -> Ints:
    """Return numbers from 0 that rise as sizes fall. Logarithms would differ between machines."""
    mantissas, exponents = np.frexp(np.maximum(sizes, sizes.max() / 2**48))
    steps = ((exponents + 2 * mantissas) * _CLASSES_PER_DOUBLING).astype(np.int64)
    classes: Ints = steps.max() - steps + np.minimum(capacities, _FEW_SAMPLES)
    return classes


def _fill(groups: Ints, capacities: Ints) -> Ints:
    """Start each batch where the last ended, and fill it to its first sample's capacity."""
    group_ends = np.append(run_starts(groups)[1:], len(groups))[groups]
    following = np.minimum(np.arange(len(groups)) + capacities, group_ends).data
    starts, start = [], 0
    while start < len(following):
        starts.append(start)
        start = following[start]
    return np.array(starts)
