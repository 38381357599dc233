"""Columns in the cache: one file for each, which all processes memory-map."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from time import monotonic

import pyarrow as pa

from wids.cache.directory import Cache, digest
from wids.cache.entry import CacheEntry, Loaded
from wids.cache.indexes import load_or_make
from wids.index import container
from wids.index.container import DamagedIndexError
from wids.tables.columns import ColumnSpec
from wids.tables.extract import Arrays, Beat

_MAGIC = b"WIDSARRW"
_STREAM_OPTIONS = pa.ipc.IpcWriteOptions()
_SAVE_SECONDS = 1.0
"""The most work that a killed process loses, besides the shards that it was reading."""
_SAVE_FILES = 16
"""Saving these overlaps with the page faults of later shards, which saving at the end would not."""


def cached_columns(
    cache: Cache,
    version: str,
    specs: Sequence[ColumnSpec],
    make: Callable[[Sequence[ColumnSpec], Beat], Arrays],
    what: str,
) -> dict[ColumnSpec, pa.ChunkedArray]:
    """The columns of the shards in state `version`. One `make` gives all that are not cached."""
    entry = _entry(cache, version)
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


def uncached(cache: Cache, version: str, specs: Sequence[ColumnSpec]) -> list[ColumnSpec]:
    entry = _entry(cache, version)
    return [spec for spec in specs if not _holds(entry, spec)]


class Sweep:
    """`cached_columns` for each of many shards, in a process that holds the lock for them all.

    It takes no further lock and saves in batches: for a small shard, those cost as much as reading.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._unsaved: deque[tuple[CacheEntry, str, bytes]] = deque()
        self._save_at = monotonic() + _SAVE_SECONDS

    def __enter__(self) -> "Sweep":
        return self

    def __exit__(self, *exception: object) -> None:
        self._save()

    def columns(
        self,
        version: str,
        specs: Sequence[ColumnSpec],
        make: Callable[[Sequence[ColumnSpec]], Arrays],
    ) -> Arrays:
        """Safe from threads."""
        entry, found = _entry(self._cache, version), {}
        for spec in specs:
            if _holds(entry, spec):
                with suppress(DamagedIndexError):
                    found[spec] = _parse(entry.load(_file_name(spec))).chunk(0)
        made = make(due) if (due := [spec for spec in specs if spec not in found]) else {}
        self._unsaved.extend([(entry, _file_name(spec), _pack(made[spec])) for spec in due])
        if len(self._unsaved) >= _SAVE_FILES or monotonic() > self._save_at:
            self._save()
        return found | made

    def _save(self) -> None:
        self._save_at, files = monotonic() + _SAVE_SECONDS, []
        with suppress(IndexError):  # it is empty, also if another thread was quicker
            while True:
                files.append(self._unsaved.popleft())
        if files:
            self._cache.save_all(files)


def _entry(cache: Cache, version: str) -> CacheEntry:
    return cache.index_entry(f"columns {version}")


def _holds(entry: CacheEntry, spec: ColumnSpec) -> bool:
    return os.path.exists(os.path.join(entry.path, _file_name(spec)))


@lru_cache(256)
def _file_name(spec: ColumnSpec) -> str:
    return f"v1-column-{digest(str(spec))}.idx"


def _pack(array: pa.Array | pa.ChunkedArray) -> bytes:
    table, sink = pa.Table.from_arrays([array], [""]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=_STREAM_OPTIONS) as writer:
        writer.write_table(table)
    return container.pack(_MAGIC, [sink.getvalue()])


def _parse(loaded: Loaded) -> pa.ChunkedArray:
    (section,) = container.unpack(_MAGIC, loaded.buffer, 1)
    return pa.ipc.open_stream(pa.py_buffer(memoryview(loaded.buffer)[section])).read_all()[0]
