"""`export`: a view's samples, byte for byte, as shards of their own."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from wids import urls
from wids.catalog.catalog import Name
from wids.catalog.entries import ShardEntry
from wids.dataset import ShardListDataset, unselected
from wids.fields import is_field
from wids.jobs.output import Members, Output
from wids.jobs.running import Job, run_jobs
from wids.joins.source import has_columns
from wids.reading.assemble import SAMPLE_NAMES, as_samples
from wids.rows.rows import Rows
from wids.writing.pattern import ShardPattern

_READ_SAMPLES, _READ_BYTES = 256, 64 << 20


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
    that they come from has. The columns of joined tables go into a Parquet file beside each shard.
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

    present = set(map(output.url_of, output.files().names_in(output.folder)))
    ours = {output.descriptor, *(url for job in jobs for url in (job.url, _columns_url(job)))}
    if taken := present & ours:
        raise FileExistsError(
            f"{urls.redact(min(taken))} exists, and export replaces nothing. Delete the earlier "
            "output, or choose another folder, or another pattern and descriptor=."
        )
    work = _Exporter(unselected(dataset).sample_rows, output)
    exported = output.finish(run_jobs(work, jobs, executor, "Exporting"))
    return exported.join("{stem}.parquet") if has_columns(work.rows) else exported


def _columns_url(job: Job) -> str:
    return urls.join(urls.parent(job.url), f"./{urls.shard_stem(job.url)}.parquet")


@dataclass(frozen=True)
class _Exporter:
    rows: Rows
    output: Output

    def __call__(self, job: Job) -> ShardEntry:
        records: list[dict[str, Any]] = []
        entry = self.output.write_shard(job.url, self._samples(job, records))
        if has_columns(self.rows):
            self._write_columns(_columns_url(job), records)
        return entry

    def _samples(self, job: Job, records: list[dict[str, Any]]) -> Iterator[Members]:
        """Yield the members, and add each sample's key and joined columns to `records`."""
        self.rows.prefetch(job.indices)
        start, step = 0, 1
        while start < len(job.indices):
            raw, size = self.rows.gather(job.indices[start : start + step]), 1
            for sample in as_samples(raw, raw.columns):
                fields = {name: sample.pop(name) for name in list(sample) if is_field(name)}
                size += sum(map(len, fields.values()))
                names = (name for name in sample if name == "__key__" or name not in SAMPLE_NAMES)
                records.append({name: sample[name] for name in names})
                yield sample["__key__"], fields
            start += step
            step = max(1, min(4 * step, _READ_SAMPLES, step * _READ_BYTES // size))

    def _write_columns(self, url: str, records: list[dict[str, Any]]) -> None:
        import pyarrow as pa
        import pyarrow.parquet

        with self.output.writing(url) as files, files.draft(url) as file:
            pyarrow.parquet.write_table(pa.Table.from_struct_array(pa.array(records)), file)
