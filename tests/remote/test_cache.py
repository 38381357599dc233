"""The shard cache, shared by processes that may die."""

import multiprocessing
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from helpers import cached_shards, finish_prefetching, text_of, wait_until, write_shards, write_tar
from servers import FaultyServer

from wids import ShardListDataset, create_descriptor, update_descriptor
from wids.cache.directory import Cache, digest
from wids.cache.evict import Space
from wids.cache.lock import Lock

fork = multiprocessing.get_context("fork")


def dataset(server, **options):
    return ShardListDataset(f"{server.url}/d.json", **{"remote": "download", **options})


def held_bytes(cache):
    """What shards take up, seen at one moment: nothing is reserved or renamed without this lock."""
    with Cache(cache, None).space.lock():
        sizes = []
        for path in cached_shards(cache):
            with suppress(FileNotFoundError):
                sizes.append(path.stat().st_size)
        return sum(sizes)


def test_equal_file_names_never_collide(tmp_path):
    for name in "ab":
        write_tar(tmp_path / name / "0.tar", [("k.txt", name.encode())])
    with FaultyServer(tmp_path) as server:
        ds = ShardListDataset(server.url + "/{a,b}/0.tar", cache_dir=tmp_path / "cache")
        assert (ds.column("txt"), ds.cache_dir) == (["a", "b"], str(tmp_path / "cache"))
    assert len(cached_shards(tmp_path / "cache")) == 2


def read_all(url):
    return ShardListDataset(url, remote="download").column("cls")


def test_one_download_however_many_ask(served):
    with FaultyServer(served, latency=0.2) as server, fork.Pool(6) as pool:
        assert pool.map(read_all, [f"{server.url}/d.json"] * 6) == [list(range(200))] * 6
        assert len(server.shard_requests()) == 4


def test_reading_a_finished_shard_takes_no_lock(server, monkeypatch):
    dataset(server)[0]
    monkeypatch.delattr(Lock, "__enter__")
    assert dataset(server)[0][".cls"] == 0


def test_the_least_recently_used_goes_first(server, shard_bytes, cache):
    for index in (0, 50, 0, 100, 0):
        dataset(server, cache_size=f"{2.5 * shard_bytes / 1e6}MB")[index]
        time.sleep(0.02)  # a tick of the file system's clock
    assert (len(server.downloads()), len(cached_shards(cache))) == (3, 2)


def test_the_limit_holds_and_evicted_files_are_let_go(tmp_path, cache):
    write_shards(tmp_path, [5] * 15, size=20_000)
    create_descriptor(tmp_path, tmp_path / "d.json")
    with FaultyServer(tmp_path) as server:
        ds = dataset(server, cache_size=420_000)
        for index in range(75):
            assert ds[index][".cls"] == index and held_bytes(cache) <= 420_000
    assert (len(cached_shards(cache)), ds.get_stats().evictions) == (3, 12)
    if sys.platform == "linux":
        with open("/proc/self/maps") as maps:
            assert sum(str(cache) in line and ".tar" in line for line in maps) <= 3 + 2


def test_by_default_a_tenth_of_the_disk_stays_free(server, shard_bytes, cache, monkeypatch):
    def disk_usage(path):
        used = sum(path.stat().st_size for path in cache.glob("*/shards/*/*.tar"))
        return shutil._ntuple_diskusage(10 * shard_bytes, 0, 3.5 * shard_bytes - used)

    monkeypatch.delenv("WIDS_CACHE_SIZE")
    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    assert [dataset(server)[i][".cls"] for i in (0, 50, 100, 150)] == [0, 50, 100, 150]
    assert len(cached_shards(cache)) == 2


@pytest.mark.filterwarnings("ignore:.*outside the cache")
@pytest.mark.parametrize("cache_size", [0, 1_500_000])
def test_nothing_of_the_users_is_touched(server, served, cache_size):
    folder = served / "wids-v1" / "shards" / ("0" * 32)
    write_tar(folder / "mine.tar", [("a.txt", b"")])
    before = {path: path.read_bytes() for path in served.rglob("*") if path.is_file()}
    assert len(list(dataset(server, cache_dir=served, cache_size=cache_size))) == 200
    Cache(served, None).clear()
    assert {path: path.read_bytes() for path in before} == before


