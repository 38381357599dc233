"""What is timed. Each library runs these in a process of its own, on commands from `harness`."""

import contextlib
import ctypes
import gc
import hashlib
import json
import mmap
import os
import random
import resource
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.readers import READERS, entries_of, library_of

BATCH = 256


def private_bytes(kind="RssAnon:", file="status"):
    return 1024 * int(Path("/proc/self", file).read_text().split(kind)[1].split()[0])


class Trials:
    """Unless it says otherwise, a trial returns samples per second."""

    def __init__(self, name, folder, target):
        self.kind, self.folder, self.target = READERS[library_of(name)], Path(folder), Path(target)
        self.counts = [entry["nsamples"] for entry in entries_of(self.folder)]
        self.length = sum(self.counts)

    def convert(self):
        if not (self.target / ".done").exists():
            self.target.mkdir(parents=True, exist_ok=True)
            self.kind.convert(self.folder, self.target)
            (self.target / ".done").touch()

    def load(self, options):
        """Construct the reader and touch every shard. Returns the seconds and private bytes."""
        if self.kind.__name__.endswith(("Ours", "Release", "OldWids")):
            import wids

            wids.ShardListDataset  # noqa: B018 (imports are not timed)
        gc.collect()  # or the first collection after importing torch lands in the timing
        memory, start = private_bytes(), time.perf_counter()
        self.reader = self.kind(self.folder, self.target, **options)
        for first in range(0, self.length, self.counts[0]):
            self.reader.one(first)
        return time.perf_counter() - start, private_bytes() - memory

    def warm(self):
        """Read every sample, so that page caches and page tables are full. Returns a digest."""
        digest = hashlib.md5()
        for index in range(self.length):
            for field, data in sorted(self.reader.fields(self.reader.one(index)).items()):
                digest.update(field.encode())
                digest.update(data)
        batch = self.reader.batch(self._indices(0, 64))
        digest.update(
            repr([sorted(map(len, self.reader.fields(s).values())) for s in batch]).encode()
        )
        return digest.hexdigest()

    def touch(self):
        for index in range(self.length):
            self.reader.one(index)

    def single(self, seed, count):
        return self._rate(self.reader.one, self._indices(seed, count), count)

    def batches(self, seed, count):
        return self._rate(self.reader.batch, self._batches(seed, count), count)

    def small_batches(self, seed, count):
        return self._rate(self.reader.batch, self._batches(seed, count, 8), count)

    def columns(self, seed, count):
        return self._rate(self.reader.columns, self._batches(seed, count), count)

    def large_columns(self, seed, count):
        return self._rate(self.reader.columns, self._batches(seed, count, 4 * BATCH), count)

    def first_touch(self, seed, count, trial):
        """Another trial with empty page tables, as for every read of a real epoch."""
        self.unmap_pages()
        return getattr(self, trial)(seed, count)

    def labels(self, seed, count):
        return self._rate(self.reader.labels, self._batches(seed, count), count)

    def in_order(self, seed, count):
        return self._rate(self.reader.one, range(count), count)

    def iterate(self, seed, count):
        samples = iter(self.reader.ds)
        return self._rate(next, [samples] * count, count)

    def view(self, seed, count):
        from torch.utils.data import Subset

        ds, half = self.reader.ds, range(0, self.length, 2)
        view = ds.select(half) if hasattr(ds, "select") else Subset(ds, half)
        return self._rate(view.__getitem__, [i // 2 for i in self._indices(seed, count)], count)

    def keys(self, seed, count):
        """wids 0.1.11 has no look-up, so it reads the same samples by index."""
        ds, indices = self.reader.ds, self._indices(seed, count)
        keys = [f"{index:09}" for index in indices] if hasattr(ds, "index_of") else indices
        ds[keys[0]]
        return self._rate(ds.__getitem__, keys, count)

    def threads(self, seed, count):
        parts = [self._indices(seed + part, count // 4) for part in range(4)]
        with ThreadPoolExecutor(4) as pool:
            start = time.perf_counter()
            list(pool.map(lambda part: self._rate(self.reader.one, part, 1), parts))
            return count / (time.perf_counter() - start)

    def spawn(self, seed, count):
        """From a new dataset to the first batch of a spawned worker, in starts per second."""
        from torch.utils.data import DataLoader

        start = time.perf_counter()
        ds = self.kind(self.folder, self.target).ds
        options = {"num_workers": 1, "multiprocessing_context": "spawn"}
        next(iter(DataLoader(ds, BATCH, sampler=self._indices(seed, BATCH), **options)))
        return 1 / (time.perf_counter() - start)

    def cold(self, seed, count, trial):
        """Another trial with the shards out of memory. Returns its rate, and bytes per sample."""
        for path in [*self.folder.glob("*.tar"), *filter(Path.is_file, self.target.glob("*"))]:
            with open(path, "rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        rate = getattr(self, trial)(seed, count)
        return rate, 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before) / count

    def unmap_pages(self):
        """The kernel keeps pages that some process has mapped."""
        for line in Path("/proc/self/maps").read_text().splitlines():
            if line.endswith((".tar", ".bag")):
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                size = ctypes.c_size_t(end - start)
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), size, mmap.MADV_DONTNEED)

    def _indices(self, seed, count):
        return random.Random(seed).choices(range(self.length), k=count)

    def _batches(self, seed, count, size=BATCH):
        indices = self._indices(seed, count)
        return [indices[start : start + size] for start in range(0, count, size)]

    def _rate(self, read, arguments, count):
        start = time.perf_counter()
        for argument in arguments:
            read(argument)
        return count / (time.perf_counter() - start)


def main():
    # Libraries print, some of them from compiled code, so answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    warnings.simplefilter("ignore")
    trials = Trials(*sys.argv[1:])
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere):
            answer = getattr(trials, name)(*arguments)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
