"""Opening remote shards that have no descriptor, at 30 ms of latency and with an empty cache."""

import json
import os
from statistics import median

from benchmarks import range_server
from benchmarks.harness import bounded, detail
from benchmarks.readers import OURS
from benchmarks.remote import SPEED
from tests.side_files import side_file, write_hollow_tar, write_side_file

NAMES = {
    "stats": "img2dataset's stats",
    "sizes": "`sizes.json`",
    "hfutils": "hfutils' indexes",
    "webshart": "webshart's indexes",
    "dali": "DALI's indexes",
    "energon": "`.tar.idx`",
}
SAMPLES = 200

OPEN = """
import json, sys, time, wids
wids.ShardListDataset
start = time.perf_counter()
ds = wids.ShardListDataset(sys.argv[1])
seconds, stats = time.perf_counter() - start, ds.get_stats()
print(json.dumps([seconds, len(ds), stats.requests, stats.bytes, stats.downloads]))
"""


def _open(bench, folder, names, samples):
    """The median seconds of three runs, and one run's requests, bytes and downloads."""
    with range_server.serving(folder, **SPEED) as root:
        url = f"{root}/{names}"
        runs = [bench.run(OURS, OPEN, url, cache=bench.new_folder()) for _ in range(3)]
    if any(run[1] != samples for run in runs):
        raise RuntimeError(f"Expected {samples} samples: {runs}")
    return median(run[0] for run in runs), *runs[0][2:]


def side_files(bench, shards=1000):
    fields = [("jpg", 30_000), ("json", 600), ("txt", 60)]
    members = [(f"{n:09}.{extension}", size) for n in range(SAMPLES) for extension, size in fields]
    for kind, name in NAMES.items():
        folder = bench.new_folder()
        first = write_hollow_tar(folder / "0000.tar", members)
        write_side_file(first, kind)
        for path in (folder / f"{number:04}.tar" for number in range(1, shards)):
            os.link(first, path)
            if kind != "sizes":
                os.link(side_file(first, kind), side_file(path, kind))
        if kind == "sizes":
            sizes = {path.name: SAMPLES for path in folder.glob("*.tar")}
            side_file(first, kind).write_text(json.dumps(sizes))
        names = f"{{0000..{shards - 1:04}}}.tar"
        seconds, requests, _, downloads = _open(bench, folder, names, shards * SAMPLES)
        yield bounded(f"Opening {shards:,} shards by {name}", seconds, "s", 5)
        yield detail(bounded("The same, requests", requests, "requests", 2 * shards + 20))
        yield detail(bounded("The same, downloads", downloads, "shards", 0))


def hopping(bench):
    folder = bench.new_folder()
    fields = [("mp4", 10**8), ("json", 600)]
    members = [(f"{n:04}.{extension}", size) for n in range(50) for extension, size in fields]
    size = write_hollow_tar(folder / "videos.tar", members).stat().st_size
    seconds, requests, moved, _ = _open(bench, folder, "videos.tar", 50)
    yield bounded("Indexing a 5 GB shard of 50 videos", 100 * moved / size, "% of the shard", 1)
    yield bounded("The same, requests", requests, "requests", 60)
    yield bounded("The same, time", seconds, "s", 5)
