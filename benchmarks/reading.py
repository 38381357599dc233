"""Reading local shards."""

import statistics

from benchmarks.harness import bounded, compared, race
from benchmarks.readers import OLD, OURS, READERS, entries_of

RAW = {"transformations": []}
BOTH_RAW = {OURS: RAW, OLD: RAW}
BOTH_DECODED = {OURS: {}, OLD: {}}
TAR_READERS = ["itar", "webshart"]
OWN_FORMATS = ["array-record", "granular", "litdata"]
COUNTING = """
import gc, sys, time
from wids import ShardListDataset
gc.collect()
start = time.perf_counter()
ShardListDataset(sys.argv[1])
print(time.perf_counter() - start)
"""


def _everyone(bench, workload):
    return bench.side_by_side(workload, {name: {} for name in READERS} | BOTH_RAW)


def small_samples(bench):
    with _everyone(bench, "small") as sides:
        single, batches = race(sides, "single", 25_600), race(sides, "batches", 25_600)
        labels = race({name: sides[name] for name in (OURS, "bagz")}, "labels", 102_400)
    for peer, target in {OLD: 6, **dict.fromkeys(TAR_READERS, 2)}.items():
        yield compared("Small, `ds[i]`, raw", single, peer, target)
    for peer in ["bagz", *OWN_FORMATS]:
        yield compared("Small, `ds[i]`, raw", single, peer, None)
    for peer, target in {OLD: 9, **dict.fromkeys(TAR_READERS + OWN_FORMATS, 2), "bagz": 1}.items():
        yield compared("Small, batches, raw", batches, peer, target)
    yield compared("Small, `column` in batches", labels, "bagz", 3)

    with bench.side_by_side("small", BOTH_DECODED, check=False) as sides:
        yield compared("Small, `ds[i]`, decoded", race(sides, "single", 25_600), OLD, 9)
        yield compared("Small, batches, decoded", race(sides, "batches", 25_600), OLD, 13)
        yield compared("Small, `DataLoader`, decoded", race(sides, "loader", 256_000, 3), OLD, 3)


def images(bench):
    with _everyone(bench, "images") as sides:
        single, batches = race(sides, "single", 5120), race(sides, "batches", 5120)
        labels = race({name: sides[name] for name in BOTH_RAW}, "all_labels", 0)
    yield compared("Images, `ds[i]`, raw", single, OLD, 2.3)
    yield compared("Images, `ds[i]`, raw", single, "bare copy", 1 / 1.3)
    for peer in [*TAR_READERS, "bagz", *OWN_FORMATS]:
        yield compared("Images, `ds[i]`, raw", single, peer, None)
    yield compared("Images, batches, raw", batches, OLD, 2)
    yield compared("Images, batches, raw", batches, "bagz", None)
    yield compared("Images, `column` of all labels", labels, OLD, 10)

    with bench.side_by_side("images", BOTH_DECODED, check=False) as sides:
        yield compared("Images, `ds[i]`, default decoding", race(sides, "single", 5120), OLD, 1)
    arrays = {OURS: {"transformations": "rgb8"}, OLD: {"transformations": "numpy"}}
    with bench.side_by_side("images", arrays, check=False) as sides:
        yield compared('Images, `rgb8` against "numpy"', race(sides, "single", 300), OLD, 1.3)


def cold(bench):
    for workload, label, targets in [
        ("small", "Small", (8, 1, 1)),
        ("images", "Images", (3, 1, 1)),
    ]:
        entry = entries_of(bench.workload(workload))[0]
        with open(entry["url"], "rb") as file:
            span = file.seek(0, 2) / entry["nsamples"]
        ways = {"batches": "batches", "single": "`ds[i]`", "in_order": "`ds[i]` in order"}
        with bench.side_by_side(workload, BOTH_RAW, check=False) as sides:
            for (trial, way), target in zip(ways.items(), targets, strict=True):
                runs = {name: [] for name in sides}
                for seed in range(5):
                    for name in sides:
                        for ask in sides.values():
                            ask("unmap_pages")
                        count = 10_240 if trial == "in_order" else 2048
                        runs[name].append(sides[name]("cold", seed, count, trial))
                rates = {name: statistics.median(rate for rate, _ in runs[name]) for name in runs}
                yield compared(f"{label}, cold, {way}", rates, OLD, target)
                if trial != "in_order":
                    read = statistics.median(size for _, size in runs[OURS]) / span
                    yield bounded(f"{label}, cold, {way}: bytes read", read, "x the span", 3)


