"""What one process of a dataset learns about a host, kept for the others and for later workers."""

import os
import time
from contextlib import suppress
from pathlib import Path

from wids.cache.directory import Cache
from wids.files import atomic_write
from wids.index import container
from wids.index.container import DamagedIndexError

_MAGIC, _FILE_NAME = b"WIDSNOTE", "v1-note.copy"
_MAX_IN_MEMORY = 16_384


class SharedNotes:
    """Short texts by key, which a dataset's processes share through the cache.

    Workers that start during an outage must know that the host answered earlier workers, and the
    Hub's quota does not allow each worker to resolve each shard. Notes that are older than this
    object are ignored, so make it in the parent process.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._since = time.time()
        self._in_memory: dict[str, str] = {}
        """Serves where the cache cannot be written, or has been cleared."""

    def get(self, key: str) -> str | None:
        stored = self._cache.index_entry(f"note {key}").read(_FILE_NAME)
        try:
            written, text = (stored[span].decode() for span in container.unpack(_MAGIC, stored, 2))
        except DamagedIndexError:
            return self._in_memory.get(key)
        return text if float(written) >= self._since else self._in_memory.get(key)

    def __setitem__(self, key: str, text: str) -> None:
        if len(self._in_memory) < _MAX_IN_MEMORY or key in self._in_memory:
            self._in_memory[key] = text
        note = container.pack(_MAGIC, [repr(time.time()).encode(), text.encode()])
        # A note is a kilobyte at most. `Cache.save` would take a lock, and block the event loop.
        path = Path(self._cache.index_entry(f"note {key}").path, _FILE_NAME)
        with suppress(OSError):
            (drafts := self._cache.space.drafts).mkdir(parents=True, exist_ok=True)
            with atomic_write(path, durable=False, scratch=drafts) as file:
                os.chmod(file.name, 0o600)  # a signed URL lets anyone read the file
                file.write(note)
