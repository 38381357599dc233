"""Getting past the gaps and cut files that a killed download leaves."""

import gzip
from pathlib import Path

import pytest
from helpers import write_shards, write_tar
from servers import FaultyServer
from tools.making import labels

import wids

PATTERN = "shard-{000..006}.tar"
BAD = [f"shard-00{number}.tar" for number in range(1, 5)]
GOOD_LABELS = [0, 1, 10, 11, 12, 13]


@pytest.fixture
def damage(here):
    """Seven shards of two samples. Call it to spoil four of them."""
    paths = [Path(entry["url"]) for entry in write_shards(here / "data", [2] * 7)]

    def damage():
        paths[1].unlink()
        paths[2].write_bytes(b"")
        paths[3].write_bytes(paths[3].read_bytes()[:1600])
        paths[4].write_bytes(paths[4].read_bytes()[:700])

    return damage


def named(caplog):
    return sorted(name for line in caplog.messages for name in BAD if name in line)


def test_create_leaves_them_out_when_asked(damage, widsindex, caplog):
    damage()
    refused = widsindex("create", f"data/{PATTERN}")
    assert refused.status == 1 and "--skip-bad" in refused.err
    result = widsindex("create", f"data/{PATTERN}", "--skip-bad")
    assert result.out == "shardindex.json: shards 3, samples 6\n"
    assert (labels("shardindex.json"), named(caplog)) == (GOOD_LABELS, BAD)


def test_create_skips_neither_everything_nor_a_choice_that_is_the_users(damage, widsindex):
    damage()
    write_tar("twice.tar", [("a.cls", b"1"), ("a.cls", b"2")])
    for sources in (["data/shard-00{1,2}.tar"], ["data/shard-000.tar", "twice.tar"]):
        result = widsindex("create", *sources, "--skip-bad")
        assert result.status == 1 and "--skip-bad" not in result.err


def test_a_dataset_leaves_them_out_when_asked(damage, caplog):
    damage()
    with pytest.raises(wids.ShardError, match=r'shard-001.*bad_shards="skip"'):
        labels(f"data/{PATTERN}")
    ds = wids.ShardListDataset(f"data/{PATTERN}", bad_shards="skip")
    assert (ds.column("cls"), ds.lengths, named(caplog)) == (GOOD_LABELS, [2, 2, 2], BAD)
    assert ds["s000012"]["__shard__"] == ds.shards[2]["url"] == "data/shard-006.tar"
    assert sorted(wids.ShardedSampler(ds)) == list(range(6))
    with pytest.raises(wids.ShardError, match="Every shard of"):
        labels("data/shard-00{1,2}.tar", bad_shards="skip")


def test_local_shards_are_tried_even_if_a_descriptor_counts_them(damage, caplog, widsindex):
    wids.create_descriptor("data", "data/i.json")
    damage()
    assert (labels("data/i.json", bad_shards="skip"), named(caplog)) == (GOOD_LABELS, BAD)
    assert "s000010" in widsindex("sample", "data/i.json", "2", "--skip-bad").out


def test_remote_and_compressed_shards(damage, caplog, monkeypatch):
    monkeypatch.setenv("WIDS_RETRIES", "0")
    damage()
    Path("cut.tar.gz").write_bytes(gzip.compress(Path("data/shard-000.tar").read_bytes())[:-30])
    with FaultyServer("data") as server:
        found = labels([f"{server.url}/{PATTERN}", "cut.tar.gz"], bad_shards="skip")
    assert (found, named(caplog)) == (GOOD_LABELS, BAD)


def test_an_outage_is_not_a_bad_shard(damage, monkeypatch):
    monkeypatch.setenv("WIDS_RETRIES", "0")
    with FaultyServer("data") as server:
        gone = f"{server.url}/shard-000.tar"
    with pytest.raises(wids.DownloadError):
        labels([gone, "data/shard-005.tar"], bad_shards="skip")
