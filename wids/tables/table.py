"""The table of some rows, put together from each shard's columns."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pyarrow as pa

from wids.errors import SampleError, WidsError
from wids.fields import FieldNames
from wids.forking import delay_fork
from wids.ints import Ints
from wids.process import in_threads, usable_cores
from wids.progress import ProgressBar
from wids.rows.rows import Rows
from wids.rows.shards import ShardRows
from wids.rows.versions import joint_version, shard_versions, version_of_paths
from wids.tables.brief import while_brief
from wids.tables.cached import Sweep, cached_columns, uncached
from wids.tables.columns import ColumnSpec, parse_columns, stored_specs
from wids.tables.extract import Arrays, Beat, extract, no_beat, pages_read, typed
from wids.tables.published import PublishedTable, can_serve
from wids.tables.types import unify, with_large_offsets
from wids.turns import taking_turns

logger = logging.getLogger("wids")

_THREADS = 8
_MAX_CHUNK_BYTES = (1 << 31) - 1
"""Arrow's text, bytes and lists have offsets of 32 bits."""


@delay_fork()
def table_of(rows: Rows, columns: FieldNames) -> pa.Table:
    """Row `i` describes `rows`' sample `i`. Only the shards that hold such a sample are read."""
    named = parse_columns(columns)
    whole, specs = rows.whole, stored_specs(named)
    indices = None if rows.selected is None else rows.in_whole(np.arange(len(rows)))
    arrays: Arrays = {}
    if specs:
        arrays = _of_all(whole, specs) if indices is None else _of_some(whole, specs, indices)
    for name, spec in named.items():
        if spec.is_place:
            arrays[spec] = _places(
                whole, name, np.arange(len(rows)) if indices is None else indices
            )
        elif len(rows) == arrays[spec].null_count > 0:
            warnings.warn(f"No sample has a value for the column {name!r}.", stacklevel=5)
    return pa.table({name: arrays[spec] for name, spec in named.items()})


def _no_rows(specs: Sequence[ColumnSpec]) -> Arrays:
    return {spec: typed(spec, []) for spec in specs}


def _of_all(whole: ShardRows, specs: Sequence[ColumnSpec]) -> Arrays:
    """The columns of all shards. They are cached joined too, so later calls open one file each."""
    versions = cache(partial(shard_versions, whole))

    def make(due: Sequence[ColumnSpec], beat: Beat) -> Arrays:
        def work(number: int) -> Arrays:
            return sweep.columns(
                each_version[number], due, partial(_obtain, whole, number, beat=beat)
            )

        each_version = versions()
        with Sweep(whole.store.cache) as sweep:
            filled = {n: each_version[n] for n in np.flatnonzero(whole.catalog.counts).tolist()}
            arrays = _each_shard(whole, filled, due, work, beat)
        return {
            spec: array.combine_chunks() if array.nbytes <= _MAX_CHUNK_BYTES else array
            for spec, array in arrays.items()
        }

    if not len(whole):
        return _no_rows(specs)
    what = "work out the dataset's table"
    version = version_of_paths(whole) or joint_version(versions())
    return cached_columns(whole.store.cache, version, specs, make, what)


def _of_some(whole: ShardRows, specs: Sequence[ColumnSpec], indices: Ints) -> Arrays:
    if not len(indices):
        return _no_rows(specs)
    is_used = np.bincount(whole.numbering.shards_of(indices), minlength=len(whole.catalog)) > 0
    if is_used.sum() == np.count_nonzero(whole.catalog.counts):
        with suppress(SampleError):  # the sample to blame may not be among these
            return {spec: _take(array, indices) for spec, array in _of_all(whole, specs).items()}
    places = dict(whole.numbering.by_shard(indices))
    versions = dict(zip(places, shard_versions(whole, list(places)), strict=True))

    def work(number: int) -> Arrays:
        rows = indices[places[number]] - whole.numbering.starts[number]
        try:
            arrays = _of_shard(whole, number, versions[number], specs)
        except SampleError:
            return _read(whole, number, specs, no_beat, rows)
        return {spec: array.take(rows) for spec, array in arrays.items()}

    order = np.empty_like(indices)
    order[np.concatenate(list(places.values()))] = np.arange(len(indices))
    arrays = _each_shard(whole, versions, specs, work, no_beat)
    return {spec: _take(array, order) for spec, array in arrays.items()}


