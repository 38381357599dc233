"""What a sampler can learn of a dataset, also through torch's `Subset` and `ConcatDataset`."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from wids.ints import Ints
from wids.layout import Component, Layout
from wids.pytorch import ConcatDataset, Subset

# A remote dataset, and the steps that turn indices into its own.
_Remote = tuple[Any, tuple[Callable[[Ints], Ints], ...]]


@dataclass(frozen=True, eq=False)
class DatasetInfo:
    """A layout, and the remote datasets that its indices lead to."""

    layout: Layout
    remotes: Sequence[_Remote] = ()

    def prefetch(self, indices: Ints) -> None:
        for dataset, steps in self.remotes:
            own = indices
            for step in steps:
                own = step(own)
            if len(own):
                dataset.prefetch(own)

    def reads(self) -> int | None:
        """Return how many samples this process has read, or None if a dataset does not count."""
        if not all(hasattr(dataset, "get_stats") for dataset, _ in self.remotes):
            return None
        return sum(dataset.get_stats().accesses for dataset, _ in self.remotes)


def own_info(dataset: Any) -> DatasetInfo | None:
    """Describe a dataset that has a layout of its own."""
    if not isinstance(getattr(dataset, "layout", None), Layout):
        return None
    return DatasetInfo(dataset.layout, [(dataset, ())] if dataset.layout.remote else [])


def info_of(dataset: Sized, sampler_name: str) -> DatasetInfo:
    """Describe a dataset whose shards can be known, or raise `TypeError`."""
    if (info := _find(dataset)) is None:
        raise TypeError(
            f"{sampler_name} needs a ShardListDataset, a view, or a Subset or ConcatDataset of "
            f"those, not {type(dataset).__name__}. A wrapper that keeps the indices can pass on "
            "`layout` and `prefetch`. DistributedChunkedSampler takes any dataset."
        )
    return info


def _find(dataset: Any) -> DatasetInfo | None:
    info = own_info(dataset)
    if not info and isinstance(dataset, Subset):
        whole = _find(dataset.dataset)
        info = whole and _subset(whole, np.array(dataset.indices, np.int64))
    elif not info and isinstance(dataset, ConcatDataset):
        info = _concatenation(dataset.datasets)
    if info and info.layout.lengths.sum() != len(dataset):
        return DatasetInfo(_stretched(info.layout, len(dataset)))
    return info


def _subset(whole: DatasetInfo, indices: Ints) -> DatasetInfo:
    layout = whole.layout
    ends = np.cumsum(layout.lengths)
    size = int(layout.lengths.sum())
    if len(outside := indices[(indices < -size) | (indices >= size)]):
        raise IndexError(
            f"The Subset has the index {outside[0]}, in a dataset of {size:,} samples."
        )
    indices = np.where(indices < 0, indices + size, indices)
    places = indices if layout.order is None else layout.order.argsort()[indices]
    order = places.argsort(kind="stable")
    chosen = layout.fingerprint.encode() + indices.astype("<i8").tobytes()
    lengths = np.diff(places[order].searchsorted(ends), prepend=0)
    return DatasetInfo(
        replace(layout, lengths=lengths, order=order, fingerprint=xxh3_128_hexdigest(chosen)),
        [(dataset, (indices.take, *steps)) for dataset, steps in whole.remotes],
    )


def _concatenation(datasets: Sequence[Any]) -> DatasetInfo | None:
    """Lay datasets end to end. Their names serve for `weights=`; their own weights are dropped."""
    found = [_find(dataset) for dataset in datasets]
    if not any(found):
        return None
    parts = [
        info or DatasetInfo(_one_shard(len(dataset)))
        for info, dataset in zip(found, datasets, strict=True)
    ]
    components, orders = [], []
    remotes: list[_Remote] = []
    first_shard = start = 0
    for part in parts:
        layout, size = part.layout, int(part.layout.lengths.sum())
        for each in layout.components:
            shards = range(first_shard + each.shards.start, first_shard + each.shards.stop)
            components.append(Component(each.names, shards, None))
        orders.append((start, size, layout.order))
        within = partial(_within, start, start + size)
        remotes += [(dataset, (within, *steps)) for dataset, steps in part.remotes]
        first_shard, start = first_shard + len(layout.lengths), start + size
    order = None
    if any(own is not None for _, _, own in orders):
        order = np.concatenate(
            [at + (np.arange(n) if own is None else own) for at, n, own in orders]
        )
    lengths = np.concatenate([part.layout.lengths for part in parts])
    fingerprint = xxh3_128_hexdigest(" ".join(part.layout.fingerprint for part in parts).encode())
    return DatasetInfo(
        Layout(lengths, tuple(components), order, fingerprint, bool(remotes)), remotes
    )


def _within(start: int, stop: int, indices: Ints) -> Ints:
    return indices[(indices >= start) & (indices < stop)] - start


def _one_shard(size: int) -> Layout:
    return Layout(np.array([size]), (Component((), range(1), None),), None, str(size), False)


def _stretched(layout: Layout, size: int) -> Layout:
    """The layout of a subclass that overrides `__len__`, taking its indices as spread evenly."""
    if not (total := layout.lengths.sum()):
        return _one_shard(size)
    ends = (np.cumsum(layout.lengths) / total * size).round().astype(np.int64)
    return replace(layout, lengths=np.diff(ends, prepend=0), order=None, remote=False)
