"""Finding samples by key, in a table that is kept in the cache and mapped by all workers."""

from collections.abc import Callable, Iterator
from time import monotonic

import numpy as np

from wids.cache.entry import Loaded
from wids.cache.indexes import load_or_make
from wids.files import Stamp
from wids.forking import delay_fork
from wids.index import container
from wids.rows.shard_list import ShardList
from wids.rows.versions import joint_version, shard_versions, stamp_of
from wids.tar.names import NameTable

_MAGIC, _FILE_NAME = b"WIDSKEYS", "v1-keys.idx"
_RECHECK_COST_FACTOR = 20
"""Looking at all the shards again takes at most a twentieth of the time that passes."""


class KeyTable:
    """The table's name in the cache is a hash of its shards' versions, so it is never stale."""

    def __init__(self) -> None:
        self._table: NameTable | None = None
        self._stamps: dict[str, Stamp | None] = {}
        self._changes = -1
        self._recheck_at = 0.0

    def find(self, rows: ShardList, key: str) -> list[int]:
        while True:
            table = self._table
            if table is None or self._changes != rows.changes or self._have_files_changed():
                table = self._load(rows)
            # Hashes collide. This also looks at the candidates' shards, which may have changed.
            found = [at for at in table.candidates(key) if rows.key(at) == key]
            if self._changes == rows.changes:
                return found

    def _have_files_changed(self) -> bool:
        if (began := monotonic()) < self._recheck_at:
            return False
        changed = any(stamp_of(path) != stamp for path, stamp in self._stamps.items())
        self._recheck_at = began + (monotonic() - began) * _RECHECK_COST_FACTOR
        return changed

    @delay_fork()
    def _load(self, rows: ShardList) -> NameTable:
        cache, changes = rows.store.cache, rows.changes
        stamps: dict[str, Stamp | None] = {}
        versions = shard_versions(rows, stamps=stamps)

        def parse(loaded: Loaded) -> NameTable:
            (words,) = container.unpack(_MAGIC, loaded.buffer, 1)
            return NameTable(np.frombuffer(memoryview(loaded.buffer)[words], "<i8"))

        def make(beat: Callable[[], None]) -> bytes:
            def keys() -> Iterator[list[str]]:
                for shard in rows.each_shard():
                    beat()
                    yield shard.all_keys()

            return container.pack(_MAGIC, [NameTable.of(keys(), len(rows)).words.tobytes()])

        entry = cache.index_entry(f"keys {joint_version(versions)}")
        table = load_or_make(cache, entry, _FILE_NAME, parse, make, "list the dataset's keys")
        self._table, self._stamps, self._changes, self._recheck_at = table, stamps, changes, 0.0
        return table
