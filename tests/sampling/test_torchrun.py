"""Real torchrun jobs, with DataLoader workers, on shards served over HTTP."""

import io
import re
import runpy
from collections import Counter
from pathlib import Path

import pytest
from helpers import ROOT
from PIL import Image
from sampling.jobs import LOOPBACK, read_ranks, torchrun
from sampling.listing import joined
from sampling.shards import write_numbered
from servers import FaultyServer

torch = pytest.importorskip("torch")

JOB = Path(__file__).with_name("ddp_job.py")
COUNTS = [13, 9, 17, 11, 8, 14, 12, 13]  # 97: one rank of three would need a batch more.
NEVER = 0


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    write_numbered(tmp_path / "data", "train", COUNTS)
    return tmp_path / "data"


def run_epoch(data, ranks, fatal_step):
    """Return the samples that each rank saw, and how often each shard was downloaded."""
    folder = data.parent
    with FaultyServer(data) as server:
        job = (JOB, f"{server.url}/train.json", fatal_step)
        code, output = torchrun(folder, ranks, *job, WIDS_CACHE=str(folder / f"cache{ranks}"))
    assert (code == 0) if fatal_step == NEVER else ("SIGKILL" in output), output
    return read_ranks(folder, ranks), Counter(server.downloads())


def test_an_epoch_that_three_ranks_do_not_divide_ends_with_one_download_a_shard(data):
    seen, downloads = run_epoch(data, 3, NEVER)
    assert [len(keys) for keys in seen] == [33] * 3
    assert set(joined(seen)) == set(range(97))
    assert list(downloads.values()) == [1] * len(COUNTS)


def test_a_job_killed_on_three_ranks_finishes_on_two(data):
    before, _ = run_epoch(data, 3, fatal_step=4)
    after, downloads = run_epoch(data, 2, NEVER)
    assert [len(keys) for keys in before + after] == [16, 16, 16, 25, 25]
    assert set(joined(before + after)) == set(range(97))
    assert set(joined(before)).isdisjoint(joined(after))
    assert set(downloads.values()) == {1}
    assert len(downloads) < len(COUNTS)


def test_the_example_trains_alone_and_resumes_on_two_ranks(tmp_path, monkeypatch, capsys):
    image = io.BytesIO()
    Image.new("RGB", (8, 8)).save(image, "PNG")
    write_numbered(tmp_path, "train", [5, 6], lambda key: {"png": image.getvalue(), "cls": b"1"})
    script = str(ROOT / "examples/train_ddp.py")
    command = [script, "train.json", "--classes=2", "--batch-size=2", "--save-every=2"]

    # The first run is in this process, which saves importing torch twice more.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [*command, "--epochs=1", "--workers=0"])
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for name, value in {**LOOPBACK, "MASTER_PORT": "0", "RANK": "0", "WORLD_SIZE": "1"}.items():
        monkeypatch.setenv(name, value)
    runpy.run_path(script, run_name="__main__")
    assert capsys.readouterr().out.endswith("epoch 0: 11 samples on each rank\n")

    code, output = torchrun(tmp_path, 2, *command, "--epochs=2", "--workers=1")
    assert code == 0, output
    assert re.findall(r"epoch (\d+): (\d+) samples", output) == [("0", "0"), ("1", "6")]
    state = torch.load("checkpoint.pt")["sampler"]
    assert (state["epoch"], state["stages"]) == (1, [[2, 2, 6]])
