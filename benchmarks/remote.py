"""Remote shards, through a local server with 30 ms of latency and 100 MB/s for each connection."""

import json
import os

import wids
from benchmarks import workloads
from benchmarks.harness import bounded, compared, race
from benchmarks.readers import OLD, OURS, entries_of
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
def rate(read, seed):
    indices = random.Random(seed).sample(range(len(ds)), 256)
    start = time.perf_counter()
    read(indices)
    return 256 / (time.perf_counter() - start)
together = sorted(rate(ds.__getitems__, seed) for seed in range(5))[2]
print(json.dumps([together, rate(lambda indices: [ds[i] for i in indices], 9)]))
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
    yield compared("The same, with aiohttp already imported", seconds, OLD, 50, "s", True)
    yield bounded("The same, bytes moved", 100 * moved, "% of the shard", 1)


def batches(bench):
    for workload in ("small", "images"):
        folder = bench.new_folder()
        for entry in entries_of(bench.workload(workload)):
            os.link(entry["url"], folder / os.path.basename(entry["url"]))
        wids.create_descriptor(folder, folder / "d.json")
        with _serve(folder) as server:
            rates = bench.run(OURS, BATCH, f"{server.url}/d.json")
        rates = dict(zip([OURS, "one at a time"], rates, strict=True))
        yield compared(f"{workload.capitalize()}, batches by range", rates, "one at a time", 20)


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
