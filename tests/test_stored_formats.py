"""Files that release 1.0 wrote. Every later version must read them; never write them again."""

import pytest
from helpers import ROOT, fields_of
from servers import FaultyServer

from wids import ShardListDataset, verify

FROZEN = ROOT / "tests" / "fixtures" / "v1"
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
