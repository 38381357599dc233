"""What the join benchmarks time. Each function runs in a process of its own."""

import multiprocessing
import statistics
import time
from multiprocessing import reduction

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import wids
import wids.joins.opening

pa.array([0])  # the first call imports pandas, if that is installed, and imports are not timed

BATCH = 256
_WORKER_BATCHES = 100
_CONVERTED_AT_ONCE = 10_000


def _timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def _open(folder, **options):
    """The dataset and its side dataset, with indexes loaded. Raw: decoding would hide the join."""
    names = "d.json", "side/shardindex.json"
    both = [
        wids.ShardListDataset(f"{folder}/{name}", transformations=None, **options) for name in names
    ]
    for ds in both:
        list(ds.sample_rows.each_shard())
    return both


def _race(reads, length, rounds, warm=True):
    """Each function's median seconds a sample. They take turns, on the same random batches."""
    times = [[] for _ in reads]
    for seed in range(rounds):
        indices = np.random.default_rng(seed).integers(length, size=BATCH)
        for read in reads if warm else ():
            read(indices)
        for at in np.roll(range(len(reads)), seed):
            times[at].append(_timed(lambda at=at, indices=indices: reads[at](indices))[0] / BATCH)
    return [statistics.median(each) for each in times]


def _beside_halves(ds, side, scores, by_side, by_table, rounds):
    column = scores["score"].combine_chunks()
    halves = {
        "a dataset": (by_side, side.batch),
        "a table": (by_table, lambda indices: column.take(indices).to_numpy()),
    }

    def apart(joined, other):
        # Read batch by batch in turn, two datasets can each take the other's time for a pause, and
        # `stat` their shards again. So each read has a run of batches to itself.
        reads = joined.batch, ds.batch, other
        runs = [[_race([read], len(ds), rounds)[0] for read in reads] for _ in range(5)]
        whole, left, right = map(statistics.median, zip(*runs, strict=True))
        return whole, left + right

    return {name: apart(*pair) for name, pair in halves.items() if pair[0] is not None}


def local_batches(folder):
    (ds, side), scores = _open(folder), pq.read_table(f"{folder}/scores.parquet")
    return _beside_halves(ds, side, scores, ds.join(side), ds.join(scores), 200)


def range_batches(url):
    ds, side = _open(url, remote="range")
    joined = ds.join(side)
    reads = [joined.batch, lambda indices: (ds.batch(indices), side.batch(indices))]
    return {"a dataset": _race(reads, len(ds), 10, warm=False)}


def large_join(folder):
    (ds, side), path = _open(folder), f"{folder}/scores.parquet"
    scores = pq.read_table(path)
    seconds = {}
    seconds["a shuffled Parquet file"], by_table = _timed(lambda: ds.join(path))
    seconds["a dataset"], by_side = _timed(lambda: ds.join(side, prefix="side"))
    batches = _beside_halves(ds, side, scores, by_side, by_table, 60)
    view = by_table.select(np.random.default_rng(0).permutation(len(ds)))
    sent, dump = [], reduction.dump
    reduction.dump = lambda value, file: (dump(value, file), sent.append(file.tell()))
    private = {
        method: (_private_bytes(view, method) - _private_bytes(ds, method)) / len(ds)
        for method in ("fork", "spawn")
    }
    return {"seconds": seconds, "batches": batches, "private": private, "sent": max(sent)}


def _private_bytes(ds, method):
    context = multiprocessing.get_context(method)
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=_work, args=(ds, sender))
    worker.start()
    sender.close()
    private = receiver.recv()
    worker.join()
    return private


def _work(ds, sender):
    """Pages that it wrote to. Those of a mapped file are the page cache's, and shared."""
    for seed in range(_WORKER_BATCHES):
        ds.batch(np.random.default_rng(seed).integers(len(ds), size=BATCH))
    maps = psutil.Process().memory_maps()
    sender.send(sum(min(each.private_dirty, each.anonymous) for each in maps))


def in_wids(folder):
    ds = wids.ShardListDataset(f"{folder}/d.json", transformations=None)
    seconds = {}
    seconds["adding a column"], joined = _timed(lambda: ds.join(f"{folder}/scores.parquet"))
    seconds["filtering on it"], good = _timed(
        lambda: joined.select(joined.table("score")["score"].to_numpy() > 5)
    )
    seconds["a random batch of 256"] = BATCH * _race([good.batch], len(good), 30)[0]
    return seconds


def in_lance(folder, target):
    import lance

    ds = wids.ShardListDataset(f"{folder}/d.json", transformations=None)

    def converted():
        for start in range(0, len(ds), _CONVERTED_AT_ONCE):
            batch = ds.batch(range(start, min(start + _CONVERTED_AT_ONCE, len(ds))))
            fields = {name[1:]: batch[name] for name in batch if name.startswith(".")}
            yield pa.record_batch({"key": batch["__key__"], **fields})

    def convert():
        batches = pa.RecordBatchReader.from_batches(next(converted()).schema, converted())
        return lance.write_dataset(batches, target)

    seconds = {}
    seconds["converting the shards"], stored = _timed(convert)
    scores = f"{folder}/scores.parquet"
    seconds["adding a column"], _ = _timed(lambda: stored.merge(pq.read_table(scores), "key"))
    seconds["filtering on it"], good = _timed(
        lambda: np.flatnonzero(stored.to_table(columns=["score"])["score"].to_numpy() > 5)
    )
    reads = [lambda indices: stored.take(good[indices]).to_pydict()]
    seconds["a random batch of 256"] = BATCH * _race(reads, len(good), 30)[0]
    return seconds
