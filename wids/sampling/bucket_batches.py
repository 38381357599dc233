"""`BucketBatchSampler`: batches by label, by padded size or by packing, planned ahead."""

import math
from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from numpy.typing import ArrayLike

from wids.ints import Ints
from wids.sampling import frameworks
from wids.sampling.base import RankedSampler
from wids.sampling.checks import MAX_SAMPLES, integer
from wids.sampling.columns import read_labels, read_sizes
from wids.sampling.grouping import Batches, Limits, group, wasted_share
from wids.sampling.mixture import Sharding
from wids.sampling.plan import BatchPlan, split_until
from wids.sampling.setting import Setting
from wids.sampling.share import Progress, Share, Tail
from wids.sampling.shuffle import make_key
from wids.sampling.wrappers import info_of


@dataclass
class _Planned:
    """The work done so far. Copies of a sampler, such as a `Loader` makes, share it."""

    counts: dict[int, int] = field(default_factory=dict)
    """How many batches each epoch needs."""
    grouped: tuple[int, Batches] | None = None
    """The latest epoch, and its batches."""
    halved: tuple[tuple[int, int], Batches] | None = None
    """The latest epoch and number of batches, and the batches once there are that many."""


class BucketBatchSampler(RankedSampler[list[int], BatchPlan]):
    """Yield lists of indices, for a loader's `batch_sampler=`, planned before any sample is read.

    `buckets` is a column with a label for each sample, and a batch holds one label. `sizes` is a
    column of durations or lengths, and a batch holds like sizes. Its count times its largest size
    stays within `max_size`, or with `pack=True` the sum of its sizes does. `batch_size` limits the
    count. Give `batch_size`, `max_size` or both.

    A batch draws on one window of shards. The other arguments are as for `ShardedSampler`, but
    count batches: `len`, `state_after` and `tail` do. `tail="pad"` evens the ranks out by halving
    a few batches, and repeats one only where that is impossible, or after a change of ranks.

    The number of batches varies a little between epochs. `equal_epochs=n` gives the first `n`
    epochs the same `len`, also by halving, for schedulers and frameworks that ask only once.

    Every rank plans each whole epoch, in time and memory proportional to the number of samples.
    """

    window = Setting[int | None]()
    equal_epochs = Setting[int]()
    _UNIT = "batches"

    def __init__(
        self,
        dataset: Sized,
        *,
        buckets: ArrayLike | None = None,
        sizes: ArrayLike | None = None,
        batch_size: int | None = None,
        max_size: float | None = None,
        pack: bool = False,
        window: int | None = 16,
        seed: int = 0,
        shuffle: bool = True,
        num_replicas: int | None = None,
        rank: int | None = None,
        ranks_per_node: int | None = None,
        tail: Tail = "pad",
        weights: Mapping[str, float] | None = None,
        equal_epochs: int = 0,
    ) -> None:
        if batch_size is None and max_size is None:
            raise ValueError("Nothing limits a batch. Pass batch_size=, or sizes= and max_size=.")
        if max_size is not None and sizes is None:
            raise ValueError("max_size needs sizes=, a column with the size of each sample.")
        if pack and max_size is None:
            raise ValueError("pack=True needs sizes= and max_size=, the most that a pack may hold.")
        if max_size is not None:
            if not isinstance(max_size, Real) or not 0 < max_size < math.inf:
                raise ValueError(f"max_size must be a finite number above 0, not {max_size!r}.")
            max_size = float(max_size)
        most = MAX_SAMPLES if batch_size is None else integer("batch_size", batch_size, 1)
        self.equal_epochs = integer("equal_epochs", equal_epochs, 0, 10**6)

        info = info_of(dataset, type(self).__name__)
        self._sharding = Sharding(info.layout, len(dataset), window, seed, shuffle, weights, tail)
        self.window = self._sharding.window
        labels = values = labels_digest = sizes_digest = None
        if buckets is not None:
            labels, labels_digest = read_labels(buckets, len(dataset))
        if sizes is not None:
            values, sizes_digest = read_sizes(sizes, len(dataset), max_size)
        self._limits = Limits(labels, values, most, max_size, bool(pack))
        self._planned = _Planned()
        settings = (
            f"batches buckets={labels_digest} sizes={sizes_digest} "
            f"batch_size={batch_size and most} max_size={max_size} pack={bool(pack)} "
            f"{self._sharding}"
        )
        super().__init__(dataset, info, self._sharding, settings, tail)
        self._place(num_replicas, rank, ranks_per_node)

    @property
    def padding(self) -> float:
        """The share of room that is wasted in the next pass's epoch, over all ranks.

        A batch's room is its count times its largest size, or `max_size` for a pack. With no
        `sizes`, it is `batch_size`.
        """
        return wasted_share(self._batches(self._share(self._upcoming())), self._limits)

    @property
    def sampler(self) -> "BucketBatchSampler":
        """This sampler. Lightning and Fabric call `set_epoch` on `batch_sampler.sampler`."""
        return self

    def state_dict(self) -> dict[str, Any]:
        """Return the state after the batches handed out so far.

        Batches that torch's `DataLoader` has read ahead do not count. Under anything else that
        reads ahead, use `state_after`.
        """
        return self.state_after(self._handed_out())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Do what `resume` does, under the name that frameworks look for."""
        self.resume(state)

    def _size(self, progress: Progress) -> int:
        if progress.size is not None:
            return progress.size
        count = max(map(self._count, [*range(self.equal_epochs), progress.epoch]))
        if self.tail == "pad":
            count += -count % self._world().ranks
        return min(count, self._sharding.size)

    def _sizes(self, epoch: int) -> range:
        return range(self._count(epoch), self._sharding.size + 1)

    def _check_pass(self, epoch: int) -> None:
        frameworks.check_lightning_length(epoch, lambda each: self._size(Progress(each)))

    def _order(self, share: Share) -> BatchPlan:
        ranks, ranks_per_node = share.first_world
        key = make_key(self.seed, "rows", share.epoch) if self.shuffle else None
        return BatchPlan(self._batches(share), ranks, ranks_per_node, key)

    def _items(self, order: BatchPlan, numbers: Iterator[int]) -> Iterator[list[int]]:
        return map(order.batch, numbers)

    def _indices(self, order: BatchPlan, numbers: Ints) -> Ints:
        return order.samples_of(numbers)

    def _batches(self, share: Share) -> Batches:
        halved = self._planned.halved
        if halved is None or halved[0] != (share.epoch, share.size):
            batches = split_until(
                self._group(share.epoch), share.size, make_key(self.seed, "halves")
            )
            halved = self._planned.halved = (share.epoch, share.size), batches
        return halved[1]

    def _count(self, epoch: int) -> int:
        """Return how many batches an epoch needs."""
        counts = self._planned.counts
        if epoch not in counts:
            counts[epoch] = len(self._group(epoch))
        return counts[epoch]

    def _group(self, epoch: int) -> Batches:
        grouped = self._planned.grouped
        if grouped is None or grouped[0] != epoch:
            batches = group(self._sharding.order(epoch), self._limits)
            grouped = self._planned.grouped = epoch, batches
        return grouped[1]
