"""The disk cache's layout. `room` keeps it within its limit.

    wids-v1/shards/<hash>/    one downloaded or unpacked shard, and its indexes
    wids-v1/indexes/<hash>/   what is known of a shard or descriptor that is stored elsewhere
    wids-v1/held              a running total of the bytes under shards/, never too low
    wids-v1/drafts/           files being written
    wids-v1/locks/            empty files, never deleted: that would admit a second holder

Locks only save work. Correctness rests on unique draft names and atomic renames.
"""

import hashlib
import os
import re
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wids.files import Buffer, atomic_write, map_file

if TYPE_CHECKING:
    from filelock import BaseFileLock

KEEP_MARK = "keep"
_HASH = "[0-9a-f]{32}"
_OUR_FILE = re.compile(rf"\d+-{_HASH}-({_HASH})?-\d+\.tar|v\d+[-\w]*\.(idx|list|copy)|{KEEP_MARK}")
_SHARD_DRAFT = re.compile(rf"({_HASH})\.{_HASH}")
_SMALL_DRAFT = re.compile(rf"\.{_HASH}\.tmp")
_SMALL_DRAFT_SECONDS = 60
_LOCK_DIGITS = 4
"""Folders whose names begin alike share a lock, which bounds the number of lock files."""


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


class Folder:
    """The files that the cache keeps about one URL. Any of them may vanish at any time."""

    __slots__ = ("cache", "path")

    def __init__(self, cache: "Cache", path: str) -> None:
        self.cache = cache
        self.path = path

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def files(self) -> list[str]:
        """The names of the files here that wids wrote."""
        return [name for name in _list(self.path) if _OUR_FILE.fullmatch(name)]

    def load(self, name: str) -> Buffer:
        try:
            with open(os.path.join(self.path, name), "rb", buffering=0) as file:
                return map_file(file)
        except OSError:
            return b""

    def save(self, name: str, data: bytes) -> Buffer:
        try:
            self.cache.drafts.mkdir(parents=True, exist_ok=True)
            with atomic_write(
                Path(self.path, name), durable=False, scratch=self.cache.drafts
            ) as file:
                file.write(data)
        except OSError:
            return data
        return self.load(name) or data

    def touch(self) -> None:
        """Mark as just used. The folder's time serves, so that the shard's own stays as it is."""
        with suppress(OSError):
            os.utime(self.path)

    def delete(self, *, but: Container[str] = ()) -> None:
        for name in self.files():
            if name not in but:
                with suppress(OSError):
                    os.unlink(os.path.join(self.path, name))
        with suppress(OSError):
            os.rmdir(self.path)


class Holding(NamedTuple):
    used_ns: int
    size: int
    kept: bool
    folder: Folder


class Cache:
    """A place and a limit. Making one touches no file."""

    def __init__(self, directory: str | os.PathLike[str] | None, size: float | str | None) -> None:
        chosen = directory or os.environ.get("WIDS_CACHE")
        if not chosen:
            import platformdirs

            chosen = platformdirs.user_cache_dir("wids")
        self.directory = os.path.abspath(os.path.expanduser(chosen))
        self.limit = _parse_size(
            os.environ.get("WIDS_CACHE_SIZE") or None if size is None else size
        )
        self.root = os.path.join(self.directory, "wids-v1")
        self.drafts = Path(self.root, "drafts")

    def shard_folder(self, url: str) -> Folder:
        return Folder(self, os.path.join(self.root, "shards", digest(url)))

    def index_folder(self, url: str) -> Folder:
        return Folder(self, os.path.join(self.root, "indexes", digest(url)))

    def lock(self, name: str) -> "BaseFileLock":
        """A new lock object for a folder's name, or for "room"."""
        from filelock import FileLock

        os.makedirs(os.path.join(self.root, "locks"), exist_ok=True)
        return FileLock(os.path.join(self.root, "locks", name[:_LOCK_DIGITS]))

    def holdings(self, kind: str = "shards") -> Iterator[Holding]:
        """What is under "shards" or "indexes"."""
        for name in _list(os.path.join(self.root, kind)):
            folder = Folder(self, os.path.join(self.root, kind, name))
            if re.fullmatch(_HASH, name):
                with suppress(OSError):
                    files = folder.files()
                    size = sum(os.path.getsize(os.path.join(folder.path, file)) for file in files)
                    yield Holding(
                        os.stat(folder.path).st_mtime_ns, size, KEEP_MARK in files, folder
                    )

    def sweep_drafts(self, *, of: str = "") -> list[os.stat_result]:
        """Delete the drafts of dead writers, and of the folder whose lock the caller just took."""
        live = []
        abandoned_before = time.time() - _SMALL_DRAFT_SECONDS
        for name in _list(self.drafts):
            path = self.drafts / name
            with suppress(OSError):
                status = path.stat()
                if match := _SHARD_DRAFT.fullmatch(name):
                    if match[1][:_LOCK_DIGITS] == of[:_LOCK_DIGITS] or self._is_unlocked(match[1]):
                        path.unlink()
                    else:
                        live.append(status)
                elif _SMALL_DRAFT.fullmatch(name) and status.st_mtime < abandoned_before:
                    path.unlink()
        return live

    def clear(self) -> None:
        """Delete all that wids stored, kept shards too. Open datasets go on reading."""
        self.sweep_drafts()
        for kind in ("shards", "indexes"):
            for held in self.holdings(kind):
                held.folder.delete()

    def _is_unlocked(self, name: str) -> bool:
        try:
            with self.lock(name).acquire(timeout=0):
                return True
        except TimeoutError:
            return False


def _list(folder: str | Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _parse_size(size: float | str | None) -> int | None:
    if size is None:
        return None
    if isinstance(size, str):
        import humanfriendly

        with suppress(humanfriendly.InvalidSize):
            size = humanfriendly.parse_size(size)
    if isinstance(size, str) or not size >= 0:
        raise ValueError(f'cache_size must be bytes, or text such as "200GB", not {size!r}')
    return int(min(size, 1 << 62))
