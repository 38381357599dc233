"""The cache where clusters put it: on full disks and NFS, among other users, and being deleted."""

import errno
import fcntl
import multiprocessing
import os
import random
import shutil
import signal
import tempfile
import threading
import time
from pathlib import Path

import network_mount
import pytest
from helpers import cached_shards, run_python, text_of, wait_until, write_shards, write_tar
from servers import FaultyServer

from wids import ShardListDataset, create_descriptor, waiting
from wids.cache import indexes
from wids.cache.directory import Cache
from wids.cache.lock import Lock
from wids.rows import budget

fork = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*outside the cache")


@pytest.fixture
def window(tmp_path):
    """A server with 16 shards and no indexes, and their list."""
    write_shards(tmp_path / "window", [10] * 16)
    with FaultyServer(tmp_path / "window") as server:
        yield server, [(f"{server.url}/shard-{number:03}.tar", 10) for number in range(16)]


def read_shuffled(ds):
    order = random.Random(0).sample(range(len(ds)), len(ds))
    for start in range(0, len(ds), 8):
        assert ds.batch(order[start : start + 8])[".cls"].tolist() == order[start : start + 8]


def disk_with(monkeypatch, total, free):
    monkeypatch.delenv("WIDS_CACHE_SIZE")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(total, 0, free))


@pytest.mark.parametrize("io", ["map", "read"])
@pytest.mark.parametrize(
    "trouble, cached", [("90 TB free", 16), ("no flock", 16), ("40 GB free", 0), ("no folder", 0)]
)
def test_each_shard_of_a_window_is_fetched_once(window, cache, monkeypatch, trouble, cached, io):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    server, shards = window
    if trouble.endswith("free"):
        disk_with(monkeypatch, 10**15, 9 * 10**13 if trouble == "90 TB free" else 4 * 10**10)
    monkeypatch.setattr(fcntl, "flock", refuse)
    folder = "/dev/null/cache" if trouble == "no folder" else None
    read_shuffled(ShardListDataset(shards, cache_dir=folder, io=io))
    assert (len(server.downloads()), len(cached_shards(cache))) == (16, cached)


def test_copies_outside_the_cache_are_limited_in_number(window, monkeypatch):
    monkeypatch.setattr(budget, "_MAX_UNCACHED", 4)
    before = len(os.listdir("/dev/fd"))
    ds = ShardListDataset(window[1], cache_size=0, io="read", remote="download")
    assert [ds[index][".cls"] for index in range(160)] == list(range(160))
    assert len(os.listdir("/dev/fd")) - before < 4 + 8  # and the event loop's own


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_second_user_gets_a_cache_too(window):
    server, shards = window

    def as_nobody():
        os.setuid(65534)
        for _ in range(2):
            read_shuffled(ShardListDataset(shards, cache_dir=shared))

    with tempfile.TemporaryDirectory() as shared:
        os.chmod(shared, 0o1777)
        read_shuffled(ShardListDataset(shards[:1], cache_dir=shared))
        os.chmod(Path(shared, "wids-v1"), 0o755)
        second = fork.Process(target=as_nobody)
        second.start()
        second.join()
        assert (second.exitcode, len(server.downloads())) == (0, 1 + 16)


@pytest.mark.parametrize("io", ["map", "read"])
def test_an_idle_worker_lets_go_of_evicted_shards(window, cache, monkeypatch, io):
    monkeypatch.setattr(budget, "_IDLE_SECONDS", 0.2)
    ds, has_read = ShardListDataset(window[1], io=io), fork.Event()
    ds[0]  # the worker inherits this one

    def held():
        files = [os.path.realpath(path) for path in Path(f"/proc/{worker.pid}/fd").iterdir()]
        files += Path(f"/proc/{worker.pid}/maps").read_text().splitlines()
        return sum(str(cache) in file and ".tar" in file for file in files)

    worker = fork.Process(target=lambda: (read_shuffled(ds), has_read.set(), time.sleep(100)))
    worker.start()
    try:
        assert has_read.wait(60) and held() == 16
        Cache(cache, None).clear()
        wait_until(lambda: held() == 0)
    finally:
        worker.kill()


def test_space_that_others_still_hold_is_waited_for_and_not_evicted_twice(
    server, shard_bytes, cache, monkeypatch
):
    sizes, gone = {}, {}

    def disk_usage(_):
        """A deleted shard frees its space a while later, as when a worker still has it open."""
        sizes.update(dict.fromkeys(cache.glob("*/shards/*/*.tar"), shard_bytes))
        for path in sizes:
            if (
                not path.exists()
                and time.monotonic() > gone.setdefault(path, time.monotonic()) + 0.3
            ):
                sizes[path] = 0
        free = 4.5 * shard_bytes - sum(sizes.values())
        return shutil._ntuple_diskusage(10 * shard_bytes, 0, free)

    monkeypatch.delenv("WIDS_CACHE_SIZE")
    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    ds = ShardListDataset(f"{server.url}/d.json", remote="download")
    assert [ds[i][".cls"] for i in (0, 50, 100, 150)] == [0, 50, 100, 150]
    assert (ds.get_stats().evictions, len(cached_shards(cache))) == (1, 3)


