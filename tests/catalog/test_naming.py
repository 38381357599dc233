"""Every way of naming shards."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import write_json, write_shards, write_tar

from wids import DescriptorError, ShardError, ShardListDataset


def labels(shards, **options):
    return ShardListDataset(shards, **options).column("cls")


@pytest.fixture
def entries(tmp_path):
    return write_shards(tmp_path, [2, 0, 3])


def test_every_way_gives_the_same_dataset(tmp_path, entries):
    (tmp_path / "notes.txt").write_text("not a shard")
    (tmp_path / "._shard-000.tar").write_text("left by macOS")
    spec = {"wids_version": 1, "shardlist": entries}
    descriptor = write_json(tmp_path / "d.json", spec)
    paths = [entry["url"] for entry in entries]
    with open(descriptor) as text, open(descriptor, "rb") as binary:
        for shards in [
            *(descriptor, str(descriptor), descriptor.as_uri(), text, binary, spec),
            *(io.StringIO(json.dumps(spec)), write_json(tmp_path / "no-extension", spec)),
            *(entries, paths, tuple(map(Path, paths)), iter(paths), set(paths)),
            [(Path(entry["url"]), np.int64(entry["nsamples"])) for entry in entries],
            [{"url": paths[0]}, [paths[1], 0], Path(paths[2]).as_uri()],
            *(tmp_path, f"{tmp_path}/", tmp_path / "*.tar", tmp_path / "shard-{000..002}.tar"),
            [tmp_path / "shard-00[01].tar", tmp_path / "**" / "*2.tar"],
        ]:
            assert labels(shards) == [0, 1, 2, 3, 4], shards
    assert labels(paths[2]) == [2, 3, 4]


def test_lists_and_braces_keep_their_order(tmp_path, entries):
    assert labels(entries[::-1]) == labels(tmp_path / "shard-00{2,0}.tar") == [2, 3, 4, 0, 1]


@pytest.mark.parametrize(
    "name", ["a[1].tar", "{x,y}.tar", "what?.tar", "a::b.tar", "%41 #.tar", "[x"]
)
def test_a_path_that_exists_is_never_a_pattern(tmp_path, name, monkeypatch):
    write_tar(tmp_path / "a1.tar", [("k.cls", b"0")])
    write_tar(tmp_path / name, [("[k.cls", b"7")])
    monkeypatch.chdir(tmp_path)
    assert labels(name) == labels([tmp_path / name]) == [7]


def test_a_file_named_like_a_command_is_not_run(tmp_path, monkeypatch):
    write_tar(tmp_path / "pipe:touch ran.tar", [("k.cls", b"7")])
    monkeypatch.chdir(tmp_path)
    assert labels("*.tar") == labels(".") == [7]
    assert len(os.listdir()) == 1


def test_with_counts_given_construction_opens_no_shard(tmp_path):
    ds = ShardListDataset([(tmp_path / "absent.tar", 5)])
    assert len(ds) == 5
    with pytest.raises(ShardError, match=r"absent\.tar cannot be opened"):
        ds[0]


def test_an_absent_or_empty_shard_in_a_range_is_reported_at_the_start(tmp_path, entries):
    with pytest.raises(ShardError, match=r"shard-003\.tar cannot be opened"):
        ShardListDataset(tmp_path / "shard-{000..003}.tar")
    (tmp_path / "shard-003.tar").touch()
    with pytest.raises(ShardError, match=r"shard-003\.tar.*empty"):
        ShardListDataset(tmp_path / "shard-{000..003}.tar")


@pytest.mark.parametrize(
    "shards, message",
    [
        ("nothing-*.tar", "matches no shard"),
        (".", "matches no shard"),
        ([], "names no shard"),
        ("nothing.json", "cannot be opened"),
        ([42], "shard 0: expected"),
        ("x-{0..99999999999}.tar", "more than 10000000 shards"),
    ],
)
def test_names_that_give_no_shards(tmp_path, monkeypatch, shards, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DescriptorError, match=message):
        ShardListDataset(shards)


def test_base_serves_lists_and_patterns(tmp_path, entries):
    assert labels([("shard-002.tar", 3)], base=tmp_path) == [2, 3, 4]
    assert labels("*.tar", base=tmp_path) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("named", ["data/d.json", "data/*.tar", [("data/shard-000.tar", 2)]])
def test_relative_names_survive_a_chdir(tmp_path, monkeypatch, named):
    write_shards(tmp_path / "data", [2])
    write_json(tmp_path / "data" / "d.json", [{"url": "../data/shard-000.tar", "nsamples": 2}])
    monkeypatch.chdir(tmp_path)
    ds = ShardListDataset(named, cache_dir="cache")
    monkeypatch.chdir(tmp_path / "data")
    assert ds.column("cls") == [0, 1]
    assert not os.path.exists("cache")
