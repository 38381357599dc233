"""Planned batches: padding and speed beside Lhotse, packing, planning at scale, and downloads."""

import os
import time
import tracemalloc
from unittest.mock import patch

import numpy as np

import wids
from benchmarks.harness import bounded, compared, detail
from benchmarks.readers import OURS
from benchmarks.sampling import Announced

LHOTSE = "Lhotse 1.33"
LHOTSE_PACKAGES = [
    "lhotse==1.33.0",
    "audioread",
    "cytoolz",
    "intervaltree",
    "sortedcontainers",
    "tabulate",
    "toolz",
]
SHARD_SAMPLES = 1000
MAX_SECONDS = 600
MAX_TOKENS = 4096

# Each program plans an epoch from durations that are in memory, and prints its batches and time.
OUR_EPOCH = f"""
import json, sys, time, numpy, wids
seconds = numpy.load(sys.argv[1])
shards = [(f"{{n}}.tar", {SHARD_SAMPLES}) for n in range(len(seconds) // {SHARD_SAMPLES})]
dataset, make = wids.ShardListDataset(shards), wids.BucketBatchSampler
start = time.perf_counter()
batches = list(make(dataset, sizes=seconds, max_size={MAX_SECONDS}))
print(json.dumps([time.perf_counter() - start, batches]))
"""
LHOTSE_EPOCH = f"""
import json, sys, time, numpy
sys.path.insert(0, sys.argv[2])
from lhotse import CutSet, MonoCut
from lhotse.dataset import DynamicBucketingSampler
seconds = numpy.load(sys.argv[1]).tolist()
cuts = CutSet.from_cuts(MonoCut(str(n), 0, length, 0) for n, length in enumerate(seconds))
start = time.perf_counter()
batches = list(DynamicBucketingSampler(cuts, max_duration={MAX_SECONDS}, shuffle=True))
print(json.dumps([time.perf_counter() - start, [[int(c.id) for c in b] for b in batches]]))
"""


def durations(kind, count):
    """Conversation is mostly short. Read speech is mostly cut to a little under 16 seconds."""
    random = np.random.default_rng(0)
    if kind == "conversation":
        return random.lognormal(1.6, 0.7, count).clip(0.3, 30)
    long, short = random.normal(14.3, 1.4, count), random.uniform(1.5, 13, count)
    return np.where(random.random(count) < 0.7, long, short).clip(1, 25)


def token_counts(count, median=500, sigma=1.0):
    lengths = np.random.default_rng(0).lognormal(np.log(median), sigma, count)
    return lengths.clip(1, MAX_TOKENS).astype(np.int64)


def modes(count):
    labels = np.random.default_rng(0).binomial(32, 0.5, count)
    yield "by label", {"buckets": labels, "batch_size": 32}
    yield "by duration", {"sizes": durations("conversation", count), "max_size": MAX_SECONDS}
    yield "by packing", {"sizes": token_counts(count), "max_size": MAX_TOKENS, "pack": True}


def beside_lhotse(bench, count=200_000):
    folder = bench.peers.with_name("lhotse")
    for kind in ("conversation", "read speech"):
        seconds, path = durations(kind, count), bench.scratch / "seconds.npy"
        np.save(path, seconds)
        padding, rates = {}, {}
        for name, program in {OURS: OUR_EPOCH, LHOTSE: LHOTSE_EPOCH}.items():
            elapsed, batches = bench.run(OURS, program, path, folder)
            if sorted(index for batch in batches for index in batch) != list(range(count)):
                raise RuntimeError(f"{name} did not yield each sample once.")
            room = sum(len(batch) * seconds[batch].max() for batch in batches)
            padding[name], rates[name] = 100 * (1 - seconds.sum() / room), len(batches) / elapsed
        yield detail(bounded(f"Padding, {kind}", padding[OURS], "%", 5))
        yield compared(f"Padding, {kind}", padding, LHOTSE, 2, "%", less_is_better=True)
        yield compared(f"Planning and listing, {kind}", rates, LHOTSE, 10, "batches/s")


def packing(bench, count=200_000):
    for median, sigma in [(500, 1.0), (200, 1.5), (1000, 0.7)]:
        lengths = token_counts(count, median, sigma)
        packs = wids.BucketBatchSampler(
            _dataset(count), sizes=lengths, max_size=MAX_TOKENS, pack=True
        )
        unused = 100 * (1 - lengths.sum() / (len(list(packs)) * MAX_TOKENS))
        yield bounded(f"Room unused in packs, median {median}, sigma {sigma}", unused, "%", 1)


def at_scale(bench, count=10_000_000):
    for _, options in modes(SHARD_SAMPLES):  # This imports torch and pyarrow.
        _first_batch(SHARD_SAMPLES, options, 8)
    for mode, options in modes(count):
        task = f"{count:,} samples {mode}"
        start = time.perf_counter()
        state = _first_batch(count, options, 1024).state_after(1)
        yield bounded(f"Plan {task}", time.perf_counter() - start, "s", 10)
        start = time.perf_counter()
        _first_batch(count, options, 1016, state)
        yield bounded(f"Resume {task}, on fewer nodes", time.perf_counter() - start, "s", 10)


def memory(bench, count=10_000_000):
    for (mode, small), (_, large) in zip(modes(count // 10), modes(count), strict=True):
        peaks = _peak_bytes(count // 10, small), _peak_bytes(count, large)
        task = f"Peak memory, {count:,} samples {mode}"
        yield bounded(task, peaks[1] / count, "bytes a sample", 64)
        yield detail(
            bounded(f"{task}, over that of a tenth as many", peaks[1] / peaks[0], "times", 10)
        )


def downloads(bench, shards=40_000):
    """Count the nodes that need the average shard, as benchmarks/sampling.py does."""
    nodes, per_node = 128, 8
    for mode, options in modes(shards * SHARD_SAMPLES):
        dataset, needed = Announced(np.full(shards, SHARD_SAMPLES)), 0
        with _launched(nodes * per_node, per_node) as variables:
            # The sampler looks up its rank for each pass, so one plan serves all the nodes.
            sampler = wids.BucketBatchSampler(dataset, **options)
            for node in range(nodes):
                variables["RANK"] = str(node * per_node)
                sampler.set_epoch(0)
                list(sampler)
                needed += len(np.unique(np.concatenate(dataset.announced) // SHARD_SAMPLES))
                dataset.announced.clear()
        task = f"Downloads per shard, {shards:,} shards on {nodes} nodes, {mode}"
        yield bounded(task, needed / shards, "downloads", 1.2)


def _launched(ranks, per_node):
    sizes = {"WORLD": ranks, "LOCAL_WORLD": per_node, "GROUP_WORLD": ranks // per_node}
    return patch.dict(os.environ, {f"{name}_SIZE": str(size) for name, size in sizes.items()})


def _dataset(count):
    shards = [(f"{number}.tar", SHARD_SAMPLES) for number in range(count // SHARD_SAMPLES)]
    return wids.ShardListDataset(shards)


def _first_batch(count, options, ranks, state=None):
    place = {"num_replicas": ranks, "rank": ranks - 1, "ranks_per_node": 8}
    sampler = wids.BucketBatchSampler(_dataset(count), **options, **place)
    if state:
        sampler.resume(state)
    next(iter(sampler))
    return sampler


def _peak_bytes(count, options):
    tracemalloc.start()
    _first_batch(count, options, 8)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak
