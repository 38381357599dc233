"""The command line and the writer, beside wids 0.1.11 and WebDataset 1.0.2.

Run with `python -m benchmarks.tools OLD_WIDS SMALL IMAGES`: the folder that holds wids 0.1.11, and
the folders of the two workloads. Commands are timed whole, as a user waits for them, with a warm
page cache and an empty wids cache.
"""

import compileall
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

import wids

OLD, WEBDATASET = "wids 0.1.11", "WebDataset 1.0.2"
REPEATS = 3
WRITTEN_SAMPLES = 40_000
PACKED_IMAGES = 2000
KEY_SHARDS, KEYS_A_SHARD = 100, 100_000

# This program runs unchanged under both libraries, and prints samples a second.
WRITE = """
import importlib, json, random, sys, time
from benchmarks.workloads import small_sample
library, pattern, count = sys.argv[1:]
ShardWriter = importlib.import_module(library).ShardWriter
rng = random.Random(0)
samples = [
    {"__key__": f"{n:09}", "cls": int(s["cls"]), "json": json.loads(s["json"]),
     "txt": s["txt"].decode()}
    for n in range(int(count)) for s in [small_sample(rng)]
]
start = time.perf_counter()
with ShardWriter(pattern, maxcount=4000) as writer:
    for sample in samples:
        writer.write(sample)
print(len(samples) / (time.perf_counter() - start))
"""
# wids 0.1.11 copies every shard to /tmp/shard.tar. This moves that file, and changes nothing else.
OLD_COMMAND = """
import os, sys
from wids import wids_dl, wids_index
download, copy = wids_dl.download_file, os.path.join(os.environ["WIDS_CACHE"], "shard.tar")
wids_dl.download_file = lambda url, to, **k: download(url, copy if to == "/tmp/shard.tar" else to)
wids_index.main()
"""


class Runner:
    def __init__(self, old_wids: Path, scratch: Path) -> None:
        self.old_wids, self.scratch = old_wids.resolve(), scratch.resolve()
        self.cache, self.output = self.scratch / "cache", self.scratch / "output"

    def environment(self, path: Path) -> dict[str, str]:
        """Empty the cache and the output folder, and return the variables for a run."""
        for folder in (self.cache, self.output):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
        return os.environ | {"WIDS_CACHE": str(self.cache), "PYTHONPATH": str(path)}

    def python(self, *arguments: object, path: Path = Path(__file__).parent.parent) -> str:
        environment = self.environment(path)
        start = time.perf_counter()
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.output,
            env=environment,
            capture_output=True,
            text=True,
        )
        self.elapsed = time.perf_counter() - start
        if result.returncode:
            raise RuntimeError(f"{arguments[:4]} failed: {result.stdout}{result.stderr}")
        return result.stdout

    def seconds(self, *arguments: object, repeats: int = REPEATS, **options: Path) -> float:
        times = []
        for _ in range(repeats):
            self.python(*arguments, **options)
            times.append(self.elapsed)
        return min(times)

    def ours(self, *arguments: object) -> float:
        return self.seconds("-m", "wids", *arguments)

    def theirs(self, *arguments: object) -> float:
        return self.seconds("-c", OLD_COMMAND, *arguments, repeats=2, path=self.old_wids)


def measure(old_wids: Path, scratch: Path, small: Path, images: Path) -> list[dict]:
    """Return one row for each target and command. `ratio` is above 1 where we are better."""
    # As installing does. Otherwise each command could begin by compiling wids.
    compileall.compile_dir(Path(wids.__file__).parent, quiet=1)
    runner = Runner(old_wids, scratch / "tools")
    small_shards, image_shards = (sorted(at.resolve().glob("*.tar")) for at in (small, images))
    try:
        return [
            *_create(runner, small_shards, image_shards),
            _write(runner),
            _help(runner),
            *_other_commands(runner, small_shards, image_shards),
        ]
    finally:
        shutil.rmtree(runner.scratch, ignore_errors=True)


def _row(name, ours, unit="s", peer=None, theirs=None, least=None) -> dict:
    ratio = None if theirs is None else theirs / ours if unit == "s" else ours / theirs
    return {
        "measure": name,
        "ours": ours,
        "peer": peer,
        "theirs": theirs,
        "unit": unit,
        "ratio": ratio,
        "target": f"at least {least}x" if least else "",
        "met": not least or ratio >= least,
    }


