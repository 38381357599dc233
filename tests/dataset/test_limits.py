"""Memory maps, page tables, address space and disks: reading stays within its budgets."""

import mmap
import os
import random
import sys
import tarfile
import time
import tracemalloc

import pytest
from helpers import run_python, write_shards, write_tar

from wids import ShardListDataset, arena, mounts
from wids.rows import budget
from wids.sources import mapped, paging

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
NO_TORCH = 'import sys; sys.modules["torch"] = None\n'


def mapped_files(folder):
    with open("/proc/self/maps") as maps:
        return sorted(line.split("/")[-1].strip() for line in maps if f"{folder}/" in line)


def write_sparse(path, samples, hole_bytes):
    """Each sample has a `.cls`, and a `.pad` that takes no disk."""
    with open(path, "wb") as file:
        for number in range(samples):
            label, pad = tarfile.TarInfo(f"{number:04}.cls"), tarfile.TarInfo(f"{number:04}.pad")
            label.size, pad.size = 4, hole_bytes
            file.write(label.tobuf() + (b"%04d" % number).ljust(512, b"\0") + pad.tobuf())
            file.seek(hole_bytes, os.SEEK_CUR)
        file.write(bytes(1024))
    return path


@linux
def test_io_chooses_between_maps_and_reads(tmp_path, monkeypatch):
    entries = write_shards(tmp_path, [3])
    for is_network, io, maps in [(0, "auto", 1), (0, "read", 0), (1, "auto", 0), (1, "map", 1)]:
        monkeypatch.setattr(mounts, "is_network", lambda _, answer=is_network: answer)
        ds = ShardListDataset(entries, io=io)
        assert (ds[2][".cls"], len(mapped_files(tmp_path))) == (2, maps)
        ds.close()
        assert not mapped_files(tmp_path)


