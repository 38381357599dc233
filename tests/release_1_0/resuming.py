"""The samplers whose states are frozen. This file runs under release 1.0.0 too."""

from helpers import ROOT

import wids

FIXTURES = ROOT / "tests" / "fixtures"
MIXTURE = FIXTURES / "upgrade" / "mixture" / "mix.json"

DATASETS = {
    "descriptor": lambda: wids.ShardListDataset(FIXTURES / "v1" / "shardindex.json"),
    "pattern": lambda: wids.ShardListDataset(str(FIXTURES / "v1" / "shard-{0..1}.tar")),
    "view": lambda: DATASETS["descriptor"]().select([4, 0, 3, 1]),
    "mixture": lambda: wids.ShardListDataset(MIXTURE),
}
SAMPLERS = {
    "ShardedSampler": {"window": 2},
    "ChunkedSampler": {"chunksize": 2, "shufflefirst": True},
    "DistributedChunkedSampler": {"chunksize": 2, "num_replicas": 1, "rank": 0},
}


def make_sampler(kind, dataset):
    return getattr(wids, kind)(DATASETS[dataset](), seed=7, **SAMPLERS[kind])


def make_loader(kind, workers):
    from torchdata.stateful_dataloader import StatefulDataLoader

    sampler = make_sampler(kind, "descriptor")
    return StatefulDataLoader(range(5), batch_size=2, sampler=sampler, num_workers=workers)
