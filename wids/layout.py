"""What a sampler needs to know about a dataset: which samples share a shard or a component."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Component:
    """Consecutive shards that come from one dataset of a descriptor."""

    names: tuple[str, ...]
    """The names of the datasets that hold these shards, outermost first."""
    shards: range
    share: float | None
    """Its part of an epoch by the descriptor's weights; None on every component if it has none."""


@dataclass(frozen=True, eq=False)
class Layout:
    """A dataset's samples, listed shard by shard."""

    lengths: NDArray[np.int64]
    """Samples in each shard. Zeros occur."""
    components: tuple[Component, ...]
    order: NDArray[np.int64] | None
    """The dataset index at each place of that listing; None where the two are equal."""
    fingerprint: str
    """Tells datasets apart, and stays the same when the shards move to another folder or host."""
    remote: bool
    """Whether `prefetch` has anything to fetch."""
