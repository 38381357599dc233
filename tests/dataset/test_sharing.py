"""Work that one process does for all: indexes, and the table of keys."""

import json
import multiprocessing
import os
import shutil

import pytest
from helpers import run_python, write_json, write_shards
from servers import FaultyServer

from wids import DownloadError, ShardListDataset, create_descriptor
from wids.cache import download, indexes, unpack
from wids.rows.shard import Shard

fork = multiprocessing.get_context("fork")


@pytest.fixture
def scans(monkeypatch):
    """Counts the scans in this process and its forks."""
    count, scan = fork.Value("i"), indexes.scan

    def counting(*arguments):
        with count.get_lock():
            count.value += 1
        return scan(*arguments)

    for module in (indexes, download, unpack):
        monkeypatch.setattr(module, "scan", counting)
    return count


@pytest.fixture
def descriptor(tmp_path):
    write_shards(tmp_path / "data", [500] * 4)
    create_descriptor(tmp_path / "data", tmp_path / "data/d.json", cache_dir=tmp_path / "other")
    return tmp_path / "data/d.json"


def in_workers(work, count=8):
    gate = fork.Barrier(count)
    workers = [fork.Process(target=lambda: (gate.wait(), work())) for _ in range(count)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * count


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("published, expected", [(True, 0), (False, 4)])
def test_workers_do_not_each_scan_a_shard(descriptor, scans, published, expected, check):
    if not published:
        shutil.rmtree(descriptor.parent / ".wids")
    ds = ShardListDataset(descriptor, check=check)

    def read():
        assert ds.column("cls", range(0, 2000, 100)) == list(range(0, 2000, 100))

    in_workers(read)
    assert scans.value == expected


def test_published_indexes_serve_under_other_inode_numbers(descriptor, scans):
    """As when a bucket is mounted again."""
    for _ in range(2):
        assert ShardListDataset(descriptor)["s001999"][".cls"] == 1999
        for path in descriptor.parent.glob("*.tar"):
            os.replace(shutil.copy(path, path.with_suffix(".new")), path)
    assert scans.value == 0


@pytest.mark.parametrize("name", ["d.json", "*.tar"])
def test_a_download_is_scanned_once(descriptor, scans, name):
    with FaultyServer(descriptor.parent) as server:
        ds = ShardListDataset(f"{server.url}/{name}", remote="download")
        assert (ds.column("cls"), scans.value) == (list(range(2000)), 4)


def test_workers_share_one_table_of_keys(descriptor, monkeypatch):
    listed, all_keys = fork.Value("i"), Shard.all_keys

    def counting(shard):
        with listed.get_lock():
            listed.value += 1
        return all_keys(shard)

    monkeypatch.setattr(Shard, "all_keys", counting)
    ds = ShardListDataset(descriptor)

    def look_up():
        assert ds.index_of("s001234") == 1234

    in_workers(look_up)
    assert listed.value == 4
    result = run_python(
        """
        import sys; sys.modules["torch"] = None
        import wids
        ds = wids.ShardListDataset(sys.argv[1])
        print(ds.index_of("s001234"), ds.get_stats().misses)
        """,
        descriptor,
        env=os.environ | {"PYTHONHASHSEED": "123"},
    )
    assert result.stdout.split() == ["1234", "1"]


def test_key_in_dataset_reads_no_sample(descriptor):
    ds = ShardListDataset(descriptor)
    view = ds.select([7, 3])
    assert ["s000003" in ds, "s000003" in view, "s000004" in view] == [True, True, False]
    assert ["s3" in ds, 3 in ds, "" in ds, "\ud800" in ds] == [False] * 4
    assert ds.get_stats().accesses == 0


def test_renaming_gives_a_table_of_its_own(descriptor):
    assert "s000003" in ShardListDataset(descriptor)
    for rename, key in [(str.upper, "S000003"), (lambda name: "x" + name, "xs000003")]:
        assert ShardListDataset(descriptor, rename=rename).index_of(key) == 3


def test_range_mode_downloads_nothing_for_want_of_an_index_or_a_count(descriptor):
    spec = json.loads(descriptor.read_text())
    for entry in spec["shardlist"]:
        del entry["nsamples"]
    write_json(descriptor.parent / "uncounted.json", spec)
    with FaultyServer(descriptor.parent) as server:
        for remote in ("auto", "range", "download"):
            assert len(ShardListDataset(f"{server.url}/uncounted.json", remote=remote)) == 2000
        shutil.rmtree(descriptor.parent / ".wids")
        ds = ShardListDataset(f"{server.url}/d.json", remote="range", cache_dir=server.folder / "c")
        with pytest.raises(DownloadError, match=r"\.idx.*404"):
            ds["s000003"]
        assert not server.shard_requests()