def test_a_cache_on_nfs_from_which_another_node_evicts(server, tmp_path):
    (home := tmp_path / "home").mkdir()
    with network_mount.mounted(home, tmp_path / "mount") as mount:
        result = run_python(
            """
            import sys; sys.modules["torch"] = None
            import wids
            from wids.cache.directory import Cache
            ds = wids.ShardListDataset(sys.argv[1], remote="download", cache_dir=sys.argv[2])
            print(ds[0][".cls"], sys.argv[2] in open("/proc/self/maps").read())
            Cache(sys.argv[3], None).clear()
            print(ds.batch([49, 30])[".cls"], ds[20][".cls"])
            """,
            *(f"{server.url}/d.json", mount, home),
        )
    assert (result.stdout, len(server.downloads())) == ("0 False\n[49 30] 20\n", 2)


def test_shards_on_nfs_that_another_node_replaces(tmp_path):
    def write(caption, key):
        os.replace(write_tar(tmp_path / "new", [(key + ".txt", caption)]), tmp_path / "data/x.tar")

    (tmp_path / "data").mkdir()
    write(b"old", "a")
    with network_mount.mounted(tmp_path / "data", tmp_path / "mount") as mount:
        ds = ShardListDataset([(mount / "x.tar", 1)])
        assert ds[0][".txt"] == "old" and str(mount) not in Path("/proc/self/maps").read_text()
        write(b"newer", "b")
        assert (ds[0][".txt"], ds[0]["__key__"], "a" in ds) == ("newer", "b", False)
        ds.close()


@pytest.mark.parametrize("how", ["clear", "delete"])
def test_a_job_goes_on_while_its_cache_is_emptied(window, cache, how):
    def empty():
        while True:
            Cache(cache, None).clear() if how == "clear" else shutil.rmtree(cache, True)
            time.sleep(random.random() * 0.004)

    cleaner = fork.Process(target=empty)
    cleaner.start()
    try:
        ds = ShardListDataset(window[1], lru_size=1)
        order = random.Random(0).choices(range(160), k=150)
        assert [ds[index][".cls"] for index in order] == order
    finally:
        cleaner.kill()


def test_a_stopped_download_is_taken_over(server, cache, monkeypatch, caplog):
    server.faults = ["stall"]
    stopped = fork.Process(target=lambda: ShardListDataset(f"{server.url}/shard-000.tar")[0])
    stopped.start()
    try:
        wait_until(lambda: server.downloads())
        os.kill(stopped.pid, signal.SIGSTOP)
        monkeypatch.setenv("WIDS_TIMEOUT", "1")
        monkeypatch.setattr(waiting, "FIRST_NOTICE_SECONDS", 0.2)
        assert ShardListDataset(f"{server.url}/shard-000.tar")[7][".txt"] == text_of(7, 20_000)
        assert "Waiting for another process to fetch" in caplog.text
        server.stopped.set()  # ends the stall
        os.kill(stopped.pid, signal.SIGCONT)
        stopped.join(60)
        assert (stopped.exitcode, len(cached_shards(cache))) == (0, 1)
    finally:
        server.stopped.clear()
        stopped.kill()


def test_a_holder_that_advances_keeps_its_lock(tmp_path):
    order = []

    def wait():
        with Lock(tmp_path / "lock", "finish", patience=1):
            order.append("waiter")

    with Lock(tmp_path / "lock", "finish", patience=1) as lock:
        (waiter := threading.Thread(target=wait)).start()
        for _ in range(40):
            time.sleep(0.05)
            lock.beat()
        order.append("holder")
    waiter.join()
    assert order == ["holder", "waiter"] and not os.listdir(tmp_path)


def test_indexes_count_towards_the_limit(tmp_path, cache):
    write_shards(tmp_path, [1000])
    spec = create_descriptor(tmp_path, tmp_path / "d.json", cache_dir=tmp_path / "other")
    (entry,) = spec["shardlist"]
    shutil.copy(tmp_path / entry["index"], tmp_path / "plain.idx")
    with FaultyServer(tmp_path) as server:
        for day in range(20):
            for index in (entry["index"], "plain.idx"):
                links = {"url": entry["url"], "index": index}
                signed = {key: f"{server.url}/{name}?day={day}" for key, name in links.items()}
                ds = ShardListDataset([entry | signed], remote="range", cache_size=400_000)
                assert ds[7][".cls"] == 7
    assert 200_000 < sum(path.stat().st_size for path in cache.rglob("*.idx")) <= 400_000
    assert sum(".wids" in request.path for request in server.log) == 1


def test_nodes_with_their_own_files_at_one_path_share_a_cache(tmp_path, monkeypatch):
    for node in "ab":
        write_tar(tmp_path / node / "x.tar", [("k.txt", node.encode())])
    for turn, node in enumerate("abab"):
        (tmp_path / "scratch").symlink_to(tmp_path / node)
        if turn == 2:
            monkeypatch.delattr(indexes, "scan")
        assert ShardListDataset(tmp_path / "scratch/x.tar")[0][".txt"] == node
        (tmp_path / "scratch").unlink()


@pytest.mark.parametrize("stated", ["filesize", "nsamples"])
def test_a_commands_copy_is_fetched_again_once_its_entry_has_changed(tmp_path, stated):
    for count in (3, 30):
        (entry,) = write_shards(tmp_path, [count])
        entry["filesize"] = os.path.getsize(entry["url"])
        ds = ShardListDataset([{"url": f"pipe:cat {entry['url']}", stated: entry[stated]}])
        assert ds[-1][".cls"] == count - 1


def test_a_batch_wider_than_the_cache_and_the_open_files(window, monkeypatch):
    monkeypatch.setattr("wids.sources.positional._MAX_DESCRIPTORS", 2)
    ds = ShardListDataset(window[1], cache_size=150_000, io="read")
    assert ds.batch(range(0, 160, 10))[".cls"].tolist() == list(range(0, 160, 10))
