"""Joins: matching many keys, joined batches beside their halves, and the same work in Lance."""

from benchmarks import join_data
from benchmarks.harness import bounded, compared, detail
from benchmarks.readers import OURS
from benchmarks.remote import SPEED
from tests.servers import FaultyServer

LANCE = "Lance"
HALVES = "halves apart"
_TRIAL = """
import json, sys
from benchmarks import join_trials
print(json.dumps(getattr(join_trials, sys.argv[1])(*sys.argv[2:])))
"""


def _trial(bench, name, *arguments, library=OURS):
    return bench.run(library, _TRIAL, name, *arguments, cache=bench.scratch / "indexes")


def _batch_row(measure, seconds):
    rates = {OURS: 1 / seconds[0], HALVES: 1 / seconds[1]}
    return compared(measure, rates, HALVES, 1 / 1.3)


def large_joins(bench):
    folders = join_data.make(bench.data)
    for size in ("1 million", "10 million"):
        found = _trial(bench, "large_join", folders[size])
        for side, seconds in found["seconds"].items():
            yield bounded(f"{size} keys, joining {side}", seconds, "s", 5)
        for method, private in found["private"].items():
            measure = f"{size} keys, private memory of a worker by {method}"
            yield bounded(measure, private, "bytes a sample", 40)
        yield detail(
            bounded(f"{size} keys, sent to a spawned worker", found["sent"] / 1e3, "kB", 1000)
        )
        for side, seconds in found["batches"].items():
            yield _batch_row(f"{size} keys, batches joined with {side}", seconds)


def batches(bench):
    folder = join_data.make(bench.data)["small"]
    for side, seconds in _trial(bench, "local_batches", folder).items():
        yield _batch_row(f"Small, batches joined with {side}", seconds)
    with FaultyServer(folder, **SPEED) as server:
        for side, seconds in _trial(bench, "range_batches", server.url).items():
            yield _batch_row(f"Small, by range, batches joined with {side}", seconds)


def beside_lance(bench):
    """The last has ten times the samples of "small", but only labels: its keys must not repeat."""
    folders = join_data.make(bench.data)
    for size in ("small", "100 thousand", "1 million", "2.56 million"):
        folder = folders[size]
        theirs = _trial(bench, "in_lance", folder, bench.new_folder(), library=LANCE)
        ours = _trial(bench, "in_wids", folder)
        for step, seconds in theirs.items():
            measure = f"{size.capitalize()}, {step}"
            if step in ours:
                values = {OURS: ours[step], LANCE: seconds}
                yield compared(measure, values, LANCE, None, "s", less_is_better=True)
            else:
                row = {"measure": measure, "ours": 0, "peer": LANCE, "theirs": seconds, "unit": "s"}
                yield row | {"ratio": None, "target": "", "met": True}
