"""Loaders wrapped by Accelerate or Fabric. test_docs.py runs the recipes on two real ranks."""

import inspect
from itertools import islice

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


def epochs(count):
    sampler = wids.ShardedSampler(DATASET)
    return [list(sampler) for _ in range(count)]


def test_a_prepared_loader_goes_on_from_a_resumed_state():
    sampler = wids.ShardedSampler(DATASET)
    sampler.set_epoch(2)
    sampler.resume(sampler.state_after(6))
    loader = prepare(sampler, ranks=1)
    assert [read(loader), read(loader)] == [epochs(3)[2][6:], epochs(4)[3]]


@pytest.mark.parametrize("wrapper", ["Accelerate", "Fabric"])
def test_a_wrapped_loader_counts_on_from_the_epoch_that_the_user_set(wrapper):
    sampler = wids.ShardedSampler(DATASET)
    if wrapper == "Fabric":
        fabric = pytest.importorskip("lightning").Fabric(accelerator="cpu")
        loader = fabric.setup_dataloaders(torch.utils.data.DataLoader(DATASET, 3, sampler=sampler))
    else:
        loader = prepare(sampler, ranks=1)
    passes = [read(loader), read(loader)]
    for epoch in (5, 3):
        sampler.set_epoch(epoch)
        passes.append(read(loader))
    assert [*passes, read(loader)] == [epochs(6)[epoch] for epoch in (0, 1, 5, 3, 4)]


def test_skipping_batches_as_the_hugging_face_trainer_does_keeps_the_epoch():
    seen = []
    for rank in range(2):
        loader = prepare(wids.ShardedSampler(DATASET, num_replicas=1), rank)
        loader = accelerate.skip_first_batches(loader, 1)
        loader.set_epoch(1)
        seen += read(loader)
    assert sorted(seen) == sorted(epochs(2)[1][6:])


@pytest.mark.filterwarnings("ignore:.*set_vital")
@pytest.mark.parametrize("batches", [2, None])
def test_fabric_counts_on_from_a_restored_stateful_loader(batches):
    fabric = pytest.importorskip("lightning").Fabric(accelerator="cpu")
    stateful = pytest.importorskip("torchdata.stateful_dataloader")
    before, after = (
        stateful.StatefulDataLoader(DATASET, 3, sampler=wids.ShardedSampler(DATASET))
        for _ in range(2)
    )
    before.sampler.set_epoch(2)
    seen = read(islice(before, batches))
    after.load_state_dict(before.state_dict())
    after = fabric.setup_dataloaders(after)
    assert seen + read(after) + read(after) == joined(epochs(4 if batches else 5)[2:])


def resumed_stateful(batches, **options):
    pytest.importorskip("torchdata")
    samplers = [wids.ShardedSampler(DATASET) for _ in range(2)]
    before, after = (
        prepare(sampler, ranks=1, use_stateful_dataloader=True, **options) for sampler in samplers
    )
    samplers[0].set_epoch(1)
    seen = read(islice(before, batches))
    after.load_state_dict(before.state_dict())
    return seen, after, samplers[1]


@pytest.mark.filterwarnings("ignore:.*set_vital", "error:::wids")
@pytest.mark.parametrize("batches", [2, 8, None])
def test_a_loader_that_accelerate_made_stateful_resumes(batches):
    seen, loader, sampler = resumed_stateful(batches)
    while sampler.epoch < 3:
        seen += read(loader)
    assert seen == joined(epochs(3)[1:])


@pytest.mark.filterwarnings("ignore:.*set_vital")
def test_a_dispatching_loader_resumes_by_its_own_count():
    with pytest.warns(UserWarning, match="cannot save this sampler's state"):
        seen, loader, sampler = resumed_stateful(2, dispatch_batches=True, put_on_device=True)
        sampler.set_epoch(1)
        assert seen + read(loader) == epochs(2)[1]


def test_an_accelerate_with_other_attributes_goes_on_from_a_resumed_state(monkeypatch):
    def hidden_from_wids(loader, name):
        if inspect.currentframe().f_back.f_globals["__name__"].startswith("wids"):
            raise AttributeError(name)
        return object.__getattribute__(loader, name)

    sampler = wids.ShardedSampler(DATASET)
    sampler.resume(sampler.state_at(2, 6))
    loader = prepare(sampler, ranks=1)
    monkeypatch.setattr(type(loader), "__getattribute__", hidden_from_wids, raising=False)
    assert [read(loader), read(loader)] == [epochs(3)[2][6:], epochs(4)[3]]
