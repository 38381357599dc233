"""The disk cache: where it is, and its layout.

    wids-v1/shards/<hash>/    an entry: one downloaded or unpacked shard, and its indexes
    wids-v1/indexes/<hash>/   an entry: what is known of something that is stored elsewhere
    wids-v1/held              a running total of the entries' bytes, never too low
    wids-v1/drafts/           files being written
    wids-v1/locks/            one file for each lock that is held

All of it may be deleted at any time. Correctness rests on unique draft names and atomic renames.
"""

import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from wids.cache.entry import CacheEntry, Loaded
from wids.cache.evict import Space
from wids.cache.lock import Lock
from wids.files import atomic_write
from wids.waiting import stall_seconds

_FULL_SECONDS = 60
"""Once no eviction can make room, indexes do not list the whole cache again for this long."""


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


class Cache:
    """A place and a limit."""

    def __init__(self, directory: str | os.PathLike[str] | None, size: float | str | None) -> None:
        chosen = directory or os.environ.get("WIDS_CACHE") or _default_directory()
        self.directory = os.path.abspath(os.path.expanduser(chosen))
        size = os.environ.get("WIDS_CACHE_SIZE") or None if size is None else size
        limit = None if size is None else as_bytes(size)
        self.space = Space(_root_in(self.directory), limit)
        self._full_until = 0.0

    def shard_entry(self, url: str) -> CacheEntry:
        return CacheEntry(os.path.join(self.space.root, "shards", digest(url)))

    def index_entry(self, subject: str) -> CacheEntry:
        return CacheEntry(os.path.join(self.space.root, "indexes", digest(subject)))

    def lock(self, entry: CacheEntry, what: str) -> Lock:
        """The lock for filling an entry. `what` completes "Waiting for another process to"."""
        return Lock(self.space.lock_path(entry.name), what, stall_seconds())

    def save(self, entry: CacheEntry, name: str, data: bytes) -> Loaded:
        """Store an index or the like. Return it as `entry.load` does, or else `data` itself.

        It evicts to make room. Where that cannot help it is stored all the same, since it is small
        and saves each process a scan.
        """
        if self.save_all([(entry, name, data)]):
            loaded = entry.load(name)
            if len(loaded.buffer) == len(data):
                return loaded
        return Loaded(data)

    def save_all(self, files: Sequence[tuple[CacheEntry, str, bytes]]) -> bool:
        """`save` for many files, making room once. Returns whether they were all stored."""
        size, spare = sum(len(data) for *_, data in files), {entry.name for entry, *_ in files}
        with suppress(OSError):
            with self.space.lock():
                is_full = time.time() < self._full_until
                if not is_full and self.space.make_room(size, spare).lacking_bytes:
                    self._full_until = time.time() + _FULL_SECONDS
                self.space.add(size)
            self.space.drafts.mkdir(exist_ok=True)
            for entry, name, data in files:
                path = Path(entry.path, name)
                with atomic_write(path, durable=False, scratch=self.space.drafts) as file:
                    file.write(data)
            return True
        return False

    def clear(self) -> None:
        """Delete all that wids stored, kept shards too. Open datasets go on reading."""
        self.space.sweep_drafts()
        for usage in self.space.usages():
            usage.entry.delete()


def _default_directory() -> str:
    import platformdirs

    with suppress(RuntimeError):
        if os.path.isabs(directory := platformdirs.user_cache_dir("wids")):
            return directory
    # A container may give its user no home. In the shared folder, trust only a folder of our own.
    shared = Path(tempfile.gettempdir(), f"wids-{os.getuid()}")
    shared.mkdir(0o700, exist_ok=True)
    return str(shared) if shared.lstat().st_uid == os.getuid() else tempfile.mkdtemp(prefix="wids-")


def _root_in(directory: str) -> str:
    """Where another user made the usual folder and we may not write there, one beside it."""
    root = os.path.join(directory, "wids-v1")
    if sys.platform == "win32" or not os.path.isdir(root) or os.access(root, os.W_OK):
        return root
    return f"{root}-{os.getuid()}" if os.access(directory, os.W_OK) else root


def as_bytes(size: float | str) -> int:
    """A number of bytes, given one or text such as "200GB" or "3e9"."""
    with suppress(ValueError):
        size = float(size)
    if isinstance(size, str):
        import humanfriendly

        with suppress(humanfriendly.InvalidSize):
            size = humanfriendly.parse_size(size)
    if isinstance(size, str) or not size >= 0:
        raise ValueError(f'cache_size must be bytes, or text such as "200GB", not {size!r}')
    return int(min(size, 1 << 62))
