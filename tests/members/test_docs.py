"""The page on clips, and its example, run on real video and audio."""

import re
import runpy
import sys

import pytest
from helpers import ROOT, require, run_examples, write_tar
from large_members import real_audio, real_video

from wids import ShardError, ShardListDataset, create_descriptor


@pytest.fixture
def videos(folder, monkeypatch):
    monkeypatch.chdir(folder)
    fields = {"cls": b"1", "mp4": real_video(), "flac": real_audio("flac")}
    members = [(f"{key}.{field}", data) for key in "ab" for field, data in fields.items()]
    create_descriptor(write_tar(folder / "videos/0.tar", members), folder / "videos/train.json")


def test_the_page(videos, server):
    page = (ROOT / "docs/clips.md").read_text()
    names = run_examples(re.findall(r"```python\n(.*?)```", page, re.S), server)
    assert names["clip"][:, 8, 8, 0].tolist() == pytest.approx([50] * 10 + [60] * 6, abs=3)
    assert (names["segment"].shape, names["clips"].shape) == ((32_000,), (2, 16, 240, 320, 3))
    assert not server.downloads()


@pytest.mark.parametrize("is_remote", [False, True])
def test_the_example(videos, server, monkeypatch, capsys, is_remote):
    shards = f"{server.url}/" * is_remote + "videos/train.json"
    monkeypatch.setattr(sys, "argv", ["clips.py", shards, "--start", "9"])
    runpy.run_path(ROOT / "examples/clips.py", run_name="__main__")
    *shapes, total = capsys.readouterr().out.splitlines()
    assert shapes[2:] == ["b.mp4: (16, 240, 320, 3)", "b.flac: (32000, 1)"]
    stored, moved = (int(each.replace(",", "")) for each in re.findall(r"\d[\d,]+|0", total))
    assert 0 < moved < stored / 3 if is_remote else moved == 0


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_soundfile_cannot_turn_damage_into_shorter_audio(folder):
    soundfile = require("soundfile")
    shard = write_tar(folder / "0.tar", [("a.wav", real_audio("wav"))])
    create_descriptor(shard, folder / "d.json")
    with open(shard, "r+b") as file:
        file.seek(3_000_000)
        file.write(b"damage")
    ds = ShardListDataset(folder / "d.json", lazy="wav")
    with pytest.raises(ShardError), ds.open(0, "wav") as file:
        soundfile.read(file)
    with pytest.raises(ShardError):
        ds.add_transform(lambda sample: soundfile.read(sample[".wav"]))[0]
