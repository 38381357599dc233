"""The samplers under torch's DataLoader and torchdata's StatefulDataLoader."""

import pickle
from itertools import islice

import pytest
from sampling.listing import Listing, joined, sharded

import wids

torch = pytest.importorskip("torch")
stateful = pytest.importorskip("torchdata.stateful_dataloader")

pytestmark = pytest.mark.filterwarnings("ignore:.*(set_vital|worker processes)")
WORKERS = pytest.mark.parametrize("workers", [0, 2])
DATASET = Listing([10] * 4)


def make_loader(sampler=None, workers=0, batch_size=3, **options):
    sampler = wids.ShardedSampler(DATASET) if sampler is None else sampler
    return stateful.StatefulDataLoader(
        DATASET, batch_size, sampler=sampler, num_workers=workers, **options
    )


def read(batches):
    return joined(torch.as_tensor(batch).reshape(-1).tolist() for batch in batches)


def epochs(count):
    sampler = wids.ShardedSampler(DATASET)
    return [list(sampler) for _ in range(count)]


def state_in_epoch_1(workers, batches):
    loader = make_loader(workers=workers)
    loader.sampler.set_epoch(1)
    read(islice(loader, batches))
    return loader.state_dict()


@pytest.mark.parametrize("options", [{"batch_size": None}, {"persistent_workers": True}])
def test_a_dataloader_takes_one_epoch_for_each_pass(options):
    sampler = wids.ShardedSampler(DATASET)
    loader = torch.utils.data.DataLoader(DATASET, sampler=sampler, num_workers=1, **options)
    assert [read(loader), read(loader)] == epochs(2)


@WORKERS
def test_a_stateful_loader_resumes_exactly(make_sampler, workers):
    reference = make_sampler(DATASET)
    expected = joined(reference for _ in range(3))
    loader = make_loader(make_sampler(DATASET), workers)
    seen = read(loader)
    for batches in (4, 3):
        seen += read(islice(loader, batches))
        state = loader.state_dict()
        loader = make_loader(make_sampler(DATASET), workers)
        loader.load_state_dict(state)
    assert seen + read(loader) + read(loader) == expected


@WORKERS
def test_a_stateful_loader_resumes_without_batches(workers):
    before, after = (make_loader(workers=workers, batch_size=None) for _ in range(2))
    seen = read(islice(before, 7))
    after.load_state_dict(before.state_dict())
    assert [seen + read(after), read(after)] == epochs(2)


@WORKERS
@pytest.mark.parametrize("set_epoch", [False, True])
def test_a_state_between_epochs_goes_on_with_the_next(workers, set_epoch):
    loader = make_loader(workers=workers)
    loader.load_state_dict(state_in_epoch_1(workers, batches=None))
    if set_epoch:
        loader.sampler.set_epoch(2)
    assert [read(loader), read(loader)] == epochs(4)[2:]


@WORKERS
@pytest.mark.parametrize("epoch", [1, 2])
def test_a_state_after_the_last_batch_follows_set_epoch(workers, epoch):
    loader = make_loader(workers=workers)
    loader.load_state_dict(state_in_epoch_1(workers, batches=14))
    loader.sampler.set_epoch(epoch)
    assert read(loader) == ([] if epoch == 1 else epochs(3)[2])


def test_a_loop_that_counts_from_0_again_is_refused():
    loader = make_loader()
    loader.load_state_dict(state_in_epoch_1(0, batches=2))
    loader.sampler.set_epoch(0)
    with pytest.raises(ValueError, match="would replay an epoch"):
        iter(loader)


def test_one_ranks_loader_state_resumes_another_world():
    before = [make_loader(sampler, workers=1) for sampler in sharded(DATASET, 3, 3)]
    seen = joined(read(islice(loader, 2)) for loader in before)
    for sampler in sharded(DATASET, 2):
        loader = make_loader(sampler, workers=1)
        loader.load_state_dict(before[0].state_dict())
        seen += read(loader)
    assert sorted(seen) == list(range(40))


@WORKERS
@pytest.mark.parametrize("keep_iterator", [False, True])
def test_a_look_at_one_batch_after_resume_loses_nothing(workers, keep_iterator):
    sampler = wids.ShardedSampler(DATASET)
    sampler.resume(sampler.state_at(1, 28))
    loader = torch.utils.data.DataLoader(DATASET, 3, sampler=sampler, num_workers=workers)
    iterators = [iter(loader)]
    next(iterators[0] if keep_iterator else iterators.pop())
    assert pickle.loads(pickle.dumps(sampler)).epoch == sampler.epoch == 1
    sampler.set_epoch(1)
    assert read(loader) == epochs(2)[1][28:]


def test_a_short_resumed_pass_that_is_read_whole_moves_on():
    sampler = wids.ShardedSampler(DATASET)
    sampler.resume(sampler.state_after(34))
    loader = torch.utils.data.DataLoader(DATASET, 3, sampler=sampler, num_workers=2)
    assert (read(loader), sampler.epoch, read(loader)) == (epochs(1)[0][34:], 1, epochs(2)[1])


def make_planned():
    return wids.BucketBatchSampler(DATASET, sizes=range(40), max_size=90, window=2)


@WORKERS
def test_a_stateful_loader_resumes_planned_batches(workers):
    def make():
        sampler = make_planned()
        return stateful.StatefulDataLoader(DATASET, batch_sampler=sampler, num_workers=workers)

    reference, loader = make_planned(), make()
    expected = [joined(reference) for _ in range(4)]
    seen = read(loader)
    for batches in (4, 3, None):
        seen += read(islice(loader, batches))
        state, loader = loader.state_dict(), make()
        loader.load_state_dict(state)
    assert seen + read(loader) == joined(expected[:3])
    loader = make()
    loader.load_state_dict(state)
    loader.batch_sampler.set_epoch(3)
    assert read(loader) == expected[3]


@WORKERS
def test_state_dict_allows_for_a_dataloaders_read_ahead(workers):
    sampler = make_planned()
    loader = torch.utils.data.DataLoader(DATASET, batch_sampler=sampler, num_workers=workers)
    for step, _ in enumerate(loader, start=1):
        assert sampler.state_dict() == sampler.state_after(step)
    assert sampler.state_dict() == sampler.state_after(step)
    read(islice(loader, 2))
    assert sampler.state_dict() == sampler.state_at(1, 2)
