"""Large inputs, each at one size and at ten times it."""

import json
import os
import tarfile

from benchmarks import workloads
from benchmarks.harness import bounded, compared
from benchmarks.readers import OURS

PRELUDE = """
import gc, json, os, random, resource, sys, time
from benchmarks.trials import private_bytes
from wids import ShardListDataset
def timed(work):
    gc.collect()
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result
def peak_bytes():
    return private_bytes("VmHWM:")
"""
MANY_SHARDS = """
resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[2]),) * 2)
ds = ShardListDataset(sys.argv[1], transformations=None)
order = random.sample(range(len(ds)), len(ds))[:200_000]
def read():
    for index in order:
        ds[index]
print(len(order) / min(timed(read)[0] for _ in range(4)))
"""
DESCRIPTOR = """
parsing = min(timed(lambda: json.loads(open(sys.argv[1], "rb").read()))[0] for _ in range(3))
building = min(timed(lambda: ShardListDataset(sys.argv[1]))[0] for _ in range(3))
ds = ShardListDataset(sys.argv[1], lru_size=16)
if not os.fork():
    before = private_bytes("Private_Dirty:", "smaps_rollup")
    for index in random.sample(range(len(ds)), 10_000):
        ds[index]
    grown = private_bytes("Private_Dirty:", "smaps_rollup") - before
    print(json.dumps([building / parsing, grown / 1e6]), flush=True)
    os._exit(0)
os.wait()
"""
ONE_SHARD = """
before = peak_bytes()
seconds, _ = timed(lambda: ShardListDataset(sys.argv[1], transformations=None)[-1])
print(json.dumps([seconds, (peak_bytes() - before) / 1e6]))
"""
TERABYTES = """
ds = ShardListDataset([(sys.argv[1], 500)] * 4000, transformations=None, fields="cls")
order, peak = random.sample(range(len(ds)), len(ds)), 0
for start in range(0, len(ds), 2000):
    ds.batch(order[start : start + 2000])
    peak = max(peak, private_bytes("VmPTE:"))
print(peak / 1e6)
"""
KEYS = """
ds = ShardListDataset(sys.argv[1])
before = private_bytes()
building, _ = timed(lambda: ds.index_of("0-0"))
keys = [f"{random.randrange(len(ds.lengths))}-{random.randrange(100_000)}" for _ in range(20_000)]
looking, _ = timed(lambda: [ds.index_of(key) for key in keys])
print(json.dumps([building, 1e6 * looking / len(keys), (private_bytes() - before) / len(ds)]))
"""


def many_shards(bench):
    folder = bench.new_folder()
    workload = workloads.Workload(1, 20, workloads.small_sample)
    workloads.write_shard(folder / "model", workload, 0)
    for count in (1000, 10_000):
        for number in range(count):
            (folder / f"{number}.tar").write_bytes((folder / "model").read_bytes())
        path = _descriptor(folder, [{"url": f"{n}.tar", "nsamples": 20} for n in range(count)])
        rates = {
            name: bench.run(OURS, PRELUDE + MANY_SHARDS, path, limit)
            for name, limit in {OURS: 256, "no limit": os.sysconf("SC_OPEN_MAX")}.items()
        }
        yield compared(f"{count:,} shards under `ulimit -n 256`", rates, "no limit", 0.25)


def large_descriptor(bench):
    folder = bench.new_folder()
    workloads.write_shard(folder / "shard.tar", workloads.Workload(1, 5, workloads.small_sample), 0)
    size = (folder / "shard.tar").stat().st_size
    for count in (100_000, 1_000_000):
        entries = [
            {"url": "shard.tar", "md5sum": f"{n:032x}", "nsamples": 5, "filesize": size}
            for n in range(count)
        ]
        ratio, grown = bench.run(OURS, PRELUDE + DESCRIPTOR, _descriptor(folder, entries))
        yield bounded(f"Descriptor of {count:,} shards, construction", ratio, "x `json.loads`", 3)
        yield bounded("The same, growth of a worker over 10,000 reads", grown, "MB", 20)


def large_shards(bench):
    path = bench.new_folder() / "large.tar"
    for what, small, write in [
        ("members", 200_000, _write_members),
        ("bytes", 2 * 10**8, _write_sample),
    ]:
        figures = []
        for size in (small, 10 * small):
            write(path, size)
            runs = [
                bench.run(OURS, PRELUDE + ONE_SHARD, path, cache=bench.new_folder())
                for _ in range(3)
            ]
            figures.append(min(runs))
        (short, low), (long, high) = figures
        subject = f"One {'shard' if what == 'members' else 'sample'} of {size:,} {what}"
        yield bounded(
            f"{subject}, first read ({long:.2f} s)",
            long / short,
            "x that at a tenth of the size",
            13,
        )
        yield bounded(
            f"{subject}, peak resident ({high:,.0f} MB)",
            high / low,
            "x that at a tenth of the size",
            13,
        )
    path.unlink()


def page_tables(bench):
    """One sparse shard of 1 GB, listed 4,000 times. Each sample needs a page table of its own."""
    path = bench.new_folder() / "sparse.tar"
    with open(path, "wb") as file:
        for number in range(500):
            for field, size in [("cls", 512), ("pad", 2 << 20)]:
                info = tarfile.TarInfo(f"{number:03}.{field}")
                info.size = size
                file.write(info.tobuf())
                file.seek(size, os.SEEK_CUR)
        file.write(bytes(1024))
    peak = bench.run(OURS, PRELUDE + TERABYTES, path)
    yield bounded("A shuffled epoch over 4 TB, peak page tables", peak, "MB", 256)


def many_keys(bench):
    folder = bench.new_folder()
    for shards in (10, 100):
        for number in range(shards):
            if not (folder / f"{number}.tar").exists():
                _write_members(folder / f"{number}.tar", 100_000, f"{number}-")
        building, looking, held = bench.run(OURS, PRELUDE + KEYS, folder)
        subject = f"{shards * 100_000:,} keys"
        yield bounded(f"{subject}, a look-up (after {building:.1f} s once)", looking, "us", 20)
        yield bounded(f"{subject}, private memory", held, "bytes a key", 32)
    for path in folder.iterdir():
        path.unlink()


def _descriptor(folder, entries):
    (folder / "d.json").write_text(json.dumps({"wids_version": 1, "shardlist": entries}))
    return folder / "d.json"


def _write_members(path, count, prefix=""):
    """Empty members. tarfile would take minutes, so one header is patched for each name."""
    model = tarfile.TarInfo("").tobuf(tarfile.USTAR_FORMAT)
    checksum = int(model[148:154], 8)
    with open(path, "wb") as file:
        for number in range(count):
            name = f"{prefix}{number}.bin".encode()
            file.write(
                name + model[len(name) : 148] + b"%06o" % (checksum + sum(name)) + model[154:]
            )
        file.write(bytes(1024))


def _write_sample(path, size):
    info = tarfile.TarInfo("a.bin")
    info.size = size
    with tarfile.open(path, "w", copybufsize=1 << 24) as tar, open("/dev/zero", "rb") as zeros:
        tar.addfile(info, zeros)
