"""`ds.table` beside the ways that 1.0.0 offers, and beside Parquet."""

import json
import statistics

from benchmarks.harness import compared
from benchmarks.readers import OURS, RELEASE, entries_of

PARQUET = "Parquet"
ROUNDS = {1: 9, 10: 3}
"""By how many times the usual size the data has."""

_START = """
import io, json, sys, time
import pyarrow as pa, pyarrow.compute as pc, pyarrow.parquet as pq
from PIL import Image
sys.modules["torch"] = None  # it takes seconds to import, and no side uses it
import wids

def opened():
    return wids.ShardListDataset(sys.argv[1], transformations=None)

def timed(work):
    began = time.perf_counter()
    total = work()
    return time.perf_counter() - began, round(total, 3)

def by_table(ds):
    return pc.sum(ds.table(sys.argv[2])[0]).as_py() or 0

Image.preinit()
pc.sum(pa.array([1.0]))  # pyarrow imports pandas, if that is installed, for its first array
"""
_INDEX = _START + "print(len(opened().having('cls')))"
_TABLE = (
    _START
    + """
ds = opened()
by_table(ds.select([]))  # it imports what a table needs, and opens no shard
print(json.dumps(timed(lambda: by_table(ds))))
"""
)
_RELEASE = {
    "json:score": "sum(each['score'] for each in ds.column('json'))",
    "jpg@width": "sum(Image.open(ds[i]['.jpg']).width for i in range(len(ds)))",
}
_LATER = (
    _START
    + """
pq.write_table(opened().table(sys.argv[2]), "column.parquet")
rounds = []
for _ in range(15):
    ds = opened()
    ours, total = timed(lambda: by_table(ds))
    theirs, same = timed(lambda: pc.sum(pq.read_table("column.parquet")[0]).as_py())
    assert total == same
    rounds.append((ours, theirs))
print(json.dumps(rounds))
"""
)


def _listed(bench, workload, times):
    """A descriptor that has each of a workload's shards under this many names, and its count."""
    folder, entries = bench.new_folder(), []
    for number, entry in enumerate(entries_of(bench.workload(workload)) * times):
        (link := folder / f"{number:04}.tar").symlink_to(entry["url"])
        entries.append(entry | {"url": str(link)})
    (folder / "list.json").write_text(json.dumps(entries))
    return folder / "list.json", sum(entry["nsamples"] for entry in entries)


def _first_calls(bench, listed, count, column, rounds):
    """Each side's median rate, on shards that it has indexed already."""
    release = f"ds = opened(); print(json.dumps(timed(lambda: {_RELEASE[column]})))"
    programs, seconds = {OURS: _TABLE, RELEASE: _START + release}, {OURS: [], RELEASE: []}
    for name in programs:
        bench.run(name, _INDEX, listed)
    for _ in range(rounds):
        for kept in bench.scratch.glob("cache of */*/indexes/*/v1-column-*"):
            kept.unlink()
        results = {name: bench.run(name, code, listed, column) for name, code in programs.items()}
        if len({total for _, total in results.values()}) != 1:
            raise RuntimeError(f"The libraries disagree about {column}: {results}")
        for name, (took, _) in results.items():
            seconds[name].append(took)
    return {name: count / statistics.median(took) for name, took in seconds.items()}


def json_value(bench):
    for times, rounds in ROUNDS.items():
        listed, count = _listed(bench, "small", times)
        rates = _first_calls(bench, listed, count, "json:score", rounds)
        yield compared(
            f'First `json:score` of {count:,}, against `column("json")`', rates, RELEASE, 3
        )
        later = zip(*bench.run(OURS, _LATER, listed, "json:score"), strict=True)
        took = dict(
            zip((OURS, PARQUET), (1000 * statistics.median(each) for each in later), strict=True)
        )
        yield compared(f"Later `json:score` of {count:,}", took, PARQUET, 0.5, "ms", True)


def image_size(bench):
    for times, rounds in ROUNDS.items():
        listed, count = _listed(bench, "images", times)
        rates = _first_calls(bench, listed, count, "jpg@width", rounds)
        yield compared(f"First `jpg@width` of {count:,}, against `Image.open`", rates, RELEASE, 10)
