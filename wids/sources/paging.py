"""Noticing that reads come from the disk, and not from the page cache.

Prefetching a batch (`MADV_WILLNEED`) lets the disk work on all of it at once. It costs a system
call for each sample, which is more than a whole read from the page cache.
"""

import mmap
import sys
from collections.abc import Callable
from time import monotonic

_COOLING_ADVICE = 512
"""Prefetching goes on for this many pieces of advice after the disk was last at work."""
_TRIAL_ADVICE = 32
"""A process begins with this many, which shows whether its shards are in the page cache."""
_ADVICE_BYTES = 128 << 10
"""Linux reads no more than the device's read-ahead for one piece of advice."""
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
        self._advice_left = _TRIAL_ADVICE
        self._next_look = 0.0

    def is_cold(self) -> bool:
        """Whether to prefetch."""
        if (now := monotonic()) > self._next_look:
            self._next_look = now + _LOOK_SECONDS
            earlier, self._activity = self._activity, _disk_activity()
            if earlier not in (None, self._activity):  # imports come before the first look
                self._advice_left = _COOLING_ADVICE
        return self._advice_left > 0

    def prefetch(self, advise: Callable[[int, int], None], start: int, end: int) -> None:
        """Call `advise` with the start and the size of pieces that cover these bytes."""
        for at in range(start & -mmap.PAGESIZE, end, _ADVICE_BYTES):
            self._advice_left -= 1
            advise(at, min(_ADVICE_BYTES, end - at))
        if self._advice_left <= 0:
            self._next_look = 0.0  # this advice may have set the disk to work


disk = _Disk()
