"""Every recipe about samplers runs. The training loops crash in epoch 1 and must resume."""

import json
import re
import runpy

import numpy as np
import pytest
from helpers import ROOT
from PIL import Image
from sampling.jobs import read_ranks, run, torchrun
from sampling.listing import Listing, joined, planned, sharded
from sampling.recipes import CRASH_STEP, FRAMEWORKS, SHARDS, SIZES, Steps, recipes_of
from sampling.shards import write_mixture, write_numbered

import wids

pytestmark = pytest.mark.filterwarnings("ignore:.*worker processes")
DISTRIBUTED = recipes_of("docs/distributed.md")
BATCHES = recipes_of("docs/batches.md")
JOBS = {"lightning": ("Lightning", "Fabric"), "transformers": ("Accelerate", "Hugging Face")}


def two_epochs(name, dataset, ranks):
    """Return each rank's batches in each epoch of a run that is never stopped."""
    if "planned" in name:
        equal = 2 if "equal_epochs" in FRAMEWORKS[name] else 0
        samplers = planned(dataset, ranks, ranks, sizes=SIZES, max_size=600, equal_epochs=equal)
    else:
        samplers = sharded(dataset, ranks, ranks)

    def batches(sampler, epoch):
        sampler.set_epoch(epoch)
        return list(sampler) if "planned" in name else np.reshape(list(sampler), (-1, 32)).tolist()

    return [[batches(sampler, epoch) for epoch in range(2)] for sampler in samplers]


def assert_resumed(name, dataset, runs_by_rank, crash_step):
    seen = [[], []]
    for (first, second), (crashed, resumed) in zip(
        two_epochs(name, dataset, len(runs_by_rank)), runs_by_rank, strict=True
    ):
        saved_step = len(first + second) - len(resumed)
        assert len(first) < saved_step <= len(crashed) == crash_step
        trained = crashed[:saved_step] + resumed
        assert trained == first + second
        seen[0] += joined(trained[: len(first)])
        seen[1] += joined(trained[len(first) :])
    assert list(map(sorted, seen)) == [list(range(len(dataset)))] * 2


def test_no_recipe_is_left_out():
    assert list(DISTRIBUTED) == ["Train and resume", "StatefulDataLoader", "Mixing datasets"]
    assert all(name.startswith(sum(JOBS.values(), ())) for name in FRAMEWORKS)
    assert sum("planned" in name for name in FRAMEWORKS) == 4


@pytest.mark.parametrize(
    "heading, library", [("Train and resume", "torch"), ("StatefulDataLoader", "torchdata")]
)
def test_train_and_resume(heading, library, tmp_path, monkeypatch):
    pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    write_numbered(tmp_path, "train", [96] * 4)
    runs = Steps().run_twice(DISTRIBUTED[heading])
    assert_resumed("", wids.ShardListDataset("train.json"), [runs], CRASH_STEP)


def test_mixing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_mixture(tmp_path, web=1, books=1)
    names = {}
    exec(DISTRIBUTED["Mixing datasets"], names)
    assert len(names["sampler"]) == 1000


@pytest.mark.parametrize("library", JOBS)
def test_frameworks_on_two_ranks(library, tmp_path):
    pytest.importorskip(library)
    pytest.importorskip("torchdata")
    names = [name for name in FRAMEWORKS if name.startswith(JOBS[library])]
    for name in names:
        (tmp_path / name).mkdir()
        # Those of 1.0.0 save every ten steps, so they need shorter epochs to save in the second.
        write_numbered(tmp_path / name, "train", [96] * 8 if name.endswith("1.0") else SHARDS)
    command = ("-m", "sampling.recipes", tmp_path, *names)
    if library == "lightning":
        code, output = run(tmp_path, *command)
    else:
        code, output = torchrun(tmp_path, 2, *command, ACCELERATE_USE_CPU="1", HF_HUB_OFFLINE="1")
    assert code == 0, output
    for name in names:
        dataset = wids.ShardListDataset(tmp_path / name / "train.json")
        assert_resumed(name, dataset, read_ranks(tmp_path / name, 2), CRASH_STEP)


def test_the_state_shown_is_a_real_one():
    page = (ROOT / "docs/distributed.md").read_text()
    shown = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    sampler = wids.ShardedSampler(Listing([52], fingerprint=shown["dataset"]), seed=5, window=2)
    sampler.resume(shown)
    assert (sampler.state_after(0), len(sampler)) == (shown, 31)


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    """A folder with 40 samples each of speech, images and tokens."""
    pytest.importorskip("torch")
    pytest.importorskip("soundfile")
    folder = tmp_path_factory.mktemp("media")
    fields = {
        "speech": lambda n: {"flac": (np.zeros(200 * (n + 1), np.float32), 1000), "txt": "words"},
        "images": lambda n: {"jpg": Image.new("RGB", (40 + n % 3 * 20, 60)), "txt": "a caption"},
        "tokens": lambda n: {"npy": np.arange(1 + 20 * n, dtype=np.uint16)},
    }
    for name, make in fields.items():
        pattern = str(folder / f"{name}-%d.tar")
        with wids.ShardWriter(pattern, maxcount=15, descriptor=f"{name}.json") as writer:
            for number in range(40):
                writer.write({"__key__": str(number), **make(number)})
    return folder


@pytest.mark.parametrize("heading", BATCHES)
def test_planned_batches(heading, media, monkeypatch):
    monkeypatch.chdir(media)
    names = {}
    exec(BATCHES[heading], names)
    assert len(names["ds"]) == 40


@pytest.fixture
def example(media, monkeypatch, capsys):
    """Run an example, and return the numbers that it prints for each step."""

    def run_example(name, data, *options):
        monkeypatch.setattr("sys.argv", [name, str(media / data), "--workers=0", *options])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        head, *steps = capsys.readouterr().out.splitlines()
        assert head.startswith(f"{len(steps)} steps")
        return np.array([step.split()[1:] for step in steps], int).T

    return run_example


def test_the_speech_example(example):
    options = ("--max-seconds=20", "--longest=6")
    counts, frames = example("speech_by_duration.py", "speech.json", *options)
    assert counts.sum() == 30
    assert (counts * frames).max() <= 20_000


def test_the_packing_example(example):
    documents, tokens = example("packed_tokens.py", "tokens.json", "--context=700")
    assert (documents.sum(), set(tokens)) == (40, {700})


def test_the_aspect_ratio_example(example):
    options = ("--side=256", "--batch-size=4")
    counts, _, heights, widths = example("aspect_buckets.py", "images.json", *options)
    assert counts.sum() == 40
    assert set(zip(widths, heights, strict=True)) == {(192, 320), (256, 256), (320, 192)}
