"""The loops that users write around a StatefulDataLoader, also over torch's BatchSampler."""

import inspect
import json
import pickle
from itertools import islice

import pytest
from helpers import ROOT
from sampling.jobs import run
from sampling.listing import Listing, joined, sharded

import wids

data = pytest.importorskip("torch.utils.data")
stateful = pytest.importorskip("torchdata.stateful_dataloader")

pytestmark = [
    pytest.mark.filterwarnings("error:::wids"),
    pytest.mark.filterwarnings("ignore:.*(set_vital|worker processes)"),
]
WORKERS = pytest.mark.parametrize("workers", [0, 2])
DATASET = Listing([50] * 4)
RELEASED = json.loads(
    (ROOT / "tests/fixtures/release-1.0/batch-sampler-loader-states.json").read_text()
)
# The batches taken before the checkpoint. With None, it is saved after the loop over the epoch.
START, MIDDLE, LAST_BATCH, AFTER = 0, 3, 13, None


def make_loader(sampler=None, workers=0, size=16, drop_last=False, kind=None, **options):
    sampler = wids.ShardedSampler(DATASET) if sampler is None else sampler
    batches = (kind or data.BatchSampler)(sampler, size, drop_last)
    options |= {"num_workers": workers, "collate_fn": list}
    return stateful.StatefulDataLoader(range(200), batch_sampler=batches, **options)


def restored(epoch, batches, **options):
    """Return the samples seen in `epoch`, and a new loader and sampler that go on from there."""
    before, after = make_loader(**options), make_loader(**options)
    before.batch_sampler.sampler.set_epoch(epoch)
    seen = [] if batches == START else joined(islice(before, batches))
    after.load_state_dict(json.loads(json.dumps(before.state_dict())))
    return seen, after, after.batch_sampler.sampler


def epochs(*numbers, length=None):
    samplers = [wids.ShardedSampler(DATASET) for _ in numbers]
    for sampler, number in zip(samplers, numbers, strict=True):
        sampler.set_epoch(number)
    return joined(list(sampler)[:length] for sampler in samplers)


def train(loader, sampler, numbers):
    seen = []
    for epoch in numbers:
        sampler.set_epoch(epoch)
        seen += joined(loader)
    return seen


@WORKERS
@pytest.mark.parametrize("batches", [START, MIDDLE, LAST_BATCH, AFTER])
def test_a_loop_that_never_sets_the_epoch(workers, batches):
    seen, loader, sampler = restored(1, batches, workers=workers)
    while sampler.epoch < 3:
        seen += joined(loader)
    assert seen == epochs(1, 2)


@WORKERS
@pytest.mark.parametrize(
    "batches, saved_epoch",
    [(START, 1), (MIDDLE, 1), (LAST_BATCH, 1), (LAST_BATCH, 2), (AFTER, 1), (AFTER, 2)],
)
def test_a_loop_that_saves_its_epoch(workers, batches, saved_epoch):
    seen, loader, sampler = restored(1, batches, workers=workers)
    assert seen + train(loader, sampler, range(saved_epoch, 3)) == epochs(1, 2)


@WORKERS
@pytest.mark.parametrize("batches", [MIDDLE, AFTER])
def test_a_loop_from_the_samplers_epoch_is_right_or_refused(workers, batches):
    seen, loader, sampler = restored(0, batches, workers=workers)
    assert seen + train(loader, sampler, range(sampler.epoch, 2)) == epochs(0, 1)
    _, loader, sampler = restored(1, batches, workers=workers)
    with pytest.raises(ValueError, match=r"would replay.*sampler\.epoch is out of date"):
        train(loader, sampler, range(sampler.epoch, 2))


@pytest.mark.parametrize("kind", [None, stateful.sampler.BatchSampler], ids=["torch", "torchdata"])
def test_workers_that_read_a_whole_epoch_ahead_do_not_skip_it(kind):
    seen, loader, sampler = restored(1, AFTER, workers=2, size=64, kind=kind)
    assert seen + train(loader, sampler, [2]) == epochs(1, 2)


@pytest.mark.parametrize("batches", [MIDDLE, AFTER])
@pytest.mark.parametrize(
    "options", [{"drop_last": True}, {"persistent_workers": True}, {"snapshot_every_n_steps": 5}]
)
def test_the_loaders_options(options, batches):
    seen, loader, sampler = restored(1, batches, workers=2, **options)
    expected = epochs(1, 2, length=192 if "drop_last" in options else None)
    assert seen + train(loader, sampler, [1, 2]) == expected


def test_a_later_epoch_is_refused_if_the_loader_would_skip_its_start():
    _, loader, sampler = restored(1, LAST_BATCH, workers=2, snapshot_every_n_steps=5)
    with pytest.raises(RuntimeError, match="skip the first batches of epoch 2"):
        train(loader, sampler, [2])


