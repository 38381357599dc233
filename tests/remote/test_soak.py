"""Eight readers under every fault at once. WIDS_SOAK_SECONDS makes the run longer."""

import itertools
import multiprocessing
import os
import random
import shutil
import signal
import time
import warnings
from contextlib import suppress

import pytest
from helpers import text_of, write_shards
from hub_server import Hub

from wids import ShardListDataset, create_descriptor
from wids.cache.directory import Cache

fork = multiprocessing.get_context("fork")

SECONDS = float(os.environ.get("WIDS_SOAK_SECONDS", 8))
READERS = 8
HANG_SECONDS = 60


def read_some(ds, rng):
    first = rng.randrange(140)
    if rng.random() < 0.3:
        ds.prefetch(range(first, first + 20))
    indices = rng.choices(range(first, first + 20), k=6)
    if rng.random() < 0.5:
        batch = ds.batch(indices)
        found = list(zip(batch[".cls"].tolist(), batch[".txt"], strict=True))
    else:
        keys = [f"s{index:06}" if rng.random() < 0.1 else index for index in indices]
        found = [(sample[".cls"], sample[".txt"]) for sample in map(ds.__getitem__, keys)]
    assert found == [(index, text_of(index, 20_000)) for index in indices]


def reader(url, limit, seed, reads, ending):
    os.setpgid(0, 0)
    warnings.simplefilter("ignore")
    rng = random.Random(seed)
    remote, io = rng.choice(["auto", "download", "range"]), rng.choice(["map", "read"])
    ds = ShardListDataset(url, cache_size=limit, remote=remote, io=io)
    while not ending.value:
        read_some(ds, rng)
        if rng.random() < 0.1:  # as a DataLoader does, while prefetching goes on
            worker = fork.Process(target=read_some, args=(ds, rng))
            worker.start()
            worker.join()
            assert worker.exitcode == 0
        reads[seed % READERS] += 6


class Weather:
    """Decides each request's fault: outages, and faults of single requests in between."""

    def __init__(self):
        self.rng, self.struck, self.down_until = random.Random(1), {}, 0

    def __call__(self, request):
        now, thing = time.monotonic(), (request.path, request.range)
        if now < self.down_until:
            return self.rng.choice([503, "reset"])
        # Damage three times running is rightly reported, so each thing is spared after a fault.
        if now > self.struck.get(thing, 0) + 30 and self.rng.random() < 0.2:
            self.struck[thing] = now
            return self.rng.choice(
                ["cut", "reset", 429, 503] + ["flip"] * request.path.endswith(".tar")
            )
        return None


@pytest.mark.timeout(SECONDS + 180)
def test_soak(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("WIDS_TIMEOUT", "2")
    write_shards(tmp_path, [10] * 16, size=20_000)
    create_descriptor(tmp_path, tmp_path / "d.json")
    limit = sum(path.stat().st_size for path in tmp_path.glob("*.tar")) // 4
    rng, reads, ending = random.Random(0), fork.RawArray("q", READERS), fork.RawValue("b")
    seeds, stopped = itertools.count(0, READERS), {}

    with Hub(tmp_path, resolves=10**9) as hub:
        hub.fault = hub.cdn.fault = weather = Weather()

        def start(slot):
            arguments = f"{hub.link()}/d.json", limit, next(seeds) + slot, reads, ending
            process = fork.Process(target=reader, args=arguments)
            process.start()
            os.setpgid(process.pid, process.pid)
            return process

        def kill(slot):
            os.killpg(readers[slot].pid, signal.SIGKILL)
            readers[slot].join()
            assert readers[slot].exitcode == -signal.SIGKILL
            readers[slot] = start(slot)

        def stop(slot):
            os.killpg(readers[slot].pid, signal.SIGSTOP)
            stopped[slot] = time.monotonic() + rng.uniform(0.5, 6)

        def outage(_):
            weather.down_until = time.monotonic() + rng.uniform(0.1, 0.8)

        actions = [
            kill,
            stop,
            outage,
            lambda _: hub.cdn.expire(),
            lambda _: Cache(cache, None).clear(),
            lambda _: shutil.rmtree(cache, ignore_errors=True),
        ]
        readers = [start(slot) for slot in range(READERS)]
        progress, end = [(0, time.monotonic())] * READERS, time.monotonic() + SECONDS
        try:
            while time.monotonic() < end:
                for action in rng.sample(actions, len(actions)):
                    time.sleep(rng.uniform(0.1, 0.7))
                    assert [process.exitcode for process in readers] == [None] * READERS
                    action(rng.randrange(READERS))
                    for slot, process in enumerate(readers):
                        if time.monotonic() > stopped.get(slot, 0):
                            os.killpg(process.pid, signal.SIGCONT)
                        if reads[slot] != progress[slot][0]:
                            progress[slot] = reads[slot], time.monotonic()
                        assert time.monotonic() < progress[slot][1] + HANG_SECONDS
            ending.value = True
            for process in readers:
                os.killpg(process.pid, signal.SIGCONT)
            for process in readers:
                process.join(HANG_SECONDS)
            assert [process.exitcode for process in readers] == [0] * READERS
        finally:
            for process in readers:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    print(f"{sum(reads)} samples, {len(hub.cdn.log)} requests")
    assert sum(reads) > 5 * SECONDS
    Cache(cache, None).space.sweep_drafts()
    assert not list(cache.glob("*/drafts/[!.]*"))
