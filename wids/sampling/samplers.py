"""The three samplers that yield one index at a time."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass
from functools import partial

import numpy as np

from wids.sampling.base import EpochSampler, RankedSampler
from wids.sampling.checks import checked_seed, integer
from wids.sampling.epochs import Division, SampleEpochs
from wids.sampling.mixture import Sharding
from wids.sampling.orders import Chain, Chunks, Order
from wids.sampling.setting import Setting
from wids.sampling.share import Share, Tail, part_owners, part_start
from wids.sampling.shuffle import make_key
from wids.sampling.wrappers import info_of, own_info


class ShardedSampler(RankedSampler[int]):
    """Shuffle the shards, then shuffle the samples of `window` shards at a time.

    Each node reads its own run of windows, which its ranks share. `window=None` shuffles all
    samples together. Memory grows with the number of shards, not of samples.

    The order depends only on `seed` and the epoch, and `shuffle=False` keeps the stored order.

    `num_replicas`, `rank` and `ranks_per_node` default to the process group's or torchrun's.
    `tail` makes the ranks equally long by repeating (`"pad"`) or leaving out (`"drop"`) at most
    one sample each; `"uneven"` yields each sample exactly once, for evaluation.

    `weights` maps dataset names to shares of an epoch. It defaults to the descriptor's weights,
    except with `tail="uneven"`; `{}` means none. `num_samples` is the size of an epoch over all
    ranks. Each dataset goes on from where the last epoch left it, and is used up before it repeats.
    """

    window = Setting[int | None]()

    def __init__(
        self,
        dataset: Sized,
        *,
        window: int | None = 16,
        seed: int = 0,
        shuffle: bool = True,
        num_replicas: int | None = None,
        rank: int | None = None,
        ranks_per_node: int | None = None,
        tail: Tail = "pad",
        weights: Mapping[str, float] | None = None,
        num_samples: int | None = None,
    ) -> None:
        info = info_of(dataset, type(self).__name__)
        size = len(dataset) if num_samples is None else num_samples
        sharding = Sharding(info.layout, size, window, seed, shuffle, weights, tail)
        self.window = sharding.window
        division = Division(num_replicas, rank, ranks_per_node, tail)
        order = partial(_sharded_order, sharding)
        epochs = SampleEpochs(dataset, info, str(sharding), division, sharding.size, order)
        super().__init__(dataset, sharding, epochs)


class ChunkedSampler(EpochSampler[int]):
    """Shuffle chunks of `chunksize` consecutive indices, and each chunk, for one process.

    `num_samples` limits it to the first so many indices, or to a `(start, stop)` range. The chunks
    stay in order in epoch 0 unless `shufflefirst` is set.

    A positive `dslength_per_replica` cuts a pass to that length. A shorter range is repeated up to
    it with `tail="pad"`, and left short with `"drop"`. `"uneven"` always yields the range once.
    """

    chunksize = Setting[int]()

    def __init__(
        self,
        dataset: Sized,
        *,
        dslength_per_replica: int = -1,
        num_samples: int | tuple[int, int] | None = None,
        chunksize: int = 2000,
        seed: int = 0,
        shuffle: bool = True,
        shufflefirst: bool = False,
        tail: Tail = "pad",
    ) -> None:
        chunking = _chunking(dataset, num_samples, chunksize, seed, shuffle, shufflefirst)
        size = len(chunking.indices)
        length = integer("dslength_per_replica", dslength_per_replica, -1)
        if size and length > 0 and tail != "uneven":
            size = length if tail == "pad" else min(size, length)
        self.chunksize = chunking.chunksize
        super().__init__(dataset, chunking, chunking.epochs(dataset, size, Division(1, 0, 1, tail)))


class DistributedChunkedSampler(RankedSampler[int]):
    """Give each rank a contiguous part of the dataset, shuffled as by `ChunkedSampler`.

    A rank keeps its part from epoch to epoch, so it only ever needs those shards. `num_samples`
    limits all ranks together to the first so many indices. `drop_last=True` means `tail="drop"`.
    `num_replicas`, `rank` and `tail` are as for `ShardedSampler`.
    """

    chunksize = Setting[int]()

    def __init__(
        self,
        dataset: Sized,
        *,
        num_replicas: int | None = None,
        num_samples: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        shufflefirst: bool = False,
        seed: int = 0,
        drop_last: bool | None = None,
        chunksize: int = 1_000_000,
        tail: Tail = "pad",
    ) -> None:
        if drop_last and tail == "uneven":
            raise ValueError('drop_last=True contradicts tail="uneven". Pass only one of them.')
        if drop_last and tail == "pad":
            tail = "drop"
        limit = num_samples or None
        chunking = _chunking(dataset, limit, chunksize, seed, shuffle, shufflefirst)
        self.chunksize = chunking.chunksize
        division = Division(num_replicas, rank, 1, tail)
        epochs = chunking.epochs(dataset, len(chunking.indices), division)
        super().__init__(dataset, chunking, epochs)


def _sharded_order(sharding: Sharding, share: Share) -> Order:
    return sharding.order(share.epoch)


@dataclass(frozen=True)
class _Chunking:
    """The order of the two chunked samplers."""

    indices: range
    chunksize: int
    seed: int
    shuffle: bool
    shufflefirst: bool

    def epochs(self, dataset: Sized, size: int, division: Division) -> SampleEpochs:
        """Return epochs of `size` samples, for which the indices are cut short or repeated."""
        settings = (
            f"chunked seed={self.seed} shuffle={self.shuffle} shufflefirst={self.shufflefirst} "
            f"chunksize={self.chunksize} indices={self.indices.start}:{self.indices.stop} "
            f"length={size}"
        )
        order = self._once if size == len(self.indices) else self._repeated
        return SampleEpochs(dataset, own_info(dataset), settings, division, size, order)

    def _repeated(self, share: Share) -> Order:
        once = self._once(share)
        return Chain(share.size, lambda position: (position - position % once.size, once))

    def _once(self, share: Share) -> Order:
        """Lay the ranks' parts end to end. The ranks that began the epoch decide the parts."""
        size = len(self.indices)
        ranks = share.first_world[0]
        across = self.shuffle and (self.shufflefirst or share.epoch > 0)

        def part_at(position: int) -> tuple[int, Order]:
            rank = int(part_owners(size, ranks, np.array([position]))[0])
            start, stop = part_start(size, ranks, rank), part_start(size, ranks, rank + 1)
            part = self.indices[start:stop]
            key = make_key(self.seed, share.epoch, part.start)
            across_key = make_key(key, "chunks") if across else None
            return start, Chunks(part, self.chunksize, across_key, key if self.shuffle else None)

        return Chain(size, part_at)


def _chunking(
    dataset: Sized,
    num_samples: int | tuple[int, int] | None,
    chunksize: int,
    seed: int,
    shuffle: bool,
    shufflefirst: bool,
) -> _Chunking:
    size = integer("len(dataset)", len(dataset))
    if isinstance(num_samples, tuple | list):
        start, stop = num_samples
    else:
        start, stop = 0, size if num_samples is None else num_samples
    stop = integer("num_samples", stop, 0, size)
    indices = range(integer("The start of num_samples", start, 0, stop), stop)
    chunksize = integer("chunksize", chunksize, 1)
    return _Chunking(indices, chunksize, checked_seed(seed), bool(shuffle), bool(shufflefirst))