@WORKERS
@pytest.mark.parametrize("saved_epoch", [1, 2])
def test_planned_batches_saved_between_epochs(workers, saved_epoch):
    def planned(*unused):
        return wids.BucketBatchSampler(DATASET, sizes=range(200), max_size=9000)

    before, loader = (make_loader(workers=workers, kind=planned) for _ in range(2))
    seen = train(before, before.batch_sampler, [1])
    loader.load_state_dict(before.state_dict())
    seen += train(loader, loader.batch_sampler, range(saved_epoch, 3))
    reference = planned()
    assert seen == train(reference, reference, [1, 2])


def test_other_ranks_and_another_batch_size():
    before = [make_loader(sampler) for sampler in sharded(DATASET, 4, 2)]
    seen = joined(joined(islice(loader, 2)) for loader in before)
    for sampler in sharded(DATASET, 3):
        loader = make_loader(sampler, size=5)
        loader.load_state_dict(before[0].state_dict())
        seen += joined(loader)
    assert sorted(seen) == list(range(200))


def test_an_unpickled_sampler_resumes_in_a_new_process(tmp_path):
    seen, loader, sampler = restored(1, MIDDLE)
    batches = data.BatchSampler(sampler, 16, False)
    (tmp_path / "saved").write_bytes(pickle.dumps((batches, loader.state_dict())))
    program = """
import pickle
from torchdata.stateful_dataloader import StatefulDataLoader
batches, state = pickle.load(open("saved", "rb"))
loader = StatefulDataLoader(range(200), batch_sampler=batches, collate_fn=list)
loader.load_state_dict(state)
print(list(loader))
"""
    code, output = run(tmp_path, "-c", program)
    assert code == 0, output
    assert seen + joined(json.loads(output.splitlines()[-1])) == epochs(1)


@pytest.mark.parametrize("workers", RELEASED)
def test_a_checkpoint_of_release_1_0_resumes_once_the_epoch_is_set(workers):
    told, lost = (
        make_loader(wids.ChunkedSampler(range(20), chunksize=6), int(workers), 3) for _ in range(2)
    )
    for loader in (told, lost):
        loader.load_state_dict(RELEASED[workers]["state"])
    told.batch_sampler.sampler.set_epoch(1)
    told.load_state_dict(told.state_dict())  # Saved again before any batch is taken.
    assert train(told, told.batch_sampler.sampler, [1]) == RELEASED[workers]["rest"]
    with pytest.raises(RuntimeError, match="its epoch is unknown"):
        list(lost)


class OwnBatches(data.BatchSampler):
    def __iter__(self):
        yield from super().__iter__()


@pytest.mark.parametrize(
    "workers, batches, saved_epoch", [(0, MIDDLE, 1), (2, MIDDLE, 1), (2, AFTER, 2)]
)
def test_a_batch_sampler_that_hides_the_state_needs_the_epoch(workers, batches, saved_epoch):
    with pytest.warns(UserWarning, match="cannot save this sampler's state through OwnBatches"):
        seen, told, sampler = restored(1, batches, workers=workers, kind=OwnBatches)
        _, lost, _ = restored(1, batches, workers=workers, kind=OwnBatches)
        assert seen + train(told, sampler, range(saved_epoch, 3)) == epochs(1, 2)
    with pytest.raises(RuntimeError, match="its epoch is unknown"):
        list(lost)


def test_other_samplers_get_torchs_own_generator():
    class Halved(wids.ShardedSampler):
        def __iter__(self):
            return islice(super().__iter__(), 0, None, 2)

    for sampler, indices in [(Halved(DATASET), epochs(0)[::2]), (range(5), list(range(5)))]:
        batches = iter(data.BatchSampler(sampler, 3, False))
        assert inspect.isgenerator(batches)
        assert joined(batches) == indices


def test_a_batch_size_that_grows_in_mid_epoch_takes_effect():
    batches, sizes = data.BatchSampler(wids.ChunkedSampler(range(20)), 2, False), []
    for batch in batches:
        sizes.append(len(batch))
        batches.batch_size += 2
    assert sizes == [2, 4, 6, 8]


def test_a_torchdata_with_other_private_names_resumes(monkeypatch):
    def hidden_from_wids(loader, name):
        caller = inspect.currentframe().f_back.f_globals["__name__"]
        if caller.startswith("wids") and not name.startswith("__"):
            raise AttributeError(name)
        return object.__getattribute__(loader, name)

    loaders = stateful.stateful_dataloader
    for kind in (loaders.StatefulDataLoader, loaders._StatefulBaseDataLoaderIter):
        monkeypatch.setattr(kind, "__getattribute__", hidden_from_wids, raising=False)
    for batches in (MIDDLE, AFTER):
        seen, loader, sampler = restored(1, batches)
        while sampler.epoch < 3:
            seen += joined(loader)
        assert seen == epochs(1, 2)
