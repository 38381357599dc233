"""Remote shards, through a local server with 30 ms of latency and 100 MB/s for each connection."""

import json
import os
from statistics import median

import wids
from benchmarks import range_server, workloads
from benchmarks.harness import bounded, compared, detail, race
from benchmarks.readers import OLD, OURS, RELEASE, entries_of
from tests.servers import FaultyServer

SPEED = {"latency": 0.03, "bytes_per_second": 100e6}

FIRST_SAMPLE = """
import gc, sys, time, wids
wids.ShardListDataset
if sys.argv[2:]:
    import wids.rows.downloads, wids.remote.http
gc.collect()
start = time.perf_counter()
wids.ShardListDataset(sys.argv[1])[1234]
print(time.perf_counter() - start)
"""
BATCH = """
import json, random, sys, time, wids
ds = wids.ShardListDataset(sys.argv[1], remote="range", transformations=None)
ds.having("cls")  # fetches the indexes
def rates(read, seed):
    indices = random.Random(seed).sample(range(len(ds)), 256)
    start, start_cpu = time.perf_counter(), time.process_time()
    read(indices)
    return 256 / (time.perf_counter() - start), 256 / (time.process_time() - start_cpu)
if sys.argv[2:]:
    print(rates(lambda indices: [ds[i] for i in indices], 0)[0])
else:
    print(json.dumps([rates(ds.__getitems__, seed) for seed in range(8)]))
"""


def _serve(folder):
    return FaultyServer(folder, **SPEED)


def first_sample(bench):
    folder = bench.new_folder()
    shard = folder / "large.tar"
    workloads.write_shard(shard, workloads.Workload(1, 4500, workloads.image_sample), 0)
    wids.create_descriptor(shard, folder / "d.json")
    seconds = {}
    for name in (OLD, OURS):
        with _serve(folder) as server:
            url = f"{server.url}/d.json"
            runs = [bench.run(name, FIRST_SAMPLE, url, cache=bench.new_folder()) for _ in range(3)]
            seconds[name] = sorted(runs)[1]
    moved = sum(request.sent for request in server.log) / 3 / shard.stat().st_size
    yield compared("First sample of a 500 MB shard", seconds, OLD, 50, "s", True)
    with _serve(folder) as server:
        url = f"{server.url}/d.json"
        runs = [bench.run(OURS, FIRST_SAMPLE, url, "-", cache=bench.new_folder()) for _ in range(3)]
    seconds[OURS] = sorted(runs)[1]
    yield detail(compared("The same, with aiohttp already imported", seconds, OLD, 50, "s", True))
    yield bounded("The same, bytes moved", 100 * moved, "% of the shard", 1)


def batches(bench):
    for workload in ("small", "images"):
        folder = bench.new_folder()
        for entry in entries_of(bench.workload(workload)):
            os.link(entry["url"], folder / os.path.basename(entry["url"]))
        wids.create_descriptor(folder, folder / "d.json")
        timings = {OURS: [], RELEASE: []}
        with range_server.serving(folder, **SPEED) as root:
            url = f"{root}/d.json"
            # They take turns, so that a slow spell of the machine hits both.
            for name in [*timings] * 3:
                timings[name] += bench.run(name, BATCH, url)
            singly = bench.run(OURS, BATCH, url, "one at a time")
        per_second, per_cpu_second = (
            {name: median(rates[clock] for rates in timings[name]) for name in timings}
            for clock in (0, 1)
        )
        measure = f"{workload.capitalize()}, batches by range"
        yield detail(compared(measure, per_second | {"one at a time": singly}, "one at a time", 20))
        yield compared(measure, per_second, RELEASE, 2)
        yield detail(compared(measure, per_cpu_second, RELEASE, 2, "samples/CPU-s"))


def cached(bench):
    local, listing = bench.workload("gnu"), bench.new_folder()
    with _serve(local) as server:
        entries = [
            entry | {"url": f"{server.url}/{os.path.basename(entry['url'])}"}
            for entry in entries_of(local)
        ]
        (listing / "list.json").write_text(json.dumps(entries))
        with bench.process(OURS, listing) as remote, bench.process(OURS, local) as in_place:
            sides = {OURS: remote, "local shards": in_place}
            for ask in sides.values():
                ask("load", {})
                ask("touch")
            rates = race(sides, "single", 51_200, rounds=15)
    yield compared("Cached remote shards, `ds[i]`", rates, "local shards", 0.9)
