"""Writing a copy of a shard into the cache."""

import os
import shutil
import sys
import tempfile
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from wids.cache.directory import Cache
from wids.cache.entry import KEEP_MARK, CacheEntry
from wids.cache.lock import Lock
from wids.cache.shard_file import Provenance, ShardFile
from wids.waiting import Wait

_POLL_SECONDS = 0.05


class NoRoomError(Exception):
    """A download that nobody waits for does not fit the cache."""


@dataclass(frozen=True)
class Destination:
    """Where a download goes: a cache entry whose lock the caller holds, and how to fill it."""

    cache: Cache
    entry: CacheEntry
    lock: Lock
    shard: str
    """As messages name it."""
    counts: Counter[str]
    keep: bool
    spare: Container[str] | None
    """If set, this is background work: it evicts none of these entries, and gives up for lack of
    room. Otherwise a reader is waiting, and a copy that does not fit is kept outside the cache."""

    def draft_path(self) -> Path | None:
        """A new name to write under, if the cache can be written at all."""
        drafts = self.cache.space.drafts
        with suppress(OSError):
            drafts.mkdir(parents=True, exist_ok=True)
        is_writable = os.access(drafts, os.W_OK)
        return drafts / f"{self.entry.name}.{uuid.uuid4().hex}" if is_writable else None


class Draft:
    """A copy being written. The size of its file tells other processes what room it reserves."""

    def __init__(self, destination: Destination) -> None:
        self._to = destination
        self._space = destination.cache.space
        self._path = destination.draft_path()
        self._reserved = self.size = self._evictions = 0
        self._finished = False
        try:
            self.file: BinaryIO = open(self._path or "", "x+b", buffering=0)  # noqa: SIM115
        except OSError:
            self._leave_cache(f"{destination.cache.directory} cannot be written. Set cache_dir")
            self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._finished:
            self.file.close()
        self._unlink()

    def begin(self, size: int) -> None:
        """Start again from the first byte. Reserves `size`, waiting for other drafts if need be."""
        self.size = self.file.seek(0)
        if not self._reserve(size, wait=self._to.spare is None and not self._reserved):
            self._overflow(size)
            with suppress(OSError):
                here, there = map(shutil.disk_usage, (self._space.root, tempfile.gettempdir()))
                if there.free > here.free:
                    self.file, full = tempfile.TemporaryFile(buffering=0), self.file  # noqa: SIM115
                    full.close()

    def write(self, chunk: bytes) -> None:
        size = self.size + len(chunk)
        if size > self._reserved and not (self._reserve(size + size // 8) or self._reserve(size)):
            self._overflow(size)
        rest = memoryview(chunk)
        while rest:
            rest = rest[self.file.write(rest) :]
        self.size = size
        self._to.lock.beat()

    def trim(self) -> None:
        self._reserved = self.file.truncate(self.size)

    def finish(self, provenance: Provenance) -> ShardFile:
        """Publish the copy in place of any other version, and return it open."""
        self.trim()
        path = None
        if self._path is not None:
            os.fsync(self.file.fileno())
            # If the cache was deleted meanwhile, the open file still serves this process.
            with suppress(OSError), self._space.lock():
                path = self._publish(self._path, provenance)
        self._finished = True
        copy = ShardFile(self.file, path, provenance, self._to.entry, is_new=True)
        copy.is_crowding = path is None or self._evictions > 0
        if hasattr(os, "fstatvfs"):
            disk = os.fstatvfs(self.file.fileno())
            copy.filled_disk = disk.f_bavail * disk.f_frsize < 2 * self.size
        return copy

    def _publish(self, draft: Path, provenance: Provenance) -> str:
        entry = self._to.entry
        # Set the mtime into the past, so that even a write in this same second changes it.
        written = int(time.time()) // 2 * 2 - 2
        os.utime(draft, (written, written))
        self._space.add(self.size)
        entry.delete(but=[KEEP_MARK])
        os.makedirs(entry.path, exist_ok=True)
        target = os.path.join(entry.path, provenance.file_name(written))
        if sys.platform == "win32":  # it renames no open file
            self.file.close()
        os.replace(draft, target)
        if self.file.closed:
            self.file = open(target, "rb", buffering=0)  # noqa: SIM115
        return target

    def _reserve(self, size: int, *, wait: bool = False) -> bool:
        waiting = Wait(f"other downloads to leave room for {self._to.shard}")
        while self._path is not None and size > self._reserved:
            with self._space.lock():
                lacking = in_drafts = 0
                with suppress(FileNotFoundError):  # the cache is being deleted, so there is room
                    lacking, in_drafts, evictions = self._space.make_room(
                        size - self._reserved, self._to.spare or ()
                    )
                    self._to.counts["evictions"] += evictions
                    self._evictions += evictions
                if not lacking or self._to.keep:
                    self._reserved = self.file.truncate(size)
                    break
            # A stopped process keeps its draft, so this wait needs an end of its own.
            if not wait or lacking > in_drafts or waiting.seconds > self._to.lock.patience:
                return False
            waiting.sleep(_POLL_SECONDS)
            self._to.lock.beat()
        return True

    def _overflow(self, size: int) -> None:
        limit = self._space.limit
        stated = "the free space on its disk" if limit is None else f"{limit} bytes"
        self._leave_cache(
            f"its limit ({stated}) has no room for {size} more bytes. Raise cache_size"
        )

    def _leave_cache(self, reason: str) -> None:
        if self._to.spare is not None:
            raise NoRoomError
        warnings.warn(
            f"{self._to.shard} is read outside the cache, so each process makes its own copy: "
            f"{reason}.",
            stacklevel=1,
        )
        self._unlink()

    def _unlink(self) -> None:
        if self._path is not None:
            with suppress(OSError):
                self._path.unlink()
        self._path = None
