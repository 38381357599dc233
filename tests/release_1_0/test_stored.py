"""Files that release 1.0 wrote. Every later version must read them; never write them again."""

import json
import os
import shutil

import pytest
from helpers import fields_of, require
from release_1_0.resuming import FIXTURES, make_loader, make_sampler
from servers import FaultyServer

from wids import ShardListDataset, cli, verify
from wids.index.stored import ShardIndex

FROZEN, RELEASE = FIXTURES / "v1", FIXTURES / "release-1.0"
SAMPLER_STATES = json.loads((RELEASE / "sampler-states.json").read_text())
LOADER_STATES = json.loads((RELEASE / "stateful-loader-states.json").read_text())
SAMPLES = {
    "a": {".cls": 0, ".txt": "text 0"},
    "dir/bb": {".cls": 1, ".txt": "text 1"},
    "中文": {".cls": 2, ".txt": "text 2"},
    "d": {".cls": 3},
    "e" * 120: {".cls": 4, ".json": {"n": [4]}, ".txt": ""},
}


def assert_whole(ds):
    assert [(sample["__key__"], fields_of(sample)) for sample in ds] == list(SAMPLES.items())
    assert ds.dataset_name == "frozen"


def test_the_descriptor_and_shards():
    assert_whole(ShardListDataset(FROZEN / "shardindex.json"))
    assert verify(FROZEN / "shardindex.json", decode=True).ok


@pytest.mark.parametrize("remote", ["range", "download"])
def test_the_published_indexes_and_checksums(remote):
    with FaultyServer(FROZEN) as server:
        ds = ShardListDataset(f"{server.url}/shardindex.json", remote=remote)
        assert_whole(ds)
        assert ds.having("json") == [ds.index_of("e" * 120)] == [4]


@pytest.fixture
def old_cache(cache):
    """What reading memory://frozen/shardindex.json and a local shard left in the cache."""
    shutil.copytree(RELEASE / "cache", cache, dirs_exist_ok=True)
    # A copy's name ends in its modification time, which git does not keep.
    for shard in cache.rglob("*.tar"):
        os.utime(shard, (int(shard.stem.rpartition("-")[2]),) * 2)
    return cache


def test_downloaded_shards_serve_without_their_origin(old_cache):
    spec = json.loads((FROZEN / "shardindex.json").read_text())
    ds = ShardListDataset(spec | {"base": "memory://frozen/"})
    assert_whole(ds)
    assert ds.get_stats().downloads == 0


def test_cached_indexes_open(old_cache):
    indexes = [ShardIndex(path.read_bytes()) for path in old_cache.rglob("*.idx")]
    assert sorted(index.count for index in indexes) == [2, 2, 3, 3, 3]


def test_the_cache_can_be_cleared(old_cache):
    assert cli.run(["cache", "--clear"]) == 0
    assert [path for path in old_cache.rglob("*") if path.suffix in (".tar", ".idx", ".copy")] == []


@pytest.mark.parametrize("name", SAMPLER_STATES)
def test_sampler_states_resume(name):
    sampler = make_sampler(*name.split())
    sampler.resume(SAMPLER_STATES[name]["state"])
    assert list(sampler) == SAMPLER_STATES[name]["rest"]


@pytest.mark.parametrize("name", LOADER_STATES)
def test_stateful_loader_states_resume(name):
    require("torchdata")
    kind, workers = name.split()
    loader = make_loader(kind, int(workers))
    loader.load_state_dict(LOADER_STATES[name]["state"])
    assert [batch.tolist() for batch in loader] == LOADER_STATES[name]["rest"]
