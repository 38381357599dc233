"""Reading local shards."""

import statistics

from benchmarks.harness import bounded, compared, race
from benchmarks.readers import OLD, OURS, READERS, RELEASE, entries_of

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
    return bench.side_by_side(workload, {name: {} for name in READERS} | BOTH_RAW | {RELEASE: RAW})


def _among(sides, *names):
    return {name: sides[name] for name in (OURS, *names)}


def small_samples(bench):
    with _everyone(bench, "small") as sides:
        single, batches = race(sides, "single", 25_600), race(sides, "batches", 25_600)
        with_bagz = _among(sides, "bagz")
        labels, columns = race(with_bagz, "labels", 102_400), race(with_bagz, "columns", 102_400)
        large = race(with_bagz, "large_columns", 102_400)
        first_columns = race(with_bagz, "columns", 25_600, first_touch=True)
        first_batches, first_single = (
            race(_among(sides, RELEASE, OLD), trial, 25_600, first_touch=True)
            for trial in ("batches", "single")
        )
    yield compared("Small, `batch`, raw", columns, "bagz", 1.3)
    yield compared("Small, `batch` of 1,024, raw", large, "bagz", None)
    yield compared("Small, `batch`, raw, first touch", first_columns, "bagz", None)
    yield compared("Small, `ds[i]`, raw", single, RELEASE, 0.85)
    yield compared("Small, `ds[i]`, raw, first touch", first_single, RELEASE, None)
    for peer in [OLD, *TAR_READERS, "bagz", *OWN_FORMATS]:
        yield compared("Small, `ds[i]`, raw", single, peer, 2 if peer in TAR_READERS else None)
    targets = {RELEASE: None, OLD: 9, **dict.fromkeys(TAR_READERS + OWN_FORMATS, 2), "bagz": None}
    for peer, target in targets.items():
        yield compared("Small, `__getitems__`, raw", batches, peer, target)
    for peer in (RELEASE, OLD):
        yield compared("Small, `__getitems__`, raw, first touch", first_batches, peer, None)
    yield compared("Small, `column` in batches", labels, "bagz", 3)

    with bench.side_by_side("small", BOTH_DECODED | {RELEASE: {}}, check=False) as sides:
        columns = race(_among(sides, RELEASE), "columns", 51_200)
        yield compared("Small, `batch`, decoded, against `default_collate`", columns, RELEASE, 3)
        for way, rates in {
            "`ds[i]`": race(sides, "single", 25_600),
            "`__getitems__`": race(sides, "batches", 25_600),
            "`DataLoader`": race(sides, "loader", 256_000, 3),
        }.items():
            for peer in (RELEASE, OLD):
                yield compared(f"Small, {way}, decoded", rates, peer, None)


def options(bench):
    """What hashes and positional reads cost, beside maps of shards that have no hashes."""
    for workload, count in [("small", 25_600), ("images", 5120)]:
        folder = bench.workload(workload)
        for label, chosen in {
            "with hashes": {"descriptor": True},
            "with hashes and `check=False`": {"descriptor": True, "check": False},
            '`io="read"`': {"io": "read"},
        }.items():
            with bench.process(OURS, folder) as changed, bench.process(OURS, folder) as plain:
                sides = {OURS: changed, "maps, no hashes": plain}
                changed("load", RAW | chosen), plain("load", RAW)
                changed("touch"), plain("touch")
                for trial, way in [("columns", "`batch`"), ("single", "`ds[i]`")]:
                    measure = f"{workload.capitalize()}, {way}, {label}"
                    yield compared(measure, race(sides, trial, count, 5), "maps, no hashes", None)


def images(bench):
    with _everyone(bench, "images") as sides:
        single, batches = race(sides, "single", 5120), race(sides, "batches", 5120)
        labels = race({name: sides[name] for name in BOTH_RAW}, "all_labels", 0)
    yield compared("Images, `ds[i]`, raw", single, OLD, 2.3)
    yield compared("Images, `ds[i]`, raw", single, "bare copy", 1 / 1.3)
    for peer in [RELEASE, *TAR_READERS, "bagz", *OWN_FORMATS]:
        yield compared("Images, `ds[i]`, raw", single, peer, None)
    yield compared("Images, `__getitems__`, raw", batches, OLD, 2)
    for peer in (RELEASE, "bagz"):
        yield compared("Images, `__getitems__`, raw", batches, peer, None)
    yield compared("Images, `column` of all labels", labels, OLD, 10)

    arrays = {OURS: {"transformations": "rgb8"}, OLD: {"transformations": "numpy"}}
    with bench.side_by_side("images", arrays, check=False) as sides:
        yield compared('Images, `rgb8` against "numpy"', race(sides, "single", 300), OLD, 1.3)


def cold(bench):
    for workload, label in [("small", "Small"), ("images", "Images")]:
        entry = entries_of(bench.workload(workload))[0]
        with open(entry["url"], "rb") as file:
            span = file.seek(0, 2) / entry["nsamples"]
        ways = {"batches": "`__getitems__`", "single": "`ds[i]`", "in_order": "`ds[i]` in order"}
        with bench.side_by_side(workload, BOTH_RAW | {RELEASE: RAW}, check=False) as sides:
            for trial, way in ways.items():
                runs = {name: [] for name in sides}
                for seed in range(5):
                    for name in sides:
                        for ask in sides.values():
                            ask("unmap_pages")
                        count = 10_240 if trial == "in_order" else 2048
                        runs[name].append(sides[name]("cold", seed, count, trial))
                rates = {name: statistics.median(rate for rate, _ in runs[name]) for name in runs}
                for peer in (RELEASE, OLD):
                    yield compared(f"{label}, cold, {way}", rates, peer, 1)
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
