"""`Loader` beside DALI, FFCV, and 1.0.0 in a DataLoader.

`python -m benchmarks.loading 640x480 --peers DALI --rounds 1` runs one case, and only prints.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import photographs, report
from benchmarks.harness import ROOT, Bench, compared, in_page_cache, install
from benchmarks.loading_trials import spin
from benchmarks.photographs import SIZES
from benchmarks.readers import OURS, RELEASE

DALI, FFCV, PY_SPY, WORKERS = "DALI", "FFCV", "py-spy", "DataLoader"
_FFCV_NEEDS = "numba llvmlite terminaltables pytorch-pfn-extras fastargs assertpy"
_PACKAGES = {
    DALI: ["nvidia-dali-cuda120==2.4.0"],
    FFCV: ["--no-deps", "ffcv==1.0.2", "opencv-python-headless", *_FFCV_NEEDS.split()],
    PY_SPY: ["py-spy"],
}
_TRIALS = {DALI: "dali", FFCV: "ffcv", RELEASE: "pillow"}
_TARGETS = {
    "500x375": {DALI: 1.3, FFCV: 1.1, RELEASE: 1.5},
    "640x480": {DALI: 1.7, FFCV: 1.4, RELEASE: 2},
    "2048x1536": {DALI: 1.5, FFCV: 2, RELEASE: 2.5},
}
_BATCH_SIZES = {"500x375": 64, "640x480": 64, "2048x1536": 16}
_PYTHON_MILLISECONDS = (0, 0.5, 2, 8)


class Settings(NamedTuple):
    peers: tuple[str, ...] = (DALI, FFCV, RELEASE, WORKERS)
    rounds: int = 3
    seconds: float = 1.5
    threads: int | None = None


DEFAULTS = Settings()


@cache
def _installed(work, name):
    try:
        return install(work / name.lower(), _PACKAGES[name])
    except subprocess.CalledProcessError:
        print(
            f"Skipping {name}, which pip could not install. FFCV builds with a C++ compiler and "
            "Debian's libopencv-dev, libturbojpeg0-dev and pkg-config.",
            file=sys.stderr,
        )
        return None


@contextmanager
def _side(bench, name, trial, options):
    environment = bench.environment(RELEASE if name == RELEASE else OURS)
    if name in _PACKAGES:
        environment["PYTHONPATH"] = f"{_installed(bench.data.parent, name)}:{ROOT}"
    command = ["-W", "ignore", "-m", "benchmarks.loading_trials", trial]
    with subprocess.Popen(
        [sys.executable, *command, json.dumps(options, default=str)],
        env=environment,
        cwd=bench.scratch,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        _rate(process, 0.01)
        yield process


def _rate(process, seconds):
    print(seconds, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def _race(bench, settings, measure, ours, peers):
    """`peers` maps names to a trial, its options and our target. The sides take turns."""
    peers = {
        name: peer
        for name, peer in peers.items()
        if name in settings.peers and (name not in _PACKAGES or _installed(bench.data.parent, name))
    }
    trials = {OURS: ("loader", ours | {"threads": settings.threads})} | peers
    with ExitStack() as stack:
        sides = {
            name: stack.enter_context(_side(bench, name, *trials[name][:2])) for name in trials
        }
        rounds = [
            {name: _rate(process, settings.seconds) for name, process in sides.items()}
            for _ in range(settings.rounds)
        ]
    rates = {name: statistics.median(each[name] for each in rounds) for name in sides}
    for name, (*_, target) in peers.items():
        yield compared(measure, rates, name, target)
    if not peers:
        yield _alone(measure, rates[OURS], "samples/s")


def _alone(measure, value, unit):
    row = {"measure": measure, "ours": value, "peer": None, "theirs": None, "unit": unit}
    return row | {"ratio": None, "target": "", "met": True}


def _jpegs(bench, size):
    folder = in_page_cache(photographs.make(size, bench.data))
    return {"folder": folder, "batch_size": _BATCH_SIZES[size]}


def _uncompressed(bench):
    return {"folder": in_page_cache(photographs.make_uncompressed(bench.data)), "batch_size": 64}


def jpegs(size, bench, settings=DEFAULTS):
    options = _jpegs(bench, size)
    peers = {name: (_TRIALS[name], options, target) for name, target in _TARGETS[size].items()}
    yield from _race(bench, settings, f"JPEGs of {size}", options, peers)


def uncompressed(bench, settings=DEFAULTS):
    options = _uncompressed(bench)
    peers = {RELEASE: ("pillow", _jpegs(bench, "500x375"), 5), FFCV: ("ffcv", options, None)}
    yield from _race(bench, settings, "Uncompressed (1.0.0 reads the JPEGs)", options, peers)


def small_samples(bench, settings=DEFAULTS):
    options = {"folder": bench.workload("small"), "batch_size": 256, "crop": False}
    peers = {RELEASE: ("dataloader", options, 3)}
    yield from _race(bench, settings, "Small samples, decoded, in batches of 256", options, peers)


def python_transforms(bench, settings=DEFAULTS):
    began = time.thread_time()
    spin(10**7)
    steps_per_millisecond = 10**4 / (time.thread_time() - began)
    for milliseconds in _PYTHON_MILLISECONDS:
        steps = round(milliseconds * steps_per_millisecond)
        options = _jpegs(bench, "500x375") | {"python_steps": steps, "batch_size": 32}
        peers = {WORKERS: ("dataloader", options, None)}
        yield from _race(bench, settings, f"{milliseconds} ms of Python a sample", options, peers)


def gil(bench, settings=DEFAULTS):
    if not (folder := _installed(bench.data.parent, PY_SPY)):
        return

    def samples(process, *flags):
        output = bench.scratch / "stacks.txt"
        command = [folder / "bin" / "py-spy", "record", "--pid", str(process.pid), "-o", output]
        command += ["--format=raw", "--rate=500", "--duration=3", "--nonblocking", "--threads"]
        subprocess.run([*command, *flags], check=True, stdout=subprocess.DEVNULL)
        return [line.rsplit(maxsplit=1) for line in output.read_text().splitlines()]

    cases = {f"JPEGs of {size}": _jpegs(bench, size) for size in SIZES}
    for name, options in (cases | {"Uncompressed": _uncompressed(bench)}).items():
        with _side(bench, OURS, "loader", options | {"threads": 1}) as process:
            print(8, file=process.stdin, flush=True)
            # The main thread is there in every sample, so it counts them.
            ticks = sum(int(n) for stack, n in samples(process, "--idle") if "_rate" in stack)
            holding = sum(int(n) for _, n in samples(process, "--gil"))
            process.stdout.readline()
        yield _alone(f"{name}, time that holds the GIL", 100 * holding / ticks, "%")


CASES = {size: partial(jpegs, size) for size in SIZES} | {
    "uncompressed": uncompressed,
    "small": small_samples,
    "gil": gil,
    "python": python_transforms,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--work", type=Path, default=ROOT / "build" / "bench")
    parser.add_argument("--peers", nargs="*", choices=DEFAULTS.peers, default=DEFAULTS.peers)
    parser.add_argument("--rounds", type=int, default=DEFAULTS.rounds)
    parser.add_argument("--seconds", type=float, default=DEFAULTS.seconds, help="of each round")
    parser.add_argument("--threads", type=int, help="of wids' loader")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    settings = Settings(*(getattr(arguments, name) for name in Settings._fields))
    if RELEASE in settings.peers and not (work / "release").exists():
        parser.error("`python -m benchmarks loader` installs 1.0.0. Run it first, or use --peers.")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(work / "data", None, work / "release", None, Path(scratch))
        for case in arguments.cases:
            for row in CASES[case](bench, settings):
                print(report.line(row), flush=True)


if __name__ == "__main__":
    main()