def _each_shard(
    whole: ShardRows,
    versions: dict[int, str],
    specs: Sequence[ColumnSpec],
    work: Callable[[int], Arrays],
    beat: Beat,
) -> Arrays:
    """Call `work` on the shards that have these versions, and join the arrays that it gives."""
    numbers = list(versions)
    parts: list[Arrays] = []

    def pages_of(number: int) -> list[Ints]:
        if any(spec.needs_whole_member for spec in specs) and _is_local(whole, number):
            with suppress(WidsError):  # `work` raises it, once the shards before it are done
                if due := uncached(whole.store.cache, versions[number], specs):
                    find = partial(pages_read, specs=due)
                    return whole.with_shard(number, find, for_reading=False)
        return []

    def results() -> Iterator[Arrays]:
        if not _is_local(whole, numbers[0]):
            yield from in_threads(work, numbers, _THREADS)
            return
        yield from while_brief(work, numbers, pages_of)
        # More threads than cores would only wait for the GIL.
        threads = min(_THREADS, usable_cores())
        yield from in_threads(taking_turns()(work), numbers[len(parts) :], threads)

    with ProgressBar("Reading columns", len(numbers), "shard") as bar:
        for part in results():
            parts.append(part)
            beat()
            bar.update()

    def label(at: int) -> str:
        return whole.catalog[numbers[at]].label

    return {spec: unify([part[spec] for part in parts], str(spec), label) for spec in specs}


def _is_local(whole: ShardRows, number: int) -> bool:
    if not whole.layout.remote:
        return True
    return whole.store.local_path(whole.catalog[number].url) is not None


def _of_shard(whole: ShardRows, number: int, version: str, specs: Sequence[ColumnSpec]) -> Arrays:
    what = f"work out the table of {whole.catalog[number].label}"
    kept = cached_columns(whole.store.cache, version, specs, partial(_obtain, whole, number), what)
    return {spec: array.chunk(0) for spec, array in kept.items()}


def _obtain(whole: ShardRows, number: int, specs: Sequence[ColumnSpec], beat: Beat) -> Arrays:
    arrays = _published(whole, number, specs) if whole.layout.remote else {}
    rest = [spec for spec in specs if spec not in arrays]
    return arrays | _read(whole, number, rest, beat) if rest else arrays


def _published(whole: ShardRows, number: int, specs: Sequence[ColumnSpec]) -> Arrays:
    """Only for remote shards. A local one is cheap to read, and may have been written since."""
    ref = whole.catalog[number]
    if not can_serve(ref, whole.rules) or _is_local(whole, number):
        return {}
    if ref.index and not any(spec.needs_data for spec in specs):
        return {}
    from wids.remote.origin import PassingError  # local data never pays for this import

    try:
        return PublishedTable(whole.store, ref).arrays(specs)
    except PassingError:
        raise
    except WidsError as error:
        logger.info("%s", error)
        warnings.warn(
            f"A published table of {ref.dataset!r} is missing, damaged or of another shard, so the "
            "shard itself is read. `widsindex verify` says which.",
            stacklevel=1,
        )
        return {}


def _read(
    whole: ShardRows, number: int, specs: Sequence[ColumnSpec], beat: Beat, rows: Ints | None = None
) -> Arrays:
    work = partial(extract, specs=specs, codec=whole.rules.codec, beat=beat, rows=rows)
    return whole.with_shard(number, work, for_reading=any(spec.needs_data for spec in specs))


def _take(array: pa.ChunkedArray, indices: Ints) -> pa.ChunkedArray:
    """`take` joins all the chunks first, so a large column needs offsets of 64 bits."""
    return (with_large_offsets(array) if array.nbytes > _MAX_CHUNK_BYTES else array).take(indices)


def _places(whole: ShardRows, name: str, indices: Ints) -> pa.Array:
    if name == "__index__":
        return pa.array(indices)
    numbers = whole.numbering.shards_of(indices)
    if name == "__shardindex__":
        return pa.array(indices - whole.numbering.bounds[numbers])
    used, codes = np.unique(numbers, return_inverse=True)
    names = pa.array([whole.catalog[number].url for number in used.tolist()], pa.string())
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32), names)
