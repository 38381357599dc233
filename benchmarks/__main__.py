"""Run the benchmarks beside their peers, and write the figures into docs/performance.md."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks import (
    batches,
    hub,
    joins,
    loading,
    reading,
    remote,
    report,
    sampling,
    scale,
    tables,
    unprepared,
)
from benchmarks.harness import ROOT, Bench, install

RELEASE_COMMIT = "f11a300"
"""Version 1.0.0."""


def _samplers(bench):
    return sampling.measure(bench.old_wids, bench.new_folder())


def _clips(bench):
    from benchmarks import clips  # it imports PyAV

    yield from clips.counts(bench)
    yield from clips.times(bench)


def _tools(bench):
    from benchmarks import tools

    small, images = bench.workload("small"), bench.workload("images")
    return tools.measure(bench.old_wids, bench.new_folder(), small, images)


def _verify_memory(bench):
    from benchmarks import tools

    yield tools.verify_memory(bench.old_wids, bench.new_folder())


SECTIONS = {
    "loader": [loading.CASES[size] for size in loading.SIZES],
    "loader-other": [loading.uncompressed, loading.small_samples, loading.gil],
    "loader-python": [loading.python_transforms],
    "warm": [reading.small_samples, reading.images],
    "options": [reading.options],
    "cold": [reading.cold],
    "opening": [reading.opening],
    "other": [reading.other_ways],
    "scale": [
        scale.many_shards,
        scale.large_descriptor,
        scale.large_shards,
        scale.many_keys,
        scale.page_tables,
    ],
    "tables": [tables.json_value, tables.image_size],
    "joins": [joins.large_joins, joins.batches, joins.beside_lance],
    "remote": [remote.first_sample, remote.batches, remote.cached, hub.shuffled_epoch],
    "clips": [_clips],
    "unprepared": [unprepared.side_files, unprepared.hopping],
    "samplers": [_samplers],
    "batches": [batches.beside_lhotse, batches.packing, batches.at_scale, batches.memory],
    "batch-downloads": [batches.downloads],
    "tools": [_tools],
    "verify-memory": [_verify_memory],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--work", type=Path, default=ROOT / "build" / "bench", help="needs 40 GB")
    parser.add_argument("--no-write", action="store_true", help="only print the rows")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    work = arguments.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    old_wids = install(work / "oldwids", ["--no-deps", "wids==0.1.11"])
    release = install(
        work / "release",
        ["--no-deps", f"git+{ROOT.as_uri()}@{RELEASE_COMMIT}", "filelock", "tenacity"],
    )
    peers = install(
        work / "peers",
        ["-r", ROOT / "benchmarks" / "peers.txt"],
        ["--no-deps", "litdata==0.2.78", "tifffile"],
    )
    # With its dependencies, Lhotse would bring a torch of its own.
    install(work / "lhotse", ["--no-deps", *batches.LHOTSE_PACKAGES])
    for section in arguments.sections or SECTIONS:
        with tempfile.TemporaryDirectory(dir=work) as scratch:
            os.environ["WIDS_CACHE"] = os.path.join(scratch, "own-cache")
            bench, rows = Bench(work / "data", old_wids, release, peers, Path(scratch)), []
            for measure in SECTIONS[section]:
                for row in measure(bench):
                    print(report.line(row), flush=True)
                    rows.append(row)
        if not arguments.no_write:
            report.write_section(section, rows)


if __name__ == "__main__":
    main()
