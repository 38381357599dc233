"""Running libraries side by side, and turning their timings into rows."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import workloads
from benchmarks.readers import OLD, OURS, RELEASE, library_of

ROOT = Path(__file__).resolve().parent.parent
ROUNDS = 7

SAME_FOR_ALL = {
    # Otherwise glibc hands a batch's memory back to the system, and that is what gets timed.
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "WIDS_CACHE_SIZE": str(100 * 10**9),  # a unit would be parsed by an import, inside the timing
}


@dataclass
class Bench:
    data: Path
    old_wids: Path
    release: Path
    peers: Path
    scratch: Path

    def workload(self, name):
        return in_page_cache(workloads.make(name, self.data))

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def environment(self, name, cache=None):
        first = {OURS: [], RELEASE: [self.release], OLD: [self.old_wids]}.get(name, [self.peers])
        return os.environ | SAME_FOR_ALL | {
            "PYTHONPATH": os.pathsep.join(map(str, [*first, ROOT])),
            "WIDS_CACHE": str(cache or self.scratch / f"cache of {name}"),
        }  # fmt: skip

    def run(self, name, program, *arguments, cache=None):
        """Run Python code under a library, and return the JSON on its last line."""
        result = subprocess.run(
            [sys.executable, "-W", "ignore", "-c", program, *map(str, arguments)],
            env=self.environment(name, cache),
            cwd=self.scratch,
            capture_output=True,
            text=True,
        )
        if result.returncode:
            raise RuntimeError(result.stderr)
        return json.loads(result.stdout.splitlines()[-1])

    @contextmanager
    def process(self, name, folder, cache=None):
        """Start a library's process, and give a function that runs a trial in it."""
        target = self.data / "converted" / folder.name / library_of(name)
        with subprocess.Popen(
            [sys.executable, "-m", "benchmarks.trials", name, folder, target],
            env=self.environment(name, cache),
            cwd=self.scratch,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:

            def ask(*command):
                print(json.dumps(command), file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())

            yield ask

    @contextmanager
    def side_by_side(self, workload, options, check=True):
        """Load `{library: options}`, and with `check` make sure that all give the same bytes."""
        folder = self.workload(workload)
        with ExitStack() as stack:
            sides = {name: stack.enter_context(self.process(name, folder)) for name in options}
            for ask in sides.values():
                ask("convert")

            def prepare(name):
                sides[name]("load", options[name])
                return sides[name]("warm" if check else "touch")

            with ThreadPoolExecutor(os.cpu_count()) as pool:
                digests = dict(zip(sides, pool.map(prepare, sides), strict=True))
            if len(set(digests.values())) != 1:
                raise RuntimeError(f"The libraries disagree about {workload}: {digests}")
            yield sides


def install(folder, *requirement_lists):
    """Peers get folders of their own: one has our import name, and some demand torchvision."""
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        for requirements in requirement_lists:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", partial]
            subprocess.run([*pip, *requirements], check=True)
        partial.rename(folder)
    return folder


def in_page_cache(folder):
    """Read a folder's files once: a virtual machine may have dropped them while they were idle."""
    for path in filter(Path.is_file, folder.iterdir()):
        with open(path, "rb", buffering=0) as file:
            while file.read(1 << 20):
                pass
    return folder


def race(sides, trial, count, rounds=ROUNDS, first_touch=False):
    """Each library's median. They take turns, so that a slow spell of the machine hits them all."""
    rates = {name: [] for name in sides}
    for seed in range(1, rounds + 1):
        for name, ask in sides.items():
            command = ("first_touch", seed, count, trial) if first_touch else (trial, seed, count)
            rates[name].append(ask(*command))
    return at_their_best({name: statistics.median(values) for name, values in rates.items()})


def at_their_best(rates):
    """Add, for each library that ran with several settings, its highest rate."""
    best = dict(rates)
    for name, rate in rates.items():
        if library_of(name) in rates:
            best[library_of(name)] = max(rate, best[library_of(name)])
    return best


def compared(measure, values, peer, target, unit="samples/s", less_is_better=False):
    """A row whose ratio is above 1 where we do better than `peer`."""
    ours, theirs = values[OURS], values[peer]
    ratio = theirs / ours if less_is_better else ours / theirs
    row = {"measure": measure, "ours": ours, "peer": peer, "theirs": theirs, "unit": unit}
    if target is None:
        return row | {"ratio": ratio, "target": "", "met": True}
    return row | {"ratio": ratio, "target": f"{target:.3g}x", "met": ratio >= target}


def detail(row):
    """A row that is printed, and left out of the manual."""
    return row | {"is_detail": True}


def bounded(measure, ours, unit, most):
    row = {"measure": measure, "ours": ours, "peer": None, "theirs": None, "unit": unit}
    return row | {"ratio": None, "target": f"at most {most:g}", "met": ours <= most}
