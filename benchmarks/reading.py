"""Reading local shards."""

import os
import random
import statistics
import tarfile
import time

from benchmarks.harness import at_their_best, bounded, compared, detail, race
from benchmarks.readers import OLD, OURS, READERS, RELEASE, entries_of, library_of

RAW = {"transformations": []}
BOTH_RAW = {OURS: RAW, OLD: RAW}
BOTH_DECODED = {OURS: {}, OLD: {}}
TAR_READERS = ["itar", "webshart"]
OWN_FORMATS = ["array-record", "granular", "litdata"]
THREADED_BAGZ = {"bagz, all cores": {"threads": os.cpu_count()}, "bagz, 100": {"threads": 100}}
COUNTING = """
import gc, sys, time
from wids import ShardListDataset
gc.collect()
start = time.perf_counter()
ShardListDataset(sys.argv[1])
print(time.perf_counter() - start)
"""


def _everyone(bench, workload):
    options = {name: {} for name in READERS} | BOTH_RAW | {RELEASE: RAW} | THREADED_BAGZ
    return bench.side_by_side(workload, options)


def _among(sides, *names):
    return {name: ask for name, ask in sides.items() if library_of(name) in (OURS, *names)}


def _touch(sides):
    """Read every sample again, the quick libraries last."""
    for ask in reversed(sides.values()):
        ask("touch")


def _fastest(rates, peers):
    return max(peers, key=lambda peer: rates.get(peer, 0))


def _against_all(measure, rates, targets, shown=(OLD, "bagz")):
    """The manual shows the fastest tar reader and other format, beside the peers in `shown`."""
    shown = {*shown, _fastest(rates, TAR_READERS), _fastest(rates, OWN_FORMATS)}
    for peer in [RELEASE, OLD, *TAR_READERS, "bagz", *OWN_FORMATS]:
        if peer in rates:
            row = compared(measure, rates, peer, targets.get(peer))
            yield row if peer in shown else detail(row)


def small_samples(bench):
    with _everyone(bench, "small") as sides:
        # Loading so many libraries takes minutes, in which a virtual machine drops idle pages.
        _touch(sides)
        single, batches = race(sides, "single", 25_600), race(sides, "batches", 25_600)
        _touch(with_bagz := _among(sides, "bagz"))
        columns, large = (race(with_bagz, way, 102_400) for way in ("columns", "large_columns"))
        labels = race(_among(sides, "granular"), "labels", 25_600)
        first_columns = race(with_bagz, "columns", 25_600, first_touch=True)
        first_batches, first_single = (
            race(_among(sides, RELEASE), trial, 25_600, first_touch=True)
            for trial in ("batches", "single")
        )
        few = race(_among(sides, RELEASE), "small_batches", 10_240)
    yield compared("Small, `batch`, raw", columns, "bagz", 1.3)
    yield compared("Small, `batch` of 1,024, raw", large, "bagz", None)
    yield compared("Small, `batch`, raw, first touch", first_columns, "bagz", None)
    twice = dict.fromkeys(TAR_READERS, 2)
    yield from _against_all("Small, `__getitems__`, raw", batches, twice | {OLD: 9})
    yield detail(compared("Small, `__getitems__` of 8, raw", few, RELEASE, None))
    yield detail(compared("Small, `__getitems__`, raw, first touch", first_batches, RELEASE, None))
    yield from _against_all(
        "Small, `ds[i]`, raw", single, twice | {RELEASE: 0.85}, (RELEASE, OLD, "bagz")
    )
    yield detail(compared("Small, `ds[i]`, raw, first touch", first_single, RELEASE, None))
    yield compared("Small, `column` in batches", labels, "granular", 2)

    with bench.side_by_side("small", BOTH_DECODED | {RELEASE: {}}, check=False) as sides:
        columns = race(_among(sides, RELEASE), "columns", 51_200)
        yield compared("Small, `batch`, decoded, against `default_collate`", columns, RELEASE, 3)
        for way, trial in [("`ds[i]`", "single"), ("`__getitems__`", "batches")]:
            rates = race(sides, trial, 25_600)
            yield detail(compared(f"Small, {way}, decoded", rates, RELEASE, None))
            yield compared(f"Small, {way}, decoded", rates, OLD, None)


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
                    row = compared(measure, race(sides, trial, count, 5), "maps, no hashes", None)
                    yield detail(row) if "check" in chosen else row


def images(bench):
    with _everyone(bench, "images") as sides:
        single, batches = race(sides, "single", 2048), race(sides, "batches", 2048)
    yield from _against_all("Images, `ds[i]`, raw", single, {})
    yield detail(compared("Images, `ds[i]`, raw", single, "bare copy", 1 / 1.3))
    yield from map(detail, _against_all("Images, `__getitems__`, raw", batches, {}))

    arrays = {OURS: {"transformations": "rgb8"}, OLD: {"transformations": "numpy"}}
    with bench.side_by_side("images", arrays, check=False) as sides:
        yield compared("Images, `ds[i]`, decoded to arrays", race(sides, "single", 300), OLD, 1)


