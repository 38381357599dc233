"""A loader under a real Lightning Trainer, and under torchrun."""

import pytest
from helpers import ROOT
from loading.samples import COUNT, labels, noted
from sampling.jobs import read_ranks, torchrun

import wids

pytest.importorskip("lightning")
from loading.ranks import STOP_STEP, fit

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize("saving, starts", [({"every_n_train_steps": 1}, [4, 6]), ({}, [6])])
def test_a_trainer_resumes_exactly(ds, tmp_path, saving, starts, validate, planned):
    def new_loader():
        if planned:
            return wids.Loader(ds, batch_sampler=wids.BucketBatchSampler(ds, batch_size=16))
        return wids.Loader(ds, 16)

    def run(start):
        validation = wids.Loader(ds, 16, shuffle=False) if validate else None
        return fit(tmp_path, new_loader(), start, validation, saving)

    loader = new_loader()
    expected = [noted(batch) for _ in range(3) for batch in loader]
    assert run(None) == expected and len(expected) == 9
    for start in starts:
        assert run(start) == expected[start:]


def test_more_ranks_in_mid_epoch_are_refused(ds, tmp_path):
    fit(tmp_path, wids.Loader(ds, 8), saving={"every_n_train_steps": 7})
    sampler = wids.ShardedSampler(ds, num_replicas=2, rank=0)
    with pytest.raises(RuntimeError, match="would end that epoch early"):
        fit(tmp_path, wids.Loader(ds, 8, sampler=sampler), start=7)


def test_epochs_that_a_trainer_cuts_short_still_differ(ds, tmp_path):
    steps = fit(tmp_path, wids.Loader(ds, 8), limit_train_batches=1)
    assert len({tuple(labels([step])) for step in steps}) == 3


def test_two_ranks_under_torchrun_by_hand_and_with_lightning(descriptor, tmp_path):
    script, path = ROOT / "tests/loading/ranks.py", f"{ROOT}:{ROOT / 'tests'}"
    code, output = torchrun(tmp_path, 2, script, descriptor, PYTHONPATH=path)
    assert code == 0, output
    ranks = read_ranks(tmp_path, 2)
    for rank in ranks:
        whole, rest = rank["by hand"]
        assert rank["lightning"] == [whole, rest] and rest == whole[STOP_STEP:]
    for start in 0, 6, 12:
        epoch = [step for rank in ranks for step in rank["by hand"][0][start : start + 6]]
        assert sorted(labels(epoch)) == list(range(COUNT))
