"""Working out columns from one open shard."""

import reprlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from wids.errors import SampleError, ShardError
from wids.fields import FieldError
from wids.ints import Ints
from wids.reading.recovery import in_context
from wids.rows.columns import Column, Identity
from wids.rows.gather import by_field, gather
from wids.rows.locate import Located, locate_in
from wids.rows.shard import Shard
from wids.sources import paging
from wids.sources.mapped import MappedSource
from wids.sources.proof import FileSource
from wids.tables.columns import BYTES, ColumnSpec
from wids.tables.large_members import measure_large, with_measured
from wids.tables.sweeping import MembersInPlace, copy_members
from wids.tables.types import MisfitError, as_array
from wids.tables.values import DamagedMemberError, column_values
from wids.tar.names import NameCodec
from wids.waiting import safe_point

Beat = Callable[[], None]
"""A heartbeat: it tells processes that wait for this work's lock that the work goes on."""
Arrays = dict[ColumnSpec, pa.Array]

_SAMPLES_AT_ONCE = 8192
_BYTES_AT_ONCE = 32 << 20
_PAGE_STEP_BYTES = 32 << 10
"""A page fault maps the 64 kB around it, so it is enough to touch a member this often."""


def extract(
    shard: Shard,
    specs: Sequence[ColumnSpec],
    codec: NameCodec,
    beat: Beat,
    rows: Ints | None = None,
) -> Arrays:
    """The columns of a shard's samples, or of these `rows`. It may raise `StaleError`."""
    indices = shard.first + (np.arange(shard.index.count) if rows is None else rows)
    arrays: Arrays = {}
    # Columns that need the same members in the same way share one pass over them.
    passes: dict[object, list[ColumnSpec]] = {}
    for spec in specs:
        if spec.is_key:
            keys = _keys(shard, codec)
            arrays[spec] = keys if rows is None else keys.take(rows)
        else:
            passes.setdefault((spec.alternatives, spec.needs_data, not spec.measure), []).append(
                spec
            )
    try:
        for together in passes.values():
            columns: list[list[Any]] = [[] for _ in together]
            large = measure_large(shard, indices, together, beat)
            rest = np.delete(indices, list(large)) if large else indices
            for located in _batches(shard, rest, together[0]):
                safe_point()
                beat()
                for column, values in zip(columns, _values(located, together, codec), strict=True):
                    column += values
            for spec, values in zip(together, with_measured(columns, large), strict=True):
                arrays[spec] = _typed(shard, indices, spec, values)
    finally:
        # If the shard was overwritten meanwhile, this error replaces any about a damaged member.
        if isinstance(shard.source, FileSource):
            shard.source.prove_unchanged()
    return arrays


