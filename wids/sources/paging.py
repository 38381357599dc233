"""Noticing that reads come from the disk, and not from the page cache.

Prefetching a batch (`MADV_WILLNEED`) lets the disk work on all of it at once. It costs a system
call for each sample, which is more than a whole read from the page cache.
"""

import mmap
import sys
from collections.abc import Callable
from time import monotonic

_CALLS_AFTER_ACTIVITY = 512
"""Prefetching goes on for this many system calls after the process last read from a disk."""
_CALLS_AT_START = 32
"""A process begins with this many, which shows whether its shards are in the page cache."""
_BYTES_PER_CALL = 128 << 10
"""Linux reads no more than the device's read-ahead for one call."""
_LOOK_SECONDS = 0.001

if sys.platform == "win32":

    def _disk_activity() -> int:
        return 0

else:
    import resource

    def _disk_activity() -> int:
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return usage.ru_inblock + usage.ru_majflt


class _Disk:
    def __init__(self) -> None:
        self._activity: int | None = None
        self._calls_left = _CALLS_AT_START
        self._next_look = 0.0

    def is_cold(self) -> bool:
        """Whether to prefetch."""
        if (now := monotonic()) > self._next_look:
            self._next_look = now + _LOOK_SECONDS
            earlier, self._activity = self._activity, _disk_activity()
            if earlier not in (None, self._activity):  # imports come before the first look
                self._calls_left = _CALLS_AFTER_ACTIVITY
        return self._calls_left > 0

    def prefetch(self, advise: Callable[[int, int], None], start: int, end: int) -> None:
        """Call `advise` with the start and the size of pieces that cover these bytes."""
        for at in range(start & -mmap.PAGESIZE, end, _BYTES_PER_CALL):
            self._calls_left -= 1
            advise(at, min(_BYTES_PER_CALL, end - at))
        if self._calls_left <= 0:
            self._next_look = 0.0  # these calls may have caused disk reads


disk = _Disk()
