"""A shuffled epoch from a stand-in for the Hub, which keeps the anonymous quotas."""

import os
import statistics

import wids
from benchmarks.harness import bounded, detail
from benchmarks.readers import OURS
from benchmarks.remote import SPEED
from tests.hub_server import REPOSITORY, Hub
from tests.servers import FaultyServer

EPOCH = """
import os, random, sys, time
os.environ.update(HF_HUB_OFFLINE="0", HF_HUB_DISABLE_IMPLICIT_TOKEN="1", HF_ENDPOINT=sys.argv[2])
import wids, wids.remote.hub, huggingface_hub.file_download
wids.ShardListDataset
start = time.perf_counter()
ds = wids.ShardListDataset(sys.argv[1] + "/d.json", remote=sys.argv[3], transformations=None)
order = random.Random(0).sample(range(len(ds)), len(ds))
for first in range(0, len(order), 64):
    ds.__getitems__(order[first : first + 64])
print(time.perf_counter() - start)
"""
SHARDS, SAMPLES_PER_SHARD = 3, 5000
ROUNDS = {"auto": 3, "range": 1}


def shuffled_epoch(bench):
    folder = bench.new_folder()
    with wids.ShardWriter(folder / "%d.tar", maxcount=SAMPLES_PER_SHARD, descriptor=None) as writer:
        for number in range(SHARDS * SAMPLES_PER_SHARD):
            writer.write({"__key__": f"{number:05}", "bin": os.urandom(19_000)})
    wids.create_descriptor(folder, folder / "d.json")

    for mode, rounds in ROUNDS.items():
        seconds, requests = {"plain": [], "hf://": [], "https": []}, 0
        for _ in range(rounds):
            for way, times in seconds.items():
                with FaultyServer(folder, **SPEED) as plain, Hub(folder, **SPEED) as hub:
                    url = {"plain": plain.url, "hf://": f"hf://{REPOSITORY}"}.get(way, hub.link())
                    times.append(
                        bench.run(OURS, EPOCH, url, hub.url, mode, cache=bench.new_folder())
                    )
                requests = max(requests, len(hub.log))
        epoch = f'Epoch of 15,000 samples, `remote="{mode}"`'
        for way in ("hf://", "https"):
            ratio = statistics.median(seconds[way]) / statistics.median(seconds["plain"])
            yield bounded(f"{epoch}, from the Hub by {way}", ratio, "x a plain server's time", 1.5)
        yield detail(
            bounded("The same, requests under the Hub's quotas", requests, "requests", 500)
        )
