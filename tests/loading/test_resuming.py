"""Saving and restoring a loader's place."""

import json
from itertools import islice

import pytest
from helpers import ROOT
from loading.samples import COUNT, labels, noted

import wids
from wids.sampling import batch_epochs

torch = pytest.importorskip("torch")
data = torch.utils.data

MAKERS = {
    "default": lambda ds: {"batch_size": 16},
    "drop_last": lambda ds: {"batch_size": 16, "drop_last": True},
    "chunked": lambda ds: {"batch_size": 16, "sampler": wids.ChunkedSampler(ds)},
    "planned": lambda ds: {
        "batch_sampler": wids.BucketBatchSampler(ds, sizes=range(1, COUNT + 1), max_size=500)
    },
    "torch's": lambda ds: {"batch_size": 16, "sampler": data.DistributedSampler(ds, 1, 0)},
    "wrapped": lambda ds: {"batch_sampler": data.BatchSampler(wids.ShardedSampler(ds), 16, False)},
    "list": lambda ds: {"batch_sampler": [[3, 1], ["004"], [5, 9]]},
}


def train(loader, states=None):
    """Up to epoch 2, noting the state in every step and between epochs."""
    steps, states = [], [] if states is None else states
    for epoch in range(loader.epoch, 2):
        loader.set_epoch(epoch)
        states.append((len(steps), json.dumps(loader.state_dict())))
        for batch in loader:
            steps.append(noted(batch))
            states.append((len(steps), json.dumps(loader.state_dict())))
    return steps


@pytest.mark.parametrize("kind", MAKERS)
def test_every_state_resumes_with_the_same_pixels_on_other_threads(ds, kind):
    states = []
    whole = train(wids.Loader(ds, threads=3, **MAKERS[kind](ds)), states)
    for done, state in states:
        loader, later = wids.Loader(ds, threads=1, **MAKERS[kind](ds)), []
        loader.load_state_dict(json.loads(state))
        assert loader.state_dict() == json.loads(state)
        assert train(loader, later) == whole[done:]
        assert later[-1][1] == states[-1][1]


@pytest.mark.parametrize("planned", [False, True])
def test_resuming_through_changes_of_world_size(ds, planned):
    def loader_of(ranks, rank):
        place = {"num_replicas": ranks, "rank": rank, "tail": "uneven"}
        if planned:
            sampler = wids.BucketBatchSampler(ds, batch_size=3, **place)
            return wids.Loader(ds, batch_sampler=sampler)
        return wids.Loader(ds, ranks + 1, sampler=wids.ShardedSampler(ds, **place))

    seen, state = [], None
    for ranks, steps in (2, 2), (3, 1), (1, 2), (4, None):
        loaders = [loader_of(ranks, rank) for rank in range(ranks)]
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            seen += map(noted, islice(loader, steps))
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
    assert sorted(labels(seen)) == list(range(COUNT))


def test_the_epoch_may_be_set_on_the_sampler(ds):
    for sampler in wids.ShardedSampler(ds), data.DistributedSampler(ds, 1, 0):
        loader = wids.Loader(ds, 8, sampler=sampler)
        sampler.set_epoch(5)
        seen = labels(map(noted, loader))
        sampler.set_epoch(5)
        assert seen == list(sampler)


def test_a_look_at_the_first_batch_keeps_the_loaded_place(ds):
    loader = wids.Loader(ds, 8)
    list(islice(loader, 4))
    loader.load_state_dict(loader.state_dict())
    next(iter(loader))
    assert len(loader) == 6 and len(list(loader)) == 2 and len(list(loader)) == 6


def test_states_that_cannot_resume_are_refused(ds):
    loader = wids.Loader(ds, 8)
    loader.set_epoch(2)
    next(iter(loader))
    state = loader.state_dict()
    for other, saved, message in [
        (wids.Loader(ds, 8, seed=1), state, "for the order"),
        (wids.Loader(ds.select(range(9)), 8), state, "another dataset"),
        (wids.Loader(ds, 8, sampler=range(COUNT)), state, "another sampler"),
        (loader, state["sampler"], "not a loader's state"),
        (loader, None, "not a loader's state"),
        (loader, state | {"version": 2}, "has version 2"),
        (loader, state | {"epoch": 1}, "damaged"),
    ]:
        with pytest.raises(wids.SamplerStateError, match=message):
            other.load_state_dict(saved)
    loader.load_state_dict(state)
    with pytest.raises(ValueError, match="would replay"):
        loader.set_epoch(0)


def test_an_order_that_does_not_repeat_cannot_resume(ds):
    loader = wids.Loader(ds, 8, sampler=data.RandomSampler(ds))
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(wids.SamplerStateError, match="does not repeat its order"):
        list(loader)


def test_a_stored_state_keeps_resuming():
    fixtures = ROOT / "tests" / "fixtures"
    stored = json.loads((fixtures / "loader-state-v1.json").read_text())
    ds = wids.ShardListDataset(fixtures / "v1" / "shardindex.json", transformations=None)
    loader = wids.Loader(ds, 2)
    loader.load_state_dict(stored["state"])
    assert [batch["__key__"] for batch in loader] == stored["rest"]


def test_a_look_at_one_batch_inside_the_loop_does_not_lose_its_place(ds):
    loader, counts = wids.Loader(ds, 8), []
    for _ in loader:
        counts.append(loader.state_dict()["batches"])
        next(iter(loader))
    assert counts == [1, 2, 3, 4, 5, 6] and loader.epoch == 1


class CountsItsPasses:
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        order = [(index + self.epoch) % COUNT for index in range(COUNT)]
        self.epoch += 1
        return iter(order)


class EvenOnly(wids.ShardedSampler):
    def __iter__(self):
        return (index for index in super().__iter__() if index % 2 == 0)


@pytest.mark.parametrize("make", [lambda ds: CountsItsPasses(), EvenOnly])
def test_a_sampler_that_moves_on_by_itself_resumes_in_the_right_epoch(ds, make):
    states = []
    whole = train(wids.Loader(ds, 16, sampler=make(ds)), states)
    for done, state in states:
        loader = wids.Loader(ds, 16, sampler=make(ds))
        loader.load_state_dict(json.loads(state))
        assert train(loader) == whole[done:]


def test_an_epoch_is_planned_once(ds, monkeypatch):
    plans, real = [], batch_epochs.group
    monkeypatch.setattr(batch_epochs, "group", lambda *both: plans.append(1) or real(*both))
    before, after = (wids.Loader(ds, **MAKERS["planned"](ds)) for _ in range(2))
    next(iter(before))
    after.load_state_dict(before.state_dict())
    assert len(after) - 1 == len(list(after)) and len(plans) == 2