def opening(bench):
    def load(name, workload, cache):
        with bench.process(name, bench.workload(workload), cache) as ask:
            return ask("load", RAW)

    firsts = {}
    for workload, first_target, again_target in [
        *[("small", 10, 100), ("images", 3, 10), ("unicode", 5, None)],
        *[("unsorted", 1, None), ("gnu", 1, None), ("tiny", 1, None), ("huge", 1, None)],
    ]:
        shards = len(entries_of(bench.workload(workload)))
        runs = []
        for _ in range(4):  # the first warms the page cache
            cache = bench.new_folder()
            runs.append([load(name, workload, cache) for name in (OLD, OURS, OURS)])
        old, first, again = (
            [statistics.median(run[side][figure] for run in runs[1:]) for figure in (0, 1)]
            for side in range(3)
        )
        label = workload.capitalize()
        times = {OLD: 1e3 * old[0] / shards, OURS: 1e3 * first[0] / shards}
        firsts[workload] = times[OURS]
        yield compared(f"{label}, first indexing", times, OLD, first_target, "ms a shard", True)
        if again_target:
            times[OURS] = 1e3 * again[0] / shards
            yield compared(f"{label}, opening again", times, OLD, again_target, "ms a shard", True)
        if workload == "small":
            counting = [
                bench.run(OURS, COUNTING, bench.workload(workload), cache=bench.new_folder())
                for _ in range(3)
            ]
            times[OURS] = 1e3 * statistics.median(counting) / shards
            yield compared("Small, first indexing of a folder", times, OLD, 10, "ms a shard", True)
            memory = {OLD: old[1] / 1e6, OURS: again[1] / 1e6}
            yield compared("Small, private memory, all shards open", memory, OLD, 20, "MB", True)
    yield bounded("Unsorted, first indexing", firsts["unsorted"] / firsts["small"], "x sorted", 2)


def other_ways(bench):
    """Interfaces and shapes that were not tuned for. None may be slower than wids 0.1.11."""
    with bench.side_by_side("small", BOTH_DECODED, check=False) as sides:
        for trial, label in {
            "iterate": "`for sample in ds`",
            "view": "`select` against `Subset`",
            "keys": "by key against by index",
            "threads": "4 threads",
        }.items():
            yield compared(f"Small, {label}", race(sides, trial, 25_600), OLD, 1)
        yield compared(
            "Small, spawn to first batch", race(sides, "spawn", 0, 3), OLD, 1, "starts/s"
        )
    with bench.side_by_side("small", {OURS: {"fields": "cls"}, OLD: {}}, check=False) as sides:
        yield compared('Small, `fields="cls"`', race(sides, "single", 25_600), OLD, 1)
    for workload, label, count in [
        ("tiny", "One tiny field", 25_600),
        ("wide", "20 fields", 5120),
        ("ragged", "Differing fields", 25_600),
        ("gnu", "GNU format", 25_600),
        ("huge", "8 MB members", 64),
    ]:
        with bench.side_by_side(workload, BOTH_RAW) as sides:
            yield compared(f"{label}, `ds[i]`, raw", race(sides, "single", count), OLD, 1)
    with (
        bench.side_by_side("gzip", {OURS: RAW}) as ours,
        bench.side_by_side("gnu", {OLD: RAW}) as old,
    ):
        yield compared("Gzip shards against plain ones", race(ours | old, "single", 25_600), OLD, 1)
