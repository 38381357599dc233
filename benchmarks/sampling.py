"""The samplers: set-up at scale, indices per second, a remote epoch, and a 128-node simulation.

Run with `python -m benchmarks.sampling OLD_WIDS_DIR`, the folder that holds wids 0.1.11.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from itertools import islice
from pathlib import Path

import numpy as np

import wids
from tests.helpers import write_tar
from tests.servers import FaultyServer
from wids.layout import Layout

PEER = "wids 0.1.11"
REPEATS = 3

# These two programs run unchanged under both libraries, and print one number.
INDEX_RATE = """
import collections, sys, time, wids
dataset = wids.ShardListDataset([{"url": f"{n}.tar", "nsamples": 10_000} for n in range(200)])
sampler = getattr(wids, sys.argv[1])(dataset)
collections.deque(sampler, maxlen=0)  # Chunks are shuffled only from the second epoch on.
start = time.perf_counter()
collections.deque(sampler, maxlen=0)
print(len(dataset) / (time.perf_counter() - start) / 1e6)
"""
REMOTE_EPOCH = """
import json, sys, time, torch, wids
shards, cache, batch_size, step_seconds = json.loads(sys.argv[1])
dataset = wids.ShardListDataset(shards, cache_dir=cache, transformations=[lambda s: s["__index__"]])
sampler = wids.ShardedSampler(dataset)
# Sending a tensor between processes takes a millisecond, which would lengthen these short steps.
options = {"sampler": sampler, "num_workers": 2, "collate_fn": list}
loader = torch.utils.data.DataLoader(dataset, batch_size, **options)
start, seen = time.perf_counter(), []
for batch in loader:
    seen += batch
    time.sleep(step_seconds)
