"""One shard's place in the cache: finding the finished copy, or writing one."""

import os
import tempfile
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from wids.cache import evict
from wids.cache.directory import KEEP_MARK, Folder

_POLL_SECONDS = 0.05


class NoRoomError(Exception):
    """A download that nobody waits for does not fit the cache."""


class Label(NamedTuple):
    """What a copy was made from. It is the copy's file name, so both appear in one rename."""

    stored_bytes: int
    version: str
    md5sum: str


class Found(NamedTuple):
    file: BinaryIO
    label: Label
    path: str | None
    """None for a copy that the cache could not take. It lasts while it is open or mapped."""


class Slot:
    def __init__(self, folder: Folder, shard: str, keep: bool, counts: Counter[str]) -> None:
        self.folder = folder
        self.shard = shard
        self.keep = keep
        self.counts = counts
        self.writable = False

    def labels(self) -> dict[Label, str]:
        """The finished copies, with their file names. Takes no lock."""
        parts = [name.split("-") for name in self.folder.files() if name.endswith(".tar")]
        return {Label(int(part[0]), part[1], part[2]): "-".join(part) for part in parts}

    def open(self, label: Label, name: str) -> Found | None:
        """Open a copy, unless it has just been evicted or something has written to it."""
        path = os.path.join(self.folder.path, name)
        with suppress(OSError):
            file = open(path, "rb", buffering=0)  # noqa: SIM115 (the caller closes it)
            if name == _file_name(label, int(os.fstat(file.fileno()).st_mtime)):
                self.mark_used()
                return Found(file, label, path)
            file.close()
        return None

    def mark_used(self) -> None:
        self.folder.touch()
        if self.keep:
            with suppress(OSError):
                Path(self.folder.path, KEEP_MARK).touch()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the one writer on this machine, if the cache can be written at all."""
        cache = self.folder.cache
        with ExitStack() as stack:
            with suppress(OSError):
                stack.enter_context(cache.lock(self.folder.name))
                cache.drafts.mkdir(exist_ok=True)
                cache.sweep_drafts(of=self.folder.name)
                self.writable = os.access(cache.drafts, os.W_OK)
            yield

    def draft_path(self) -> Path | None:
        name = f"{self.folder.name}.{uuid.uuid4().hex}"
        return self.folder.cache.drafts / name if self.writable else None


class Draft:
    """A copy being written. Its file's size is its reservation, which every process can see.

    With `spare`, this is background work: it evicts none of those folders, and gives up for lack
    of room. Otherwise a reader is waiting, and a copy that does not fit leaves the cache.
    """

    def __init__(self, slot: Slot, spare: Container[str] | None) -> None:
        self._slot = slot
        self._spare = spare
        self._path = slot.draft_path()
        self._reserved = 0
        self.size = 0
        if self._path is None:
            self._leave_cache(f"{slot.folder.cache.directory} cannot be written. Set cache_dir")
        self.file: BinaryIO = (
            open(self._path, "x+b", buffering=0)  # noqa: SIM115 (closed on exit, or handed on)
            if self._path
            else tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        )
        self._finished = False

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._finished:
            self.file.close()
        self._unlink()

    def expect(self, size: int) -> None:
        """Reserve the whole size before writing, waiting for other downloads if that helps."""
        if not self._reserve(size, wait=self._spare is None and not self._reserved):
            self._overflow(size)

    def rewind(self) -> None:
        self.size = self.file.seek(0)

    def write(self, chunk: bytes) -> None:
        size = self.size + len(chunk)
        if size > self._reserved and not (self._reserve(size + size // 8) or self._reserve(size)):
            self._overflow(size)
        rest = memoryview(chunk)
        while rest:
            rest = rest[self.file.write(rest) :]
        self.size = size

    def trim(self) -> None:
        self._reserved = self.file.truncate(self.size)

    def finish(self, label: Label) -> Found:
        """Publish the copy in place of any other version, and return it open."""
        self.trim()
        folder, path = self._slot.folder, None
        if self._path is not None:
            os.fsync(self.file.fileno())
            # Dated back, so that even a write in this same second shows.
            written = int(time.time()) // 2 * 2 - 2
            with suppress(OSError), folder.cache.lock("room"):
                evict.add_to_total(folder.cache, self.size)
                folder.delete(but=[KEEP_MARK])
                os.makedirs(folder.path, exist_ok=True)
                os.utime(self._path, (written, written))
                target = os.path.join(folder.path, _file_name(label, written))
                self.file.close()  # Windows renames no open file
                os.replace(self._path, target)
                self.file, path = open(target, "rb", buffering=0), target  # noqa: SIM115
                self._slot.mark_used()
        if self.file.closed:
            raise OSError(f"the finished copy could not be moved into {folder.path}")
        self._finished = True
        return Found(self.file, label, path)

    def _reserve(self, size: int, *, wait: bool = False) -> bool:
        cache = self._slot.folder.cache
        while self._path is not None and size > self._reserved:
            with cache.lock("room"):
                lacking, in_drafts, evictions = evict.make_room(
                    cache, size - self._reserved, self._spare or ()
                )
                self._slot.counts["evictions"] += evictions
                if not lacking or self._slot.keep:
                    self._reserved = self.file.truncate(size)
                    break
            if not wait or lacking > in_drafts:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _overflow(self, size: int) -> None:
        cache = self._slot.folder.cache
        limit = "a tenth of the disk left free" if cache.limit is None else f"{cache.limit} bytes"
        self._leave_cache(
            f"its limit ({limit}) has no room for {size} more bytes. Raise cache_size"
        )

    def _leave_cache(self, reason: str) -> None:
        if self._spare is not None:
            raise NoRoomError
        warnings.warn(
            f"{self._slot.shard} is read outside the cache, so each process makes its own copy: "
            f"{reason}.",
            stacklevel=1,
        )
        self._unlink()

    def _unlink(self) -> None:
        if self._path is not None:
            with suppress(OSError):
                self._path.unlink()
                self._path = None


def _file_name(label: Label, mtime: int) -> str:
    return "-".join(map(str, [*label, mtime])) + ".tar"