@linux
def test_a_map_that_fails_falls_back_to_reads(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(19, "No such device")

    monkeypatch.setattr(arena, "map_over", refuse)
    ds = ShardListDataset(write_shards(tmp_path, [3, 3]), io="map")
    assert (ds.column("cls"), mapped_files(tmp_path)) == (list(range(6)), [])


@linux
def test_maps_move_on_with_the_shards_in_use(tmp_path, monkeypatch):
    monkeypatch.setattr(arena, "SHARDS", arena.Arena(1 << 20, 2))
    monkeypatch.setattr(budget, "_IDLE_SECONDS", 0.5)
    ds = ShardListDataset(write_shards(tmp_path, [2] * 5))
    assert ds.column("cls", range(6)) == list(range(6))
    assert mapped_files(tmp_path) == ["shard-000.tar", "shard-001.tar"]
    time.sleep(1.1)
    assert ds.column("cls", range(6, 10)) == list(range(6, 10))
    assert mapped_files(tmp_path) == ["shard-003.tar", "shard-004.tar"]


def test_an_arena_reuses_only_what_nothing_refers_to(tmp_path):
    space, rng, held = arena.Arena(64 * mmap.PAGESIZE, 100), random.Random(0), []
    for number in range(400):
        data = bytes([number % 251]) * rng.randint(1, 9 * mmap.PAGESIZE)
        (tmp_path / str(number)).write_bytes(data)
        with open(tmp_path / str(number), "rb") as file:
            if mapping := space.map(file, len(data)):
                held.append((mapping.view[1:], data[1:]))
        if rng.random() < 0.5 and held:
            del held[rng.randrange(len(held))]
        assert all(view == data for view, data in held)
    held.clear()
    mapping = None
    (tmp_path / "all").write_bytes(bytes(64 * mmap.PAGESIZE))
    with open(tmp_path / "all", "rb") as file:
        assert space.map(file, 64 * mmap.PAGESIZE)


@linux
def test_page_tables_stay_small_over_four_terabytes(tmp_path):
    result = run_python(
        NO_TORCH
        + """if True:
        import numpy, wids
        ds = wids.ShardListDataset([(sys.argv[1], 500)] * 4000, fields="cls")
        # Each of these samples would take a page table of its own: 400 MB in all.
        order = numpy.random.default_rng(0).permutation(len(ds))[:100_000]
        assert (ds.column("cls", order) == order % 500).all()
        assert ds.column("cls", range(40_000)) == list(range(500)) * 80
        print(open("/proc/self/status").read().split("VmPTE:")[1].split()[0])
        """,
        write_sparse(tmp_path / "x.tar", 500, 2 << 20),
    )
    assert int(result.stdout) < 256 << 10


@linux
@pytest.mark.parametrize("spare", [8 << 30, 400 << 20])
def test_under_a_limit_on_address_space(tmp_path, spare):
    run_python(
        NO_TORCH
        + """if True:
        import resource, wids
        ds = wids.ShardListDataset([(sys.argv[1], 2)] * 40, fields="cls")
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + int(sys.argv[2]),) * 2)
        assert [ds[i][".cls"] for i in range(80)] == [0, 1] * 40
        assert ds.batch(list(range(80)) * 4)[".cls"].tolist() == [0, 1] * 160
        """,
        write_sparse(tmp_path / "x.tar", 2, 250 << 20),
        spare,
    )


@linux
def test_one_batch_over_more_shards_than_the_system_has_maps_for(tmp_path):
    run_python(
        NO_TORCH
        + """if True:
        import wids
        train = wids.ShardListDataset([(sys.argv[1], 2)] * 34_000)
        assert train.batch(range(1, 68_000, 2))[".cls"].tolist() == [1] * 34_000
        val = wids.ShardListDataset([(sys.argv[1], 2)])
        assert [val[i % 2][".cls"] for i in range(1000)] == [0, 1] * 500
        assert val.get_stats().misses == 1
        """,
        write_shards(tmp_path, [2])[0]["url"],
    )


def test_printing_every_modules_globals(tmp_path):
    run_python(
        NO_TORCH
        + """if True:
        import os, wids
        ds = wids.ShardListDataset(sys.argv[1])
        ds.batch(range(200))
        os.truncate(sys.argv[1], 0)
        for name, module in list(sys.modules.items()):
            for value in vars(module).values() if name.startswith("wids") else ():
                repr(value), repr(getattr(value, "__dict__", None))
        """,
        write_shards(tmp_path, [200])[0]["url"],
    )


@pytest.mark.skipif(sys.platform == "win32", reason="no passwd")
def test_a_user_with_no_home(tmp_path):
    unset = ("HOME", "WIDS_CACHE", "XDG_CACHE_HOME")
    result = run_python(
        NO_TORCH
        + """if True:
        import pwd, wids
        pwd.getpwuid = lambda uid: {}[uid]
        ds = wids.ShardListDataset(sys.argv[1])
        print(ds[2][".cls"], ds.cache_dir)
        """,
        write_shards(tmp_path, [3])[0]["url"],
        env={k: v for k, v in os.environ.items() if k not in unset} | {"TMPDIR": str(tmp_path)},
    )
    assert result.stdout.split() == ["2", str(tmp_path / f"wids-{os.getuid()}")]


def test_iteration_holds_a_bounded_number_of_bytes(tmp_path):
    (small,) = write_shards(tmp_path, [400])
    ds = ShardListDataset([small, write_sparse(tmp_path / "x.tar", 100, 4 << 20)])
    ds.batch(range(400))  # imports
    tracemalloc.start()
    assert [sample[".cls"] for sample in ds] == [*range(400), *range(100)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 << 20


@linux
@pytest.mark.parametrize("io", ["map", "read"])
def test_a_cold_batch_is_prefetched_and_a_warm_one_is_not(tmp_path, monkeypatch, io):
    (entry,) = write_shards(tmp_path, [2000], size=700)
    ds, advice = ShardListDataset([entry], io=io), []
    will_need, fadvise = mapped._will_need, os.posix_fadvise
    monkeypatch.setattr(mapped, "_will_need", lambda *a: advice.append(a) or will_need(*a))
    monkeypatch.setattr(os, "posix_fadvise", lambda *a: advice.append(a) or fadvise(*a))
    monkeypatch.setattr(paging, "disk", type(paging.disk)())
    monkeypatch.setattr(paging, "_LOOK_SECONDS", -1)

    def prefetches(activity, indices):
        advice.clear()
        monkeypatch.setattr(paging, "_disk_activity", lambda: activity)
        assert ds.batch(indices)[".cls"].tolist() == list(indices)
        return len(advice)

    assert prefetches(1, range(0, 2000, 20)) >= 32, "a process begins with a trial"
    assert prefetches(1, range(0, 2000, 20)) == 0
    assert prefetches(2, range(0, 2000, 20)) == 100
    counts = [prefetches(2, range(0, 2000, 8)) for _ in range(3)]
    assert counts[0] == 250 and counts[1] >= 162 and counts[2] == 0
    assert prefetches(3, range(0, 2000, 20)) == 100
    if io == "map":
        advice.clear()
        assert [ds[index][".cls"] for index in (900, 5, 70)] == [900, 5, 70]
        assert len(advice) == 3


@linux
def test_page_faults_read_ahead_only_where_that_will_be_used(tmp_path):
    def is_random(path):
        with open("/proc/self/smaps") as maps:
            return " rr" in maps.read().split(str(path))[1].split("VmFlags:")[1].split("\n")[0]

    (entry,) = write_shards(tmp_path, [50])
    large = write_tar(tmp_path / "large.tar", [("a.bin", bytes(100_000))])
    ds = ShardListDataset([entry, large])
    ds.batch([7, 50])
    assert is_random(entry["url"]) and not is_random(large)
    for index in range(10):
        ds[index]
        time.sleep(0.002)
    assert not is_random(entry["url"])
