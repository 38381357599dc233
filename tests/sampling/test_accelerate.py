"""Loaders prepared by Accelerate. test_docs.py runs the recommended way on two real ranks."""

import pytest
from sampling.listing import Listing, joined, sharded

import wids

torch = pytest.importorskip("torch")
accelerate = pytest.importorskip("accelerate")

DATASET = Listing([6] * 4)


def prepare(sampler, rank=0, ranks=2, **options):
    loader = torch.utils.data.DataLoader(DATASET, 3, sampler=sampler)
    return accelerate.data_loader.prepare_data_loader(
        loader, num_processes=ranks, process_index=rank, **options
    )


def read(loader):
    return joined(batch.tolist() for batch in loader)


@pytest.mark.parametrize("options", [{}, {"dispatch_batches": True, "put_on_device": True}])
def test_dividing_the_data_twice_is_refused(options):
    with pytest.raises(RuntimeError, match="would divide it again"):
        read(prepare(sharded(DATASET, 2)[0], **options))


def test_a_loader_that_does_not_divide_is_accepted():
    assert read(prepare(sharded(DATASET, 2)[0], ranks=1)) == list(sharded(DATASET, 2)[0])


def test_accelerate_may_divide_an_undivided_sampler():
    loaders = [prepare(wids.ShardedSampler(DATASET, num_replicas=1), rank) for rank in range(2)]
    assert sorted(joined(map(read, loaders))) == list(range(24))


def test_a_prepared_loader_cannot_replay_epoch_0_after_resume():
    sampler = wids.ShardedSampler(DATASET)
    sampler.set_epoch(2)
    rest = list(sampler)[6:]
    sampler.resume(sampler.state_after(6))
    loader = prepare(sampler, ranks=1)
    with pytest.raises(ValueError, match="would replay an epoch"):
        read(loader)
    loader.set_epoch(sampler.epoch)
    assert read(loader) == rest
