"""`export`: a view's samples, byte for byte, as shards of their own."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from wids import urls
from wids.catalog.catalog import Name
from wids.catalog.entries import ShardEntry
from wids.dataset import ShardListDataset, unselected
from wids.fields import SAMPLE_NAMES, is_field
from wids.jobs.origin import raw_samples
from wids.jobs.output import Members, Output
from wids.jobs.running import Job, run_jobs
from wids.joins.source import table_with_joins
from wids.rows.rows import Rows
from wids.writing.pattern import ShardPattern


def export(
    dataset: ShardListDataset[Any],
    pattern: Name,
    *,
    maxcount: int | None = None,
    descriptor: str = "shardindex.json",
    executor: Executor | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> ShardListDataset[Any]:
    """Copy the samples, in order, into shards such as "out/part-%05d.tar", and open the result.

    Transforms do not apply. A shard gets `maxcount` samples; by default, as many as the largest
    that they come from has. The columns of joined tables go into a Parquet file beside each shard,
    but one that has replaced a field is written as that member.

    `descriptor` names the list of shards, which is written last, in the same folder. An `executor`
    writes shards in parallel. `storage_options` are fsspec's. No existing file is replaced.
    """
    rows, names = dataset.sample_rows, ShardPattern.parse(os.fspath(pattern))
    if maxcount is not None and maxcount < 1:
        raise ValueError(f"maxcount must be at least 1, not {maxcount!r}")
    if not len(rows):
        raise ValueError("This dataset has no samples, so there is nothing to export.")
    count = int(maxcount or rows.whole.catalog.counts[rows.layout.lengths > 0].max())
    output = Output(rows, names.folder, descriptor, storage_options)
    indices = rows.in_whole(np.arange(len(rows)))
    starts = enumerate(range(0, len(rows), count))
    jobs = [Job(names.url(number), indices[start : start + count]) for number, start in starts]

    ours = {output.descriptor, *(url for job in jobs for url in (job.url, _columns_url(job)))}
    if taken := output.urls_present() & ours:
        raise FileExistsError(
            f"{urls.redact(min(taken))} exists, and export replaces nothing. Delete the earlier "
            "output, or choose another folder, or another pattern and descriptor=."
        )
    work = _Exporter(unselected(dataset).sample_rows, output)
    entries = run_jobs(work, jobs, executor, "Exporting")
    written = output.urls_present()
    bare = [job for job in jobs if _columns_url(job) not in written]
    if len(bare) == len(jobs):
        return output.finish(entries)
    for job in bare:  # a per-shard join needs a file for every shard
        work.write_columns(job, work.rows.keys(job.indices), {})
    return output.finish(entries).join("{stem}.parquet", replace=True)


def _columns_url(job: Job) -> str:
    return urls.join(urls.parent(job.url), f"./{urls.shard_stem(job.url)}.parquet")


@dataclass(frozen=True)
class _Exporter:
    rows: Rows
    output: Output

    def __call__(self, job: Job) -> ShardEntry:
        keys: list[str] = []
        holders: defaultdict[str, list[int]] = defaultdict(list)

        def members() -> Iterator[Members]:
            for place, sample in enumerate(raw_samples(self.rows, job.indices)):
                keys.append(sample["__key__"])
                for name in sample:
                    if not is_field(name) and name not in SAMPLE_NAMES:
                        holders[name].append(place)
                yield sample["__key__"], {name: sample[name] for name in sample if is_field(name)}

        entry = self.output.write_shard(job.url, members())
        if holders:
            self.write_columns(job, keys, holders)
        return entry

    def write_columns(self, job: Job, keys: list[str], holders: Mapping[str, list[int]]) -> None:
        """`holders` has, for each joined column, the places of the samples that have a value."""
        import pyarrow as pa
        import pyarrow.parquet

        columns = {"__key__": pa.array(keys)}
        for name, places in holders.items():
            values = table_with_joins(self.rows, [name], job.indices[places]).column(0)
            rows = np.full(len(keys), -1)
            rows[places] = np.arange(len(places))
            columns[name] = values.take(pa.array(rows, mask=rows < 0))
        url = _columns_url(job)
        with self.output.writing(url) as files, files.draft(url) as file:
            pyarrow.parquet.write_table(pa.table(columns), file)