def test_a_slow_reader_survives_a_one_shard_cache(server, shard_bytes):
    slow, fast = (dataset(server, cache_size=1.5 * shard_bytes) for _ in range(2))
    assert (slow[0][".cls"], fast[199][".cls"], slow[1][".cls"]) == (0, 199, 1)
    assert len(server.downloads()) == 2  # it kept its map
    slow.close()
    assert slow[2][".cls"] == 2


def test_a_window_wider_than_the_cache_gets_the_size_that_it_needs(server, shard_bytes):
    ds = dataset(server, cache_size=1.5 * shard_bytes)
    with pytest.warns(UserWarning, match=r"over and over.*cache_size of at least 4\.\d+ MB"):
        assert [ds[i][".cls"] for i in [0, 50, 100, 150] * 3] == [0, 50, 100, 150] * 3


@pytest.mark.filterwarnings("error:.*over and over")
def test_threads_that_wait_for_one_download_are_not_taken_for_a_small_cache(server):
    ds = dataset(server)
    with ThreadPoolExecutor(8) as pool:
        batches = list(pool.map(ds.batch, [[0, 50, 100, 150]] * 8))
    assert [batch[".cls"].tolist() for batch in batches] == [[0, 50, 100, 150]] * 8
    assert len(server.downloads()) == 4


def test_close_ends_a_background_download_that_waits_out_an_outage(served):
    with FaultyServer(served) as server:
        ds = dataset(server)
    ds.prefetch([0])
    wait_until(lambda: ds.get_stats().retries)
    ds.close()
    finish_prefetching()


def test_keep_exempts_downloads_from_eviction(server, shard_bytes, cache):
    dataset(server, keep=True)[0]
    list(dataset(server, cache_size=2.5 * shard_bytes))
    assert (dataset(server)[0][".cls"], len(server.downloads()), len(cached_shards(cache))) == (
        0,
        4,
        2,
    )


def test_localname_is_asked_first(server, served, tmp_path, cache):
    shutil.copy(served / "shard-001.tar", tmp_path)
    ds = dataset(server, localname=lambda url: tmp_path / url.rpartition("/")[2])
    assert [ds[i]["__shard__"] for i in (0, 50)] == [
        f"{server.url}/shard-00{n}.tar" for n in (0, 1)
    ]
    assert (server.downloads(), len(cached_shards(cache))) == (["/shard-000.tar"], 1)


def test_a_copy_that_something_wrote_to_is_fetched_again(server, cache):
    dataset(server)[0]
    with open(cached_shards(cache)[0], "r+b") as file:
        file.seek(5000)
        file.write(b"damage")
    assert dataset(server)[0][".txt"] == text_of(0, 20_000)


def test_a_killed_download_neither_blocks_nor_leaks(server, shard_bytes, cache):
    server.faults = ["stall"]
    victim = fork.Process(target=lambda: dataset(server)[0])
    victim.start()
    wait_until(lambda: held_bytes(cache) == shard_bytes)  # in flight, and counted in full
    victim.kill()
    victim.join()
    ds = dataset(server, cache_size=1.5 * shard_bytes)
    assert (ds[50][".cls"], held_bytes(cache)) == (50, shard_bytes)
    assert (ds[0][".cls"], held_bytes(cache)) == (0, shard_bytes)


def test_a_dead_draft_of_the_same_shard_is_swept(server, shard_bytes, cache):
    name = digest(f"{server.url}/shard-000.tar")
    write_tar(cache / "wids-v1" / "drafts" / f"{name}.{name}", [("a", bytes(shard_bytes))])
    assert dataset(server, cache_size=1.5 * shard_bytes)[0][".cls"] == 0
    assert held_bytes(cache) == shard_bytes


def test_filling_the_cache_does_not_list_it_for_each_shard(server, monkeypatch):
    ds = dataset(server)
    ds[0]
    monkeypatch.delattr(Space, "usages")
    assert ds.column("cls") == list(range(200))


def test_a_remote_descriptor_cannot_lift_the_limit(server, served, shard_bytes, cache):
    update_descriptor(served / "d.json", keep=True)
    ds = dataset(server, cache_size=2.5 * shard_bytes)
    assert ([ds[i][".cls"] for i in (0, 50, 100)], len(cached_shards(cache))) == ([0, 50, 100], 2)
    options = {"base": server.url, "remote": "download", "cache_size": 2.5 * shard_bytes}
    ShardListDataset(served / "d.json", **options).column("cls")
    assert len(cached_shards(cache)) == 4