def cold(bench):
    for workload, label in [("small", "Small"), ("images", "Images")]:
        entry = entries_of(bench.workload(workload))[0]
        with open(entry["url"], "rb") as file:
            span = file.seek(0, 2) / entry["nsamples"]
        ways = {"batches": "`__getitems__`", "single": "`ds[i]`", "in_order": "`ds[i]` in order"}
        peers = {name: {} for name in [*TAR_READERS, "bagz", "array-record"]} | THREADED_BAGZ
        with bench.side_by_side(workload, BOTH_RAW | {RELEASE: RAW} | peers, check=False) as sides:
            for trial, way in ways.items():
                runs = {name: [] for name in sides}
                for seed in range(5):
                    # A virtual machine is slower to fill pages that nobody has just freed, so no
                    # library may always follow the same other one.
                    for name in random.Random(seed).sample(list(sides), len(sides)):
                        for ask in sides.values():
                            ask("unmap_pages")
                        count = 5120 if trial == "in_order" else 1024
                        runs[name].append(sides[name]("cold", seed, count, trial))
                rates = {name: statistics.median(rate for rate, _ in runs[name]) for name in runs}
                measure, targets = f"{label}, cold, {way}", {RELEASE: 1, OLD: 1}
                rows = _against_all(measure, at_their_best(rates), targets)
                yield from map(detail, rows) if trial == "in_order" else rows
                if trial != "in_order":
                    read = statistics.median(size for _, size in runs[OURS]) / span
                    yield detail(bounded(f"{measure}: bytes read", read, "x the span", 3))


def opening(bench):
    def load(name, workload, cache):
        with bench.process(name, bench.workload(workload), cache) as ask:
            return ask("load", RAW)

    firsts = {}
    for workload, first_target, again_target in [
        *[("small", 8, 100), ("folders", 8, None), ("images", 3, 10), ("unicode", 5, None)],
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
        row = compared(f"{label}, first indexing", times, OLD, first_target, "ms a shard", True)
        yield detail(row) if workload in ("unsorted", "gnu", "tiny") else row
        if again_target:
            times[OURS] = 1e3 * again[0] / shards
            yield compared(f"{label}, opening again", times, OLD, again_target, "ms a shard", True)
        if workload == "small":
            counting = [
                bench.run(OURS, COUNTING, bench.workload(workload), cache=bench.new_folder())
                for _ in range(3)
            ]
            times[OURS] = 1e3 * statistics.median(counting) / shards
            yield detail(compared("Small, counting a folder", times, OLD, 8, "ms a shard", True))
            memory = {OLD: old[1] / 1e6, OURS: again[1] / 1e6}
            yield compared("Small, private memory, all shards open", memory, OLD, 20, "MB", True)
    slowdown = firsts["unsorted"] / firsts["small"]
    yield detail(bounded("Unsorted, first indexing", slowdown, "x sorted", 2))

    entries, runs = entries_of(bench.workload("gzip")), []
    for _ in range(3):
        start = time.perf_counter()
        for entry in entries:
            with tarfile.open(entry["url"]) as tar:
                tar.getmembers()
        runs.append((time.perf_counter() - start, load(OURS, "gzip", bench.new_folder())[0]))
    listing, ours = (
        1e3 * statistics.median(each) / len(entries) for each in zip(*runs, strict=True)
    )
    times = {OURS: ours, "tarfile": listing}
    yield compared("Gzip, unpacking and first indexing", times, "tarfile", 1, "ms a shard", True)


def other_ways(bench):
    """Interfaces and shapes that were not tuned for. None may be slower than wids 0.1.11."""
    with bench.side_by_side("small", BOTH_DECODED, check=False) as sides:
        for trial, label in {
            "iterate": "`for sample in ds`",
            "view": "`select` against `Subset`",
            "keys": "by key against by index",
            "threads": "4 threads",
        }.items():
            yield compared(f"Small, {label}", race(sides, trial, 10_240), OLD, 1)
        yield compared(
            "Small, spawn to first batch", race(sides, "spawn", 0, 3), OLD, 1, "starts/s"
        )
    one_field = {OURS: RAW | {"fields": "cls"}, "granular": {"fields": "cls"}}
    with bench.side_by_side("small", one_field, check=False) as sides:
        yield compared('Small, `fields="cls"`', race(sides, "single", 25_600), "granular", 1)
    for workload, label, count in [
        ("tiny", "One tiny field", 25_600),
        ("wide", "20 fields", 5120),
        ("ragged", "Differing fields", 25_600),
        ("gnu", "GNU format", 25_600),
        ("folders", "Keys in folders", 25_600),
        ("huge", "8 MB members", 64),
    ]:
        with bench.side_by_side(workload, BOTH_RAW) as sides:
            yield compared(f"{label}, `ds[i]`, raw", race(sides, "single", count), OLD, 1)