print(time.perf_counter() - start)
assert sorted(seen) == list(range(len(dataset)))
"""


def measure(old_wids: Path, scratch: Path) -> list[dict]:
    """Return one row for each target. `ratio` is above 1 where we are better."""
    downloads = simulate(windows=(16,))[0]["downloads"]
    return [
        *_set_up_at_scale(),
        *_index_rates(old_wids, scratch),
        _remote_epoch(old_wids, scratch),
        _bounded("Downloads per shard, 40,000 shards on 128 nodes", downloads, "downloads", 1.2),
    ]


def simulate(shards=40_000, windows=(1, 4, 16, 64, 256, None)) -> list[dict]:
    """Run an epoch's samplers for 128 nodes of 8 ranks, on 1,000 classes stored one after another.

    `downloads` is how many nodes need the average shard. `rank_classes` counts the classes in a
    rank's batch of 256, and `step_classes` those in one step of 32 samples on each of the ranks.
    """
    nodes, per_node, shard_samples, classes = 128, 8, 1000, 1000
    class_samples = shards * shard_samples // classes
    rows = []
    for window in windows:
        downloads, rank_classes, step_classes = 0, [], set()
        for node in range(nodes):
            dataset = Announced(np.full(shards, shard_samples))
            place = {"num_replicas": nodes * per_node, "rank": node * per_node}
            sampler = wids.ShardedSampler(dataset, window=window, ranks_per_node=per_node, **place)
            of_rank, of_node = np.array(list(sampler)), np.concatenate(dataset.announced)
            downloads += np.count_nonzero(np.bincount(of_node // shard_samples))
            rank_classes.append(len(set(of_rank[:256] // class_samples)))
            step_classes.update(of_node[: 32 * per_node] // class_samples)
        rows.append(
            {
                "window": window,
                "downloads": float(downloads / shards),
                "rank_classes": round(statistics.mean(rank_classes)),
                "step_classes": len(step_classes),
            }
        )
    return rows


def simulation_table() -> str:
    """Return the rows of the table in docs/distributed.md."""
    return "\n".join(
        f"| `{large['window']}` | {large['downloads']:.2f} | {small['downloads']:.2f} "
        f"| {large['rank_classes']} | {large['step_classes']:,} |"
        for large, small in zip(simulate(40_000), simulate(4000), strict=True)
    )


class Announced:
    """A remote dataset that only notes what a node says it will read."""

    def __init__(self, lengths):
        self.layout = Layout(lengths, (), None, "simulated", remote=True)
        self.announced = []
        self.prefetch = self.announced.append

    def __len__(self):
        return int(self.layout.lengths.sum())


class _OneLink(FaultyServer):
    """Shards queue for one link, so that opening more connections gains nothing."""

    def __init__(self, folder, shard_seconds):
        super().__init__(folder)
        self._shard_seconds = shard_seconds
        self._link = threading.Lock()

    def fault(self, request):
        # These shards publish no index, so a range request only checks a cached copy's version.
        if not request.range:
            with self._link:
                time.sleep(self._shard_seconds)


def _set_up_at_scale():
    dataset = wids.ShardListDataset([(f"{n}.tar", 10_000) for n in range(10**6)])

    def resume_on_fewer_nodes():
        start = time.perf_counter()
        before = wids.ShardedSampler(dataset, num_replicas=1024, rank=0, ranks_per_node=8)
        after = wids.ShardedSampler(dataset, num_replicas=1016, rank=1015, ranks_per_node=8)
        after.resume(before.state_after(5_000_000))
        list(islice(after, 256))
        return time.perf_counter() - start

    seconds = resume_on_fewer_nodes()
    tracemalloc.start()
    resume_on_fewer_nodes()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    task = "Set up and resume 10^10 samples in 10^6 shards"
    return [
        _bounded(f"{task}, time", seconds, "s", 2),
        _bounded(f"{task}, peak memory", peak_bytes / 1e6, "MB", 200),
    ]


def _index_rates(old_wids, scratch):
    for name in ("ShardedSampler", "ChunkedSampler", "DistributedChunkedSampler"):
        ours, theirs = (
            statistics.median(_run(INDEX_RATE, name, library, scratch) for _ in range(REPEATS))
            for library in (None, old_wids)
        )
        yield _compared(f"Indices from {name}", ours, theirs, "million/s", ours / theirs, 2)


def _remote_epoch(old_wids, scratch):
    """Time an epoch whose training steps together take as long as the link needs for the data.

    A shard holds 40 batches, as one of 10,000 samples does at a batch size of 256. With only a few
    batches to a shard, the DataLoader's own read-ahead would hide the downloads for any sampler.
    """
    shards, samples, batch_size, bytes_per_second = 256, 320, 8, 6e6
    folder = Path(tempfile.mkdtemp(dir=scratch))
    members = [(f"{number}.bin", bytes(2000)) for number in range(samples)]
    for number in range(shards):
        shard = write_tar(folder / f"{number}.tar", members)
    shard_seconds = shard.stat().st_size / bytes_per_second
    step_seconds = shard_seconds * batch_size / samples

    def epoch_seconds(library):
        with (
            _OneLink(folder, shard_seconds) as server,
            tempfile.TemporaryDirectory(dir=scratch) as cache,
        ):
            urls = [{"url": f"{server.url}/{n}.tar", "nsamples": samples} for n in range(shards)]
            task = json.dumps([urls, cache, batch_size, step_seconds])
            seconds = _run(REMOTE_EPOCH, task, library, scratch)
        if any(request.sent > 1 for request in server.log if request.range):
            raise RuntimeError("Range requests carried data past the simulated link.")
        return seconds

    ours, theirs = epoch_seconds(None), epoch_seconds(old_wids)
    return _compared(
        "Remote epoch, steps as long as transfer", ours, theirs, "s", theirs / ours, 1.7
    )


def _run(program, argument, library, scratch):
    """Run `program` with the wids in the folder `library`, or with ours if that is None."""
    home = Path(library or Path(wids.__file__).parents[1]).resolve()
    result = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", program, argument],
        env={**os.environ, "PYTHONPATH": str(home), "WIDS_CACHE": str(scratch.resolve() / "cache")},
        cwd=scratch,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise RuntimeError(result.stderr)
    return float(result.stdout.split()[-1])


def _bounded(name, ours, unit, most):
    row = {"measure": name, "ours": ours, "peer": None, "theirs": None, "unit": unit}
    return {**row, "ratio": None, "target": f"at most {most}", "met": ours <= most}


def _compared(name, ours, theirs, unit, ratio, least):
    row = {"measure": name, "ours": ours, "peer": PEER, "theirs": theirs, "unit": unit}
    return {**row, "ratio": ratio, "target": f"at least {least}x", "met": ratio >= least}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measure the samplers.")
    parser.add_argument("old_wids", type=Path, help="the folder that holds wids 0.1.11")
    old_wids = parser.parse_args().old_wids
    with tempfile.TemporaryDirectory() as scratch:
        for row in measure(old_wids, Path(scratch)):
            print(json.dumps(row))
    print(simulation_table())
