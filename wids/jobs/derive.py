"""`derive`: new fields for a dataset's samples, in one side shard for each of its shards."""

import os
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Set
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from wids import urls
from wids.catalog import descriptor
from wids.catalog.catalog import Name
from wids.catalog.entries import ShardEntry
from wids.dataset import ShardListDataset, unselected
from wids.errors import SampleError, ShardChangedError, ShardError
from wids.ints import Ints
from wids.jobs.comparing import Fields, difference
from wids.jobs.origin import HashingRows, digest_of, version_of
from wids.jobs.output import Members, Output
from wids.jobs.running import Job, run_jobs
from wids.joins.contents import values_of
from wids.joins.lookup import Lookup
from wids.joins.values import examples
from wids.rows.rows import Rows
from wids.writing.publish import listed_entries
from wids.writing.records import encoded_fields

_READ_SAMPLES = 32
"""Samples that are read together for a function that takes one."""
_TRIAL_SAMPLES = 8


def derive(
    dataset: ShardListDataset[Any],
    function: Callable[[Any], Mapping[str, Any]],
    folder: Name,
    *,
    batch_size: int | None = None,
    executor: Executor | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> ShardListDataset[Any]:
    """Store the fields that `function(sample)` returns under the same keys, and open the result.

    Given `batch_size`, it gets `dataset.batch(...)`, and returns a column for each field. A side
    shard appears only when it is whole, and those in `folder` are kept, so a second call resumes.
    It first tries the function on a few stored samples, and raises or warns if the results differ.
    Without an `executor`, the function runs on the calling thread. `storage_options` are fsspec's,
    for a remote `folder`. Pass the result to `dataset.join` to read both together.
    """
    if batch_size is not None and batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size!r}")
    if not len(dataset):
        raise ValueError("This dataset has no samples, so there is nothing to derive.")
    output = Output(dataset.sample_rows, os.fspath(folder), "shardindex.json", storage_options)
    jobs = _plan(dataset.sample_rows, output)
    present = frozenset(output.files().names_in(output.folder))
    _check_folder(dataset.sample_rows, output, jobs, present)
    _check_keys(dataset.sample_rows)
    work = _Deriver(unselected(dataset), function, batch_size, output)
    stored = set(map(output.url_of, present))
    kept = [job for job in jobs if job.url in stored][:1]
    for doubt in filter(None, run_jobs(work.compare_stored, kept, executor, "Comparing")):
        warnings.warn(doubt, stacklevel=2)
    entries = run_jobs(work, jobs, executor, "Deriving")
    output.delete_drafts()
    return output.finish(entries)


def _plan(rows: Rows, output: Output) -> list[Job]:
    """Side shards are named after their shards, with a number if those names repeat."""
    whole = rows.whole
    stems = [urls.shard_stem(ref.url) for ref in whole.catalog]
    if len(set(stems)) < len(stems):
        stems = [f"{number:06}-{stem}" for number, stem in enumerate(stems)]
    selected = np.arange(len(whole)) if rows.selected is None else rows.selected
    parts = np.split(selected, selected.searchsorted(whole.numbering.bounds[1:-1]))
    return [
        Job(output.url_of(f"{stem}.tar"), np.unique(indices))
        for stem, indices in zip(stems, parts, strict=True)
        if len(indices)
    ]


def _check_folder(rows: Rows, output: Output, jobs: list[Job], present: frozenset[str]) -> None:
    def place(url: str) -> str:
        return os.path.realpath(urls.local_path(url)) if urls.is_local(url) else url

    label, ours = urls.redact(output.descriptor), {job.url for job in jobs}
    if set(map(place, ours)) & {place(ref.url) for ref in rows.whole.catalog}:
        raise FileExistsError(
            f"{urls.redact(output.folder)} holds the dataset's own shards. Choose another folder."
        )
    if urls.file_name(output.descriptor) in present:
        value = descriptor.parse_descriptor(output.files().read(output.descriptor), label)
        entries = listed_entries(descriptor.as_mapping(value, label))
        if not entries or {urls.join(output.folder, str(e.get("url"))) for e in entries} - ours:
            raise FileExistsError(f"{label} describes other shards. Choose another folder.")


def _check_keys(rows: Rows) -> None:
    """A result is joined by its key, so it would also go to any other sample that has that key."""
    keys = values_of(rows.whole, "__key__", None)
    if len(repeated := Lookup(keys.array).repeated()):
        ours = keys.array if rows.selected is None else keys.array.take(rows.selected)
        if len(repeated := repeated.filter(Lookup(ours).find(repeated) >= 0)):
            raise SampleError(
                f"{len(repeated)} keys, such as {examples(repeated, keys.kind)}, belong to several "
                f"samples of {rows.whole.catalog.name!r}, so results could not be told apart. "
                "Open shards whose keys repeat as datasets of their own, and derive from each."
            )


