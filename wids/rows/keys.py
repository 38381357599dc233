"""Finding samples by key, in a table that is kept in the cache and mapped by all workers."""

from collections.abc import Callable, Iterator
from time import monotonic
from typing import TYPE_CHECKING

import numpy as np

from wids.cache.entry import Loaded
from wids.cache.indexes import load_or_make
from wids.errors import KeyLookupError
from wids.files import Stamp
from wids.forking import delay_fork
from wids.index import container
from wids.rows.rows import Rows
from wids.rows.versions import joint_version, shard_versions, stamp_of
from wids.tar.names import NameTable

if TYPE_CHECKING:
    from wids.rows.shards import ShardRows

_MAGIC, _FILE_NAME = b"WIDSKEYS", "v1-keys.idx"
_PLACES_SHOWN = 10
_RECHECK_COST_FACTOR = 20
"""Looking at all the shards again takes at most a twentieth of the time that passes."""


def index_of(rows: Rows, key: str) -> int:
    """The index of the one sample with this key, or else a `KeyLookupError`."""
    found = rows.find(key)
    if not found and rows.selected is not None and rows.whole.find(key):
        raise KeyLookupError(f"The sample with the key {key!r} is not in this selection.")
    if not found:
        raise KeyLookupError(
            f'No sample has the key {key!r}. A key includes its folders, as in "./train/0001", '
            'and ds.column("__key__") lists them all.'
        )
    if len(found) > 1:
        places = [f"{rows.identify(at).shard.label} (index {at})" for at in found[:_PLACES_SHOWN]]
        more = f", and {len(found) - len(places)} more" if len(found) > len(places) else ""
        raise KeyLookupError(
            f"{len(found)} samples have the key {key!r}: {', '.join(places)}{more}. "
            "Read the one that you mean by its index."
        )
    return found[0]


class KeyTable:
    """The table's name in the cache is a hash of its shards' versions, so it is never stale."""

    def __init__(self) -> None:
        self._table: NameTable | None = None
        self._stamps: dict[str, Stamp | None] = {}
        self._changes = -1
        self._recheck_at = 0.0

    def find(self, rows: "ShardRows", key: str) -> list[int]:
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
    def _load(self, rows: "ShardRows") -> NameTable:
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
