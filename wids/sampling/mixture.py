"""The order of `ShardedSampler`: each dataset is shuffled in windows, and all are interleaved."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate, pairwise
from numbers import Real

import numpy as np

from wids.ints import Ints
from wids.layout import Layout
from wids.sampling.checks import MAX_SAMPLES, checked_seed, integer
from wids.sampling.orders import Blend, Chain, Chunks, Order, Relabelled, Windows
from wids.sampling.share import Tail
from wids.sampling.shuffle import make_key


@dataclass(frozen=True, eq=False)
class Pool:
    """Shards that are drawn from as one, and how many samples of an epoch they give."""

    starts: Ints
    lengths: Ints
    quota: int


class Sharding:
    """The order of every epoch, and a text that names all that decides it."""

    def __init__(
        self,
        layout: Layout,
        size: int,
        window: int | None,
        seed: int,
        shuffle: bool,
        weights: Mapping[str, float] | None,
        tail: Tail,
    ) -> None:
        self.size = integer("num_samples", size)
        self.window = None if window is None else integer("window", window, 1)
        self.seed = checked_seed(seed)
        self.shuffle = self.shufflefirst = bool(shuffle)
        if weights is None and tail == "uneven":
            weights = {}
        self._pools = _make_pools(layout, weights, self.size)
        self._listing = layout.order

    def __str__(self) -> str:
        return (
            f"sharded seed={self.seed} shuffle={self.shuffle} window={self.window} "
            f"num_samples={self.size} weights={_digest(self._pools)}"
        )

    def order(self, epoch: int) -> Order:
        if not self._pools:
            return Chunks(range(0), 1, None, None)
        order = _mix(self._pools, self.window or MAX_SAMPLES, self.seed, epoch, self.shuffle)
        return order if self._listing is None else Relabelled(order, self._listing)


def _make_pools(layout: Layout, weights: Mapping[str, float] | None, size: int) -> list[Pool]:
    """Divide an epoch of `size` samples by `weights`. None stands for the descriptor's."""
    if size == 0:
        return []
    if weights:
        shares = _named_shares(layout, weights)
    elif weights is None and any(component.share is not None for component in layout.components):
        shares = [(_filled(layout, [s.shards]), s.share or 0.0) for s in layout.components]
    else:
        shares = [(np.flatnonzero(layout.lengths), 1.0)]
    # A view may have left nothing of a component that the descriptor weights.
    shares = [(shards, share) for shards, share in shares if len(shards) and share]
    if not shares:
        raise ValueError(
            f"An epoch of {size:,} samples has nothing to draw from: "
            "no dataset has both samples and a weight above 0."
        )
    totals = list(accumulate((Fraction(share) for _, share in shares), initial=Fraction()))
    edges = [round(size * total / totals[-1]) for total in totals]
    starts = np.cumsum(layout.lengths) - layout.lengths
    return [
        Pool(starts[shards], layout.lengths[shards], high - low)
        for (shards, _), (low, high) in zip(shares, pairwise(edges), strict=True)
        if high > low
    ]


def _digest(pools: Sequence[Pool]) -> str:
    """Return a short text that differs where the weights lead to another order."""
    facts = [(int(pool.starts[0]), int(pool.lengths.sum()), pool.quota) for pool in pools]
    return f"{make_key(repr(facts)):016x}"


def _mix(pools: Sequence[Pool], window_shards: int, seed: int, epoch: int, shuffle: bool) -> Order:
    """Return one epoch's order, as places in the layout's listing."""
    if len(pools) == 1:
        return _laps(pools[0], window_shards, seed, epoch, shuffle)
    half = len(pools) // 2
    return Blend(
        _mix(pools[:half], window_shards, make_key(seed, "left"), epoch, shuffle),
        _mix(pools[half:], window_shards, make_key(seed, "right"), epoch, shuffle),
        make_key(seed, "blend", epoch),
        max(int(pool.lengths[:window_shards].sum()) for pool in pools),
    )


def _laps(pool: Pool, window_shards: int, seed: int, epoch: int, shuffle: bool) -> Order:
    """Repeat the pool's samples, reshuffled on each lap, from where the last epoch stopped."""
    lap_size = int(pool.lengths.sum())

    @lru_cache(maxsize=2)
    def lap(number: int) -> Order:
        key = make_key(seed, "lap", number) if shuffle else None
        return Windows(pool.starts, pool.lengths, window_shards, key)

    def lap_at(position: int) -> tuple[int, Order]:
        number, place = divmod(epoch * pool.quota + position, lap_size)
        return position - place, lap(number)

    return Chain(pool.quota, lap_at)


def _named_shares(layout: Layout, weights: Mapping[str, float]) -> list[tuple[Ints, float]]:
    known = sorted({name for component in layout.components for name in component.names})
    for name, weight in weights.items():
        if name not in known:
            raise ValueError(f"weights names {name!r}, but the datasets are {known}.")
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise ValueError(f"weights[{name!r}] must be a finite number from 0, not {weight!r}.")

    # Filled in the layout's order, so that the order of the mapping does not matter.
    claimed: dict[str, list[range]] = {}
    for component in layout.components:
        names = sorted(weights.keys() & component.names)
        if len(names) != 1:
            raise ValueError(
                f"weights must hold exactly one of the names {list(component.names)}, which belong "
                f"to shards {component.shards.start} to {component.shards.stop - 1}, "
                f"but holds {names}. A weight of 0 leaves a dataset out."
            )
        claimed.setdefault(names[0], []).append(component.shards)

    shares = []
    for name, ranges in claimed.items():
        shards = _filled(layout, ranges)
        if weights[name] and not len(shards):
            raise ValueError(f"weights gives {name!r} a share, but it has no samples. Give it 0.")
        shares.append((shards, float(weights[name])))
    return shares


def _filled(layout: Layout, ranges: Sequence[range]) -> Ints:
    """Return the shards of `ranges` that hold samples."""
    shards = np.concatenate([np.arange(span.start, span.stop) for span in ranges])
    return shards.compress(layout.lengths[shards] > 0)