@dataclass(frozen=True)
class _Deriver:
    dataset: ShardListDataset[Any]
    function: Callable[[Any], Mapping[str, Any]]
    batch_size: int | None
    output: Output

    def __call__(self, job: Job) -> ShardEntry:
        keys = self.dataset.sample_rows.keys(job.indices)
        if not self.output.files().exists(job.url):
            return self.output.write_shard(job.url, self._samples(job, keys))
        self._check_origin(job, keys)
        return self.output.entry_of(job.url, job.url)

    def compare_stored(self, job: Job) -> str:
        """Compare a stored shard's first results with the function's. Gives a warning, or ""."""
        keys = self.dataset.sample_rows.keys(job.indices)
        self._check_origin(job, keys)
        # A whole batch, since a sample's result may depend on the others in it.
        some = job.indices[: self.batch_size or _TRIAL_SAMPLES]
        their_keys = keys[: len(some)]

        def derived() -> list[Fields]:
            results = self._results(self.dataset, some, their_keys)
            return list(map(encoded_fields, their_keys, results))

        stored = self.output.first_fields(job.url, len(keys), len(some))
        if (found := difference(their_keys, stored, derived)) is None:
            return ""
        cause = f"{job.label} was derived with another function or other transforms"
        folder = urls.redact(self.output.folder)
        if found.is_certain:
            raise ShardError(f"{cause}: {found.text}. Delete {folder}, or choose another folder.")
        return (
            f"It seems that {cause}: {found.text}. The stored results are kept. For new ones, "
            f"delete {folder} or choose another folder. Another device or batch size can also "
            "change values slightly."
        )

    def _check_origin(self, job: Job, keys: list[str]) -> None:
        if self.output.keys_in(job.url) != keys or not self._has_same_origin(job):
            raise ShardError(
                f"{job.label} exists, but was derived from other samples than these {len(keys)}, "
                "or they have changed since. Delete it, or choose another folder."
            )

    def _origin_url(self, job: Job) -> str:
        return self.output.url_of(f".wids/{urls.shard_stem(job.url)}.origin")

    def _has_same_origin(self, job: Job) -> bool:
        rows, files, url = self.dataset.sample_rows, self.output.files(), self._origin_url(job)
        noted = files.read(url).decode(errors="replace").split() if files.exists(url) else []
        return version_of(rows, job.indices) in noted or digest_of(rows, job.indices) in noted

    def _samples(self, job: Job, keys: list[str]) -> Iterator[Members]:
        step, rows = self.batch_size or _READ_SAMPLES, self.dataset.sample_rows
        indices = job.indices
        # Taken first, so that a change while the function runs shows on the next call.
        version, hashing = version_of(rows, indices) or "", HashingRows(rows)
        dataset = unselected(self.dataset, cast(Rows, hashing))
        rows.prefetch(indices)
        for start in range(0, len(indices), step):
            some, their_keys = indices[start : start + step], keys[start : start + step]
            hashing.hash_next(some)
            results = self._results(dataset, some, their_keys)
            # Transforms may have dropped the keys, so ask the index whether the shard has changed.
            if rows.keys(some) != their_keys:
                raise ShardChangedError.of(rows.identify(int(some[0])).shard.label)
            for key, result in zip(their_keys, results, strict=True):
                yield key, encoded_fields(key, result)
        url = self._origin_url(job)
        with self.output.writing(url) as files, files.draft(url) as file:
            file.write(f"{version} {hashing.digest.hexdigest()}\n".encode())

    def _results(
        self, dataset: ShardListDataset[Any], indices: Ints, keys: list[str]
    ) -> list[Mapping[str, Any]]:
        if self.batch_size is None:
            samples = dataset.__getitems__(indices)
            pairs = zip(samples, keys, strict=True)
            return [self._call(sample, f"the sample {key!r}") for sample, key in pairs]
        subject = f"the batch that begins with {keys[0]!r}"
        columns = self._call(dataset.batch(indices), subject)
        for name, column in columns.items():
            is_sized = hasattr(column, "__len__") and getattr(column, "ndim", 1) != 0
            is_column = is_sized and not isinstance(column, str | bytes | Mapping | Set)
            if not is_column or len(column) != len(keys):
                raise SampleError(
                    f"For {subject}, the function must return a list or an array of {len(keys)} "
                    f"values under {name!r}, one for each sample."
                )
        rows = zip(*columns.values(), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def _call(self, argument: Any, subject: str) -> Mapping[str, Any]:
        try:
            result = self.function(argument)
        except Exception as error:
            # From an executor, only the text arrives.
            *_, frame = traceback.extract_tb(error.__traceback__, 2)
            raise SampleError(
                f"For {subject}, the function raised {type(error).__name__}: {error} "
                f"({frame.filename}, line {frame.lineno})"
            ) from error
        if not isinstance(result, Mapping) or not result:
            raise SampleError(
                f'For {subject}, the function must return fields, as in {{"npy": array}}, not '
                f"{repr(result)[:80]}. To leave samples out, pass a view from ds.select."
            )
        return result
