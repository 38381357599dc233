"""One entry of the cache: a folder with the files that are kept about one URL or path."""

import os
import re
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wids import arena, mounts
from wids.files import Buffer, map_file

KEEP_MARK = "keep"
HASH = "[0-9a-f]{32}"
_OUR_FILE = re.compile(rf"\d+-{HASH}-({HASH})?-\d+\.tar|v\d+[-\w]*\.(idx|list|copy)|{KEEP_MARK}")
_MIN_OWN_MAP_BYTES = 256 << 10
"""Once the arena is full, smaller files are read, since a process can have only so many mmaps."""


class Usage(NamedTuple):
    entry: "CacheEntry"
    used_ns: int
    size: int
    kept: bool


class Loaded(NamedTuple):
    buffer: Buffer
    offset: int = -1
    """Where the buffer begins in `arena.INDEXES`, if it lies there."""


class CacheEntry:
    """Any of its files may vanish at any time."""

    __slots__ = ("path",)

    def __init__(self, path: str) -> None:
        self.path = path

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def files(self) -> list[str]:
        """The names of the files here that wids wrote."""
        return [name for name in list_folder(self.path) if _OUR_FILE.fullmatch(name)]

    def usage(self) -> Usage:
        files = self.files()
        size = sum(os.path.getsize(os.path.join(self.path, file)) for file in files)
        return Usage(self, os.stat(self.path).st_mtime_ns, size, KEEP_MARK in files)

    def read(self, name: str) -> bytes:
        """A file's bytes, or none."""
        try:
            data = Path(self.path, name).read_bytes()
        except OSError:
            return b""
        self.touch()
        return data

    def load(self, name: str) -> Loaded:
        """`read`, but memory-mapped where that is safe, so that all processes share the bytes."""
        try:
            with open(os.path.join(self.path, name), "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                self.touch()
                if not mounts.is_network(status.st_dev):
                    with suppress(OSError):
                        if mapping := arena.INDEXES.map(file, status.st_size):
                            return Loaded(mapping.view, mapping.offset)
                        if status.st_size >= _MIN_OWN_MAP_BYTES:
                            return Loaded(map_file(file))
                return Loaded(file.readall())
        except OSError:
            return Loaded(b"")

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


def list_folder(folder: str | Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
