"""A shard as an open, plain tar file on this machine: the user's own, or a copy of it."""

import os
import time
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from wids.cache.entry import CacheEntry
from wids.files import Stamp
from wids.tar.members import Members

_TOUCH_SECONDS = 1.0


class Provenance(NamedTuple):
    """What a copy was made from. It is in the copy's file name, so both appear in one rename."""

    stored_bytes: int
    """The size of the shard where it came from, compressed or not."""
    version: str = ""
    md5sum: str = ""
    """Of a download as it was stored. Always known if that was compressed."""

    def file_name(self, mtime: int) -> str:
        return "-".join(map(str, [*self, mtime])) + ".tar"

    @classmethod
    def of_file_name(cls, name: str) -> "Provenance":
        size, version, md5sum, _ = name.split("-")
        return cls(int(size), version, md5sum)


@dataclass(eq=False)
class ShardFile:
    """Closing `file` is the caller's job. The rest stays useful after that."""

    file: BinaryIO
    path: str | None
    """None for a copy that the cache could not take. It lasts while it is open or mapped."""
    provenance: Provenance
    entry: CacheEntry | None = None
    """For a copy: its place in the cache."""
    original: "ShardFile | None" = None
    """For an unpacked copy of a local shard: the user's compressed file."""
    is_new: bool = False
    """Whether this is a copy that was made just now."""
    is_crowding: bool = False
    """For a new copy: whether it evicted others, or did not fit."""
    filled_disk: bool = False
    """For a new copy: whether its disk has hardly room for another."""
    members: Members | None = None
    """What the check of a new copy found, so that indexing need not scan it again."""
    stamp: Stamp = field(init=False)
    device: int = field(init=False)
    _touched: float = field(init=False, default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.stamp = Stamp.of(self.file.fileno())
        self.device = os.fstat(self.file.fileno()).st_dev

    def has_changed(self, descriptor: int | None = None) -> bool:
        """Whether the bytes may differ from those at opening. Marks a copy as recently used.

        It looks at the open `descriptor` if one is given, and else at the path.
        """
        if self.original is not None and self.original.has_changed():
            return True
        if self.entry is not None and time.monotonic() > self._touched + _TOUCH_SECONDS:
            self._touched = time.monotonic()
            self.entry.touch()
        target = self.path if descriptor is None else descriptor
        try:
            return target is not None and not self.is_same(Stamp.of(target))
        except OSError:
            # An evicted copy stays as it was. The user's file may have been moved and written to.
            return self.entry is None

    def is_same(self, stamp: Stamp) -> bool:
        if self.entry is None:
            return stamp == self.stamp
        # Eviction changes a copy's ctime. Its mtime is dated back, so any write shows there.
        return (stamp.size, stamp.mtime_ns) == (self.stamp.size, self.stamp.mtime_ns)

    def is_evicted(self) -> bool:
        return self.entry is not None and self.path is not None and not os.path.exists(self.path)
