"""The epochs of `BucketBatchSampler`, whose positions are batches."""

from collections.abc import Iterator, Sized

from wids.ints import Ints
from wids.sampling.epochs import Division, Epochs
from wids.sampling.grouping import Batches, Limits, group, wasted_share
from wids.sampling.mixture import Sharding
from wids.sampling.plan import BatchPlan, split_until
from wids.sampling.share import Progress, Share
from wids.sampling.shuffle import make_key
from wids.sampling.wrappers import DatasetInfo


class BatchEpochs(Epochs[list[int], BatchPlan]):
    """Plans an epoch when it is first needed, and keeps the batches of the latest one."""

    unit = "batches"

    def __init__(
        self,
        dataset: Sized,
        info: DatasetInfo,
        settings: str,
        division: Division,
        sharding: Sharding,
        limits: Limits,
        equal_epochs: int,
    ) -> None:
        super().__init__(dataset, info, settings, division)
        self._sharding, self._limits, self._equal_epochs = sharding, limits, equal_epochs
        self._counts: dict[int, int] = {}
        # The latest epoch and its batches: as grouped, and once halved to reach a given number.
        self._grouped: tuple[int, Batches] | None = None
        self._halved: tuple[tuple[int, int], Batches] | None = None

    def size(self, progress: Progress) -> int:
        if progress.size is not None:
            return progress.size
        count = max(map(self._count, [*range(self._equal_epochs), progress.epoch]))
        if self.division.tail == "pad":
            count += -count % self.division.world().ranks
        return min(count, self._sharding.size)

    def valid_sizes(self, epoch: int) -> range:
        return range(self._count(epoch), self._sharding.size + 1)

    def order(self, share: Share) -> BatchPlan:
        ranks, ranks_per_node = share.first_world
        sharding = self._sharding
        key = make_key(sharding.seed, "rows", share.epoch) if sharding.shuffle else None
        return BatchPlan(self._batches(share), ranks, ranks_per_node, key)

    def items(self, order: BatchPlan, numbers: Iterator[int]) -> Iterator[list[int]]:
        return map(order.batch, numbers)

    def indices(self, order: BatchPlan, numbers: Ints) -> Ints:
        return order.samples_of(numbers)

    def padding(self, progress: Progress) -> float:
        return wasted_share(self._batches(self.share(progress)), self._limits)

    def _batches(self, share: Share) -> Batches:
        halved = self._halved
        if halved is None or halved[0] != (share.epoch, share.size):
            key = make_key(self._sharding.seed, "halves")
            batches = split_until(self._group(share.epoch), share.size, key)
            halved = self._halved = (share.epoch, share.size), batches
        return halved[1]

    def _count(self, epoch: int) -> int:
        """Return how many batches an epoch needs."""
        if epoch not in self._counts:
            self._counts[epoch] = len(self._group(epoch))
        return self._counts[epoch]

    def _group(self, epoch: int) -> Batches:
        grouped = self._grouped
        if grouped is None or grouped[0] != epoch:
            grouped = self._grouped = epoch, group(self._sharding.order(epoch), self._limits)
        return grouped[1]
