"""The examples in release 1.0.0's manual run.

Those for the tools are in tools/test_manual_of_1_0.py, which has a Dask cluster. Those for
Lightning and Accelerate join the jobs of sampling/test_docs.py.
"""

import ast
import inspect
import json
import re

import pytest
from helpers import require, run_examples, write_json
from PIL import Image
from release_1_0.manual import blocks
from sampling.listing import Listing, joined
from sampling.recipes import CRASH_STEP, Steps
from sampling.shards import write_mixture, write_numbered
from servers import FaultyServer

import wids

pytestmark = pytest.mark.filterwarnings("ignore:.*worker processes")
TRAIN_AND_RESUME, MIXING, _, _ = blocks("distributed.md", "python")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data(tmp_path):
    with wids.ShardWriter("data/train-%03d.tar", maxcount=50, descriptor="train.json") as writer:
        for number in range(100):
            sample = {"__key__": f"{number:06}", "jpg": Image.new("RGB", (32, 32))}
            writer.write(sample | {"cls": number % 10} | ({"txt": "words"} if number % 2 else {}))
    return tmp_path / "data"


@pytest.mark.parametrize("page", ["README.md", "api.md", "reading.md", "remote.md"])
def test_reading(page, data):
    if page == "README.md":
        require("torch")
    with FaultyServer(data.parent) as server:
        assert "wids" in run_examples(blocks(page, "python"), server)


def test_the_descriptor(data):
    (example,) = blocks("formats.md", "json")
    ds = wids.ShardListDataset(write_json(data / "example.json", json.loads(example)))
    assert [each.share for each in ds.layout.components] == pytest.approx([0.1, 0.9])


def test_train_and_resume(tmp_path):
    require("torch")
    write_numbered(tmp_path, "train", [96] * 8)
    crashed, resumed = Steps().run_twice(TRAIN_AND_RESUME)
    sampler = wids.ShardedSampler(wids.ShardListDataset("train.json"))
    two_epochs = [*sampler, *sampler]
    assert joined(crashed) == two_epochs[: 32 * CRASH_STEP]
    assert joined(resumed) == two_epochs[32 * 20 :]


def test_mixing(tmp_path):
    write_mixture(tmp_path, web=1, books=1)
    names = {}
    exec(MIXING, names)
    assert len(names["sampler"]) == 1000


def test_the_sampler_state():
    (shown,) = map(json.loads, blocks("distributed.md", "json"))
    sampler = wids.ShardedSampler(Listing([52], fingerprint=shown["dataset"]), seed=5, window=2)
    sampler.resume(shown)
    assert (sampler.state_after(0), len(sampler)) == (shown, 31)


def test_the_samplers_keep_their_options_and_defaults():
    signatures = re.findall(r"(\w+)\(dataset, \*,(.*?)\)", blocks("api.md", "text")[0], re.DOTALL)
    assert len(signatures) == 3
    for name, options in signatures:
        today = inspect.signature(getattr(wids, name)).parameters
        for option, default in re.findall(r"(\w+)=([^,]+)", options):
            assert today[option].default == ast.literal_eval(default), (name, option)
