"""A dataset with a layout and no files, and ways to run all the ranks of a job in one process."""

import json
from itertools import islice

import numpy as np

import wids
from wids.layout import Component, Layout


class Listing:
    """Sample `i` is the number `i`. `sources` holds (names, shard count, share) triples."""

    def __init__(self, lengths, *, sources=None, order=None, remote=False, fingerprint="listing"):
        described, first = [], 0
        for names, count, share in sources or [(("all",), len(lengths), None)]:
            described.append(Component(names, range(first, first + count), share))
            first += count
        lengths = np.array(lengths, np.int64)
        self.layout = Layout(lengths, tuple(described), order, fingerprint, remote)
        self.announced = []

    def __len__(self):
        return int(self.layout.lengths.sum())

    def __getitem__(self, index):
        return index

    def prefetch(self, indices):
        self.announced.append(indices.tolist())

    def shards_of(self, indices):
        return set(self.layout.lengths.cumsum().searchsorted(indices, "right").tolist())


def sharded(dataset, ranks=1, per_node=1, **options):
    return [
        wids.ShardedSampler(
            dataset, num_replicas=ranks, rank=rank, ranks_per_node=per_node, **options
        )
        for rank in range(ranks)
    ]


def planned(dataset, ranks=1, per_node=1, **options):
    return [
        wids.BucketBatchSampler(
            dataset, num_replicas=ranks, rank=rank, ranks_per_node=per_node, **options
        )
        for rank in range(ranks)
    ]


def chunked(dataset, ranks=1, **options):
    return [
        wids.DistributedChunkedSampler(dataset, num_replicas=ranks, rank=rank, **options)
        for rank in range(ranks)
    ]


def finish(samplers, state=None):
    """Return what each rank yields, having checked that its length is true."""
    if state is not None:
        resume(samplers, state)
    lengths = [len(sampler) for sampler in samplers]
    passes = [list(sampler) for sampler in samplers]
    assert lengths == [len(indices) for indices in passes]
    return passes


def consume(samplers, steps):
    """Return what all ranks yield in `steps` steps, and the state that they agree on then."""
    seen = joined(islice(sampler, steps) for sampler in samplers)
    (text,) = {json.dumps(sampler.state_after(steps)) for sampler in samplers}
    return seen, json.loads(text)


def resume(samplers, state):
    for sampler in samplers:
        sampler.resume(state)


def joined(passes):
    return [index for indices in passes for index in indices]
