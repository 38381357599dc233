"""Columns in the cache: one file for each, which all processes map."""

from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa

from wids.cache.directory import Cache, digest
from wids.cache.entry import Loaded
from wids.cache.indexes import load_or_make
from wids.index import container
from wids.tables.columns import ColumnSpec
from wids.tables.extract import Arrays, Beat

_MAGIC = b"WIDSARRW"


def kept_columns(
    cache: Cache,
    version: str,
    specs: Sequence[ColumnSpec],
    make: Callable[[Sequence[ColumnSpec], Beat], Arrays],
    what: str,
) -> dict[ColumnSpec, pa.ChunkedArray]:
    """The columns of the shards that `version` names. One call of `make` gives all that lack."""
    entry = cache.index_entry(f"columns {version}")
    found: dict[ColumnSpec, pa.ChunkedArray] = {}

    def make_with_others(spec: ColumnSpec, beat: Beat) -> bytes:
        held = {*entry.files(), *map(_file_name, [spec, *found])}
        others = [other for other in specs if _file_name(other) not in held]
        made = make([spec, *others], beat)
        for other in others:
            found[other] = _parse(cache.save(entry, _file_name(other), _pack(made.pop(other))))
        return _pack(made[spec])

    for spec in specs:
        if spec not in found:
            making = partial(make_with_others, spec)
            found[spec] = load_or_make(cache, entry, _file_name(spec), _parse, making, what)
    return found


def _file_name(spec: ColumnSpec) -> str:
    return f"v1-column-{digest(str(spec))}.idx"


def _pack(array: pa.Array | pa.ChunkedArray) -> bytes:
    table, sink = pa.table({"": array}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return container.pack(_MAGIC, [sink.getvalue()])


def _parse(loaded: Loaded) -> pa.ChunkedArray:
    (section,) = container.unpack(_MAGIC, loaded.buffer, 1)
    return pa.ipc.open_stream(pa.py_buffer(memoryview(loaded.buffer)[section])).read_all()[0]