def pages_read(shard: Shard, specs: Sequence[ColumnSpec]) -> list[Ints]:
    """Where in `arena.SHARDS` the first members lie that `extract` copies, if it is mapped."""
    fields = tuple(dict.fromkeys(spec.alternatives for spec in specs if spec.needs_whole_member))
    if not fields or not isinstance(shard.source, MappedSource):
        return []
    count, size = shard.index.count, shard.index.about.shard_bytes
    rows = np.arange(min(count, _SAMPLES_AT_ONCE))
    # Small samples leave no page out. A cold disk needs the members, to prefetch them in runs.
    if size < count * _PAGE_STEP_BYTES and not paging.disk.is_cold():
        return [shard.source.offset + np.arange(0, size * len(rows) // count, _PAGE_STEP_BYTES)]
    table = locate_in(shard, shard.first + rows, fields).table
    # Only the start of a large member, or the shards ahead could fill the page cache.
    shard.source.prefetch_runs(
        table.starts, np.minimum(table.ends, table.starts + _PAGE_STEP_BYTES)
    )
    return [table.starts + table.offsets]


def no_beat() -> None:
    """For work that no other process waits for."""


def typed(spec: ColumnSpec, values: list[Any]) -> pa.Array:
    """Keys and measures have their type even where there is no value. Raises `MisfitError`."""
    if spec.is_key or spec.measure:
        number = pa.float64() if spec.measure == "seconds" else pa.int64()
        return as_array(values, pa.string() if spec.is_key else number)
    return as_array(values)


def _keys(shard: Shard, codec: NameCodec) -> pa.Array:
    if codec.encoding == "utf-8":
        offsets = np.append(0, shard.index.rows[:, 3].cumsum()).astype(np.int32)
        buffers = map(pa.py_buffer, (offsets, shard.index.keys.replace(b"\0", b"")))
        with suppress(pa.ArrowInvalid):
            keys = pa.StringArray.from_buffers(shard.index.count, *buffers)
            keys.validate(full=True)
            return keys
    try:
        return pa.array(shard.all_keys(), pa.string())
    except UnicodeEncodeError as error:
        raise ShardError(
            f"{shard.ref.label}: the key {error.object!r} is not {codec.encoding}, and a table "
            'holds only valid text. Pass the right encoding=, or errors="latin-1".'
        ) from None


def _batches(shard: Shard, indices: Ints, spec: ColumnSpec) -> Iterator[Located]:
    fields = (spec.alternatives,)
    for start in range(0, len(indices), _SAMPLES_AT_ONCE):
        some = indices[start : start + _SAMPLES_AT_ONCE]
        located = locate_in(shard, some, fields)
        sizes = located.table.ends - located.table.starts
        if sizes.sum() <= _BYTES_AT_ONCE or not _is_copied(located, spec):
            yield located
            continue
        budgets = np.bincount(located.table.owners, sizes, len(some)).cumsum() // _BYTES_AT_ONCE
        for part in np.split(some, np.flatnonzero(np.diff(budgets)) + 1):
            yield locate_in(shard, part, fields)


def _values(located: Located, specs: Sequence[ColumnSpec], codec: NameCodec) -> list[list[Any]]:
    """For each spec, a value for each sample."""
    columns: list[list[Any]] = [[None] * len(located.indices) for _ in specs]
    for field, members in _members(located, specs[0], codec).items():
        data, places = members.values, members.places
        try:
            found = [data] if specs[0].measure == BYTES else column_values(field, data, specs)
        except DamagedMemberError as damage:
            index = int(located.indices[places[damage.row] if places else damage.row])
            error = FieldError.decoding(field, damage.cause)
            raise _at(located.shards[0], index, error) from damage.cause
        if places is None:
            return found
        for column, values in zip(columns, found, strict=True):
            for place, value in zip(places, values, strict=True):
                column[place] = value
    return columns


def _is_copied(located: Located, spec: ColumnSpec) -> bool:
    """False if only a header is needed from a memory-mapped shard, and no hash must be checked."""
    if located.members.sparse or not spec.measure:
        return True
    source = located.shards[0].source
    return spec.needs_data and (not isinstance(source, MappedSource) or source.checks_all)


def _members(located: Located, spec: ColumnSpec, codec: NameCodec) -> dict[str, Column]:
    """For each field its members' bytes, or for `@bytes` their sizes."""
    table, source = located.table, located.shards[0].source
    if not located.members.sparse:
        if not spec.needs_data:
            return by_field(located, (table.ends - table.starts).tolist())
        if isinstance(source, MappedSource) and len(table.starts):
            if source.checks_all:
                return by_field(located, copy_members(source, table))
            columns = by_field(located, [])
            for field, part in located.members.fields.items():
                in_place: Any = MembersInPlace(source, table.take(part))
                columns[field] = Column(in_place, columns[field].places)
            return columns
    columns = gather(located, codec).columns
    if spec.measure == BYTES:
        return {
            field: Column(list(map(len, column.values)), column.places)
            for field, column in columns.items()
        }
    return columns


def _typed(shard: Shard, indices: Ints, spec: ColumnSpec, values: list[Any]) -> pa.Array:
    try:
        return typed(spec, values)
    except MisfitError as misfit:
        error = SampleError(
            f"its value {reprlib.repr(values[misfit.row])} does not fit the column {str(spec)!r}: "
            f"{misfit}. Ask for a part that is alike in all samples, or use ds.column"
        )
        raise _at(shard, int(indices[misfit.row]), error) from None


def _at(shard: Shard, index: int, error: SampleError) -> SampleError:
    return in_context(error, Identity(index, shard.key(index), shard.all_fields(index), shard.ref))