def _create(runner: Runner, small: list[Path], images: list[Path]) -> list[dict]:
    def row(name: str, ours: float, theirs: float, least: int) -> dict:
        return _row(f"widsindex create, {name}", ours, peer=OLD, theirs=theirs, least=least)

    rows = [row("small", runner.ours("create", *small), runner.theirs("create", *small), 5)]
    ours, theirs = runner.ours("create", *images), runner.theirs("create", *images)
    return [
        *rows,
        row("images", ours, theirs, 2),
        row("images, --no-md5", runner.ours("create", "--no-md5", *images), theirs, 20),
    ]


def _write(runner: Runner) -> dict:
    def rate(library: str) -> float:
        arguments = "-c", WRITE, library, "shard-%06d.tar", WRITTEN_SAMPLES
        return max(float(runner.python(*arguments).split()[-1]) for _ in range(2))

    name = "ShardWriter, small (ours with descriptor and indexes)"
    return _row(name, rate("wids"), "samples/s", WEBDATASET, rate("webdataset"), 3)


def _help(runner: Runner) -> dict:
    numpy = runner.seconds("-c", "import numpy")
    row = _row("widsindex --help", runner.ours("--help"), peer="import numpy", theirs=numpy)
    return row | {"target": "within 3x", "met": row["ratio"] >= 1 / 3}


def verify_memory(old_wids: Path, scratch: Path) -> dict:
    """The peak of all the command's processes together, mapped shards included."""
    runner = Runner(old_wids, scratch)
    folder = runner.scratch / "keys"
    # Empty members keep this to 512 bytes a key, and the keys are what takes memory.
    keys = (f"{number:012}" for number in range(KEY_SHARDS * KEYS_A_SHARD))
    with wids.ShardWriter(folder / "%03d.tar", maxcount=KEYS_A_SHARD, descriptor=None) as writer:
        for key in keys:
            writer.write({"__key__": key, "txt": b""})
    environment = runner.environment(Path(__file__).parent.parent)
    command = [sys.executable, "-m", "wids", "verify", "--jobs", "2", str(folder)]
    peak = 0
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.005)
        report = process.stdout.read()
    shutil.rmtree(folder)
    if f"OK: shards {KEY_SHARDS}, samples {writer.total:,}," not in report:
        raise RuntimeError(f"verify said: {report}")
    row = _row(f"widsindex verify, {writer.total:,} keys, peak memory", peak / 1e6, "MB")
    return row | {"target": "under 1000 MB", "met": peak < 1e9}


def _other_commands(runner: Runner, small: list[Path], images: list[Path]) -> list[dict]:
    texts, photos = runner.scratch / "small.json", runner.scratch / "images.json"
    for shards, descriptor in [(small, texts), (images, photos)]:
        wids.create_descriptor(shards, descriptor, cache_dir=runner.cache)
    tree = runner.scratch / "tree"
    members = (member for shard in images for member in wids.MMIndexedTar(shard))
    jpegs = (data for name, data in members if name.endswith(".jpg"))
    for number, data in zip(range(PACKED_IMAGES), jpegs, strict=False):
        (tree / str(number % 10)).mkdir(parents=True, exist_ok=True)
        (tree / str(number % 10) / f"{number}.jpg").write_bytes(data)

    shared = {
        "info, small (ours counts fields)": ("info", texts),
        "sample, small": ("sample", texts, 1000),
        "update --name": ("update", texts, "--name", "other"),
    }
    ours_alone = {
        "update --recount, small": ("update", "--recount", texts),
        "verify, small": ("verify", texts),
        "verify --decode, small": ("verify", "--decode", texts),
        "verify, images": ("verify", photos),
        "preview, images": ("preview", photos),
        f"pack, {PACKED_IMAGES:,} images": ("pack", tree),
        "cache": ("cache",),
    }
    return [
        *(
            _row(f"widsindex {name}", runner.ours(*words), peer=OLD, theirs=runner.theirs(*words))
            for name, words in shared.items()
        ),
        *(_row(f"widsindex {name}", runner.ours(*words)) for name, words in ours_alone.items()),
    ]
