"""`BucketBatchSampler`: batches by label, by padded size or by packing, planned ahead."""

import math
from collections.abc import Mapping, Sized
from numbers import Real
from typing import Any

from numpy.typing import ArrayLike

from wids.sampling.base import RankedSampler, position_of
from wids.sampling.batch_epochs import BatchEpochs
from wids.sampling.checks import MAX_SAMPLES, integer
from wids.sampling.columns import read_labels, read_sizes
from wids.sampling.epochs import Division
from wids.sampling.grouping import Limits
from wids.sampling.mixture import Sharding
from wids.sampling.setting import Setting
from wids.sampling.share import Tail
from wids.sampling.wrappers import info_of


class BucketBatchSampler(RankedSampler[list[int]]):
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
        sharding = Sharding(info.layout, len(dataset), window, seed, shuffle, weights, tail)
        self.window = sharding.window
        labels = values = labels_digest = sizes_digest = None
        if buckets is not None:
            labels, labels_digest = read_labels(buckets, len(dataset))
        if sizes is not None:
            values, sizes_digest = read_sizes(sizes, len(dataset), max_size)
        limits = Limits(labels, values, most, max_size, bool(pack))
        settings = (
            f"batches buckets={labels_digest} sizes={sizes_digest} "
            f"batch_size={batch_size and most} max_size={max_size} pack={bool(pack)} "
            f"{sharding}"
        )
        division = Division(num_replicas, rank, ranks_per_node, tail)
        self._batch_epochs = BatchEpochs(
            dataset, info, settings, division, sharding, limits, self.equal_epochs
        )
        super().__init__(dataset, sharding, self._batch_epochs)

    @property
    def padding(self) -> float:
        """The share of room that is wasted in the next pass's epoch, over all ranks.

        A batch's room is its count times its largest size, or `max_size` for a pack. With no
        `sizes`, it is `batch_size`.
        """
        return self._batch_epochs.padding(position_of(self).upcoming)

    @property
    def sampler(self) -> "BucketBatchSampler":
        """This sampler. Lightning and Fabric call `set_epoch` on `batch_sampler.sampler`."""
        return self

    def state_dict(self) -> dict[str, Any]:
        """Return the state after the batches handed out so far.

        Batches that torch's `DataLoader` has read ahead do not count. Under anything else that
        reads ahead, use `state_after`.
        """
        return self.state_after(position_of(self).handed_out)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Do what `resume` does, under the name that frameworks look for."""
        self.resume(state)
