"""The datasets and side data of the join benchmarks, written once."""

import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import wids
from benchmarks import workloads
from wids.tar.header import BLOCK
from wids.tar.writing import finished_size, header

SHARD_SAMPLES = 10_000
LABEL_SHARDS = {"100 thousand": 10, "1 million": 100, "2.56 million": 256, "10 million": 1000}


def make(data):
    """Each size's folder. It has `d.json`, `side/shardindex.json` and a shuffled Parquet file."""
    folders = {name: data / "joins" / name for name in ("small", *LABEL_SHARDS)}
    for name, folder in folders.items():
        if not (folder / "scores.parquet").exists():
            folder.mkdir(parents=True, exist_ok=True)
            if name == "small":
                shards = sorted(workloads.make("small", data).glob("*.tar"))
            else:
                shards = [_label_shard(data / "joins", n) for n in range(LABEL_SHARDS[name])]
            _describe(shards, folder / "d.json")
            ds = wids.ShardListDataset(folder / "d.json")
            if name == "small":
                wids.derive(ds, _embed, folder / "side", batch_size=1000)
            else:  # the same files serve as their own side dataset, which saves 10 GB
                _describe(shards, folder / "side" / "shardindex.json")
            rng = np.random.default_rng(0)
            keys = ds.table("__key__")["__key__"].take(rng.permutation(len(ds)))
            scores = pa.table({"key": keys, "score": rng.uniform(0, 10, len(ds))})
            pq.write_table(scores, folder / "scores.parquet")
    return folders


def _embed(batch):
    return {"npy": np.random.default_rng(0).random((len(batch["__key__"]), 64), np.float32)}


def _describe(shards, descriptor):
    descriptor.parent.mkdir(exist_ok=True)
    for shard in shards:
        if not (descriptor.parent / shard.name).exists():
            os.symlink(shard, descriptor.parent / shard.name)
    wids.create_descriptor(descriptor.parent, descriptor, md5=False)


def _label_shard(folder, number):
    """Samples of one label each. tarfile would take ten minutes for ten million."""
    path = folder / f"labels-{number:04}.tar"
    size = finished_size(2 * BLOCK * SHARD_SAMPLES)
    if not (path.exists() and path.stat().st_size == size):
        first = number * SHARD_SAMPLES
        entries = [
            header(b"%09d.cls" % index, 3) + (b"%d" % (100 + index % 900)).ljust(BLOCK, b"\0")
            for index in range(first, first + SHARD_SAMPLES)
        ]
        path.write_bytes(b"".join(entries).ljust(size, b"\0"))
    return path


if __name__ == "__main__":
    make(Path(sys.argv[1]).resolve())
