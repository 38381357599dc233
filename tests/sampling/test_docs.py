"""Every example of docs/distributed.md runs. The training loops crash once and must resume."""

import json
import re

import pytest
from sampling.jobs import read_ranks, run, torchrun
from sampling.listing import Listing, joined, sharded
from sampling.recipes import BLOCKS, CRASH_STEP, PAGE, Steps
from sampling.shards import write_mixture, write_numbered

import wids

pytestmark = pytest.mark.filterwarnings("ignore:.*worker processes")
RECIPES = ("-m", "sampling.recipes")


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    """An epoch has 12 steps on two ranks."""
    monkeypatch.chdir(tmp_path)
    write_numbered(tmp_path, "train", [96] * 8)
    return wids.ShardListDataset("train.json")


def assert_resumed(dataset, runs_by_rank, saved_step):
    ranks = len(runs_by_rank)
    for sampler, (crashed, resumed) in zip(
        sharded(dataset, ranks, ranks), runs_by_rank, strict=True
    ):
        expected = [*sampler, *sampler]
        assert joined(crashed) == expected[: 32 * CRASH_STEP]
        assert joined(resumed) == expected[32 * saved_step :]


def test_no_example_is_left_out():
    assert list(BLOCKS) == ["Train and resume", "Mixing datasets", "Lightning", "Accelerate"]
    assert PAGE.count("```python") == len(BLOCKS)


def test_train_and_resume(dataset):
    pytest.importorskip("torch")
    assert_resumed(dataset, [Steps().run_twice("Train and resume")], saved_step=20)


def test_mixing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_mixture(tmp_path, web=1, books=1)
    names = {}
    exec(BLOCKS["Mixing datasets"], names)
    assert len(names["sampler"]) == 1000


def test_lightning(dataset, tmp_path):
    pytest.importorskip("lightning")
    pytest.importorskip("torchdata")
    code, output = run(tmp_path, *RECIPES, "Lightning")
    assert code == 0, output
    assert_resumed(dataset, read_ranks(tmp_path, 2), saved_step=20)


def test_accelerate(dataset, tmp_path):
    pytest.importorskip("accelerate")
    pytest.importorskip("torchdata")
    code, output = torchrun(tmp_path, 2, *RECIPES, "Accelerate", ACCELERATE_USE_CPU="1")
    assert code == 0, output
    assert_resumed(dataset, read_ranks(tmp_path, 2), saved_step=22)


def test_the_state_shown_is_a_real_one():
    shown = json.loads(re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1])
    sampler = wids.ShardedSampler(Listing([52], fingerprint=shown["dataset"]), seed=5, window=2)
    sampler.resume(shown)
    assert (sampler.state_after(0), len(sampler)) == (shown, 31)
