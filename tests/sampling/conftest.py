import pytest
from sampling.listing import Listing

import wids


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=["ShardedSampler", "ChunkedSampler", "DistributedChunkedSampler"])
def make_sampler(request):
    """Build each kind of sampler in turn, by default over 20 samples."""

    def make(dataset=None, **options):
        locality = {"window": 2} if request.param == "ShardedSampler" else {"chunksize": 6}
        dataset = Listing([5] * 4) if dataset is None else dataset
        return getattr(wids, request.param)(dataset, **locality | options)

    return make
