"""A side file for each shard, such as "{stem}.parquet", opened when that shard is first read."""

import logging
import threading
import uuid
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from wids import urls
from wids.cache.entry import Loaded
from wids.cache.indexes import load_or_make
from wids.errors import WidsError
from wids.forking import delay_fork
from wids.index import container
from wids.index.container import DamagedIndexError
from wids.ints import Ints
from wids.joins.contents import Contents
from wids.joins.csv_text import SeenTypes
from wids.joins.matching import Matched, Matcher, Target
from wids.joins.side_table import SideTable, is_csv, read_files
from wids.joins.source import ShardsByNumber
from wids.joins.values import Values
from wids.process import ThreadPool, in_threads, per_process
from wids.rows.rows import Rows
from wids.rows.shard import Shard
from wids.rows.versions import stamp_of

logger = logging.getLogger("wids")

STEM = "{stem}"
_MAGIC, _FILE_NAME = b"WIDSSIDE", "v2-side.idx"
_MAX_OPEN = 16_384
_FILES_AT_ONCE = 16

_lock = per_process(threading.Lock)
_background = per_process(lambda: ThreadPool(4, "wids-prefetch"))


class _Matched(NamedTuple):
    checksum: int
    """Of the shard's index that `rows` were found for."""
    contents: Contents
    rows: Any


class ShardFiles:
    """Implements `Side`. A file is parsed once a machine, then memory-mapped from the cache."""

    datasets: Sequence[Rows] = ()

    def __init__(
        self, matcher: Matcher, template: str, key_names: Sequence[str], prefix: str
    ) -> None:
        self._arguments = matcher, template, key_names, prefix
        self._matcher, self._template, self._key_names, self._prefix = self._arguments
        self._whole = matcher.left.whole
        self.label = urls.redact(template)
        self.is_remote = not urls.is_local(template) or self._whole.layout.remote
        self._open: dict[int, _Matched] = {}
        self._csv_types = SeenTypes()

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardFiles, self._arguments

    def locate(
        self, numbers: Ints, shards: Sequence[Shard], indices: Ints, checksums: Ints | None = None
    ) -> list[Matched]:
        by_number = dict(zip(numbers.tolist(), shards, strict=True))
        matched, pieces = self._matched(by_number), []
        for number, places in self._whole.numbering.by_shard(indices):
            _, contents, all_rows = matched[number]
            rows = all_rows[indices[places] - by_number[number].first]
            is_found = rows >= 0
            pieces.append(Matched(contents, places[is_found], rows[is_found]))
        return pieces

    def locate_one(self, number: int, shard: Shard, index: int) -> tuple[Contents, int] | None:
        _, contents, rows = self._matched({number: shard})[number]
        return (contents, row) if (row := rows.item(index - shard.first)) >= 0 else None

    def names(self, shards: ShardsByNumber, *, open_files: bool) -> set[str]:
        matched = self._matched(shards) if open_files else {}
        return {name for each in matched.values() for name in each.contents.names}

    def describe(self, number: int) -> str:
        return self._target(number, ()).describe()

    def prefetch(self, indices: Ints) -> None:
        def fetch(number: int) -> None:
            try:
                self._table(self._url(number))
            except WidsError as error:  # the read meets it again
                logger.debug("prefetch left out a side file: %s", error)

        if self.is_remote:
            for number in dict.fromkeys(self._whole.numbering.shards_of(indices).tolist()):
                if number not in self._open:
                    _background().submit(fetch, number)

    def forget(self) -> None:
        self._open = {}

    def _matched(self, shards: ShardsByNumber) -> dict[int, _Matched]:
        matched, due = {}, []
        for number, shard in shards.items():
            if (known := self._open.get(number)) and known.checksum == shard.checksum:
                matched[number] = known
            else:
                due.append((number, shard))
        for (number, _), made in zip(
            due, in_threads(self._match, due, _FILES_AT_ONCE), strict=True
        ):
            with _lock():
                matched[number] = self._open[number] = made
                if len(self._open) > _MAX_OPEN:
                    del self._open[next(iter(self._open))]
        return matched

    def _match(self, numbered: tuple[int, Shard]) -> _Matched:
        number, shard = numbered
        target = self._target(number, self._matcher.replaced({number: shard}))
        rows = self._matcher.match({number: shard}, target)
        narrowest = np.min_scalar_type(-len(target.lookup.values) - 1)
        return _Matched(shard.checksum, target.contents, rows.astype(narrowest))

    def _target(self, number: int, replaced: Collection[str]) -> Target:
        url = self._url(number)
        table, label = self._table(url), urls.redact(url)
        if is_csv(url):
            with _lock():
                self._csv_types.check(table.columns, label)
        return table.target(self._prefix, replaced, label)

    def _url(self, number: int) -> str:
        shard = self._whole.catalog[number].url
        folder, stem = urls.parent(shard), urls.shard_stem(shard)
        template = urls.join(folder, self._template)
        is_link = urls.scheme(template) in urls.HTTP_SCHEMES
        return template.replace(STEM, quote(stem) if is_link else stem)

    @delay_fork()
    def _table(self, url: str) -> SideTable:
        store, label = self._whole.store, urls.redact(url)
        state = self._state_of(url)

        def make(_: Callable[[], None]) -> bytes:
            table = read_files([url], store, self._key_names, label)
            return _pack(SideTable.of(table, self._key_names, label), state or "")

        entry = store.cache.index_entry(f"side {store.local_path(url) or url} {self._key_names}")
        parse = partial(_unpack, state=state)
        return load_or_make(store.cache, entry, _FILE_NAME, parse, make, f"read {label}")

    def _state_of(self, url: str) -> str | None:
        """Text that changes whenever the file does; None if a cached copy may serve unchecked."""
        store = self._whole.store
        if (path := store.local_path(url)) is not None:
            if stamp := stamp_of(path):
                stamp.settle()
            return repr(stamp)
        version = store.remote.version(url)
        return version and (repr(version) if version.tag else uuid.uuid4().hex)


def _pack(table: SideTable, state: str) -> bytes:
    batch = pa.record_batch(
        [table.keys.array, *table.columns.columns],
        names=[table.key_name, *table.columns.column_names],
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return container.pack(
        _MAGIC, [state.encode(), table.keys.kind.encode(), bytes(sink.getvalue())]
    )


def _unpack(loaded: Loaded, state: str | None) -> SideTable:
    memory = memoryview(loaded.buffer)
    made_for, kind, stream = (memory[at] for at in container.unpack(_MAGIC, loaded.buffer, 3))
    if state is not None and made_for != state.encode():
        raise DamagedIndexError("it holds an earlier state of the file")
    batch = pa.ipc.open_stream(pa.py_buffer(stream)).read_next_batch()
    keys = Values(batch.column(0), str(kind, "utf-8"))
    return SideTable(batch.column_names[0], keys, batch.remove_column(0))
