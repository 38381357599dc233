"""Noticing that reads come from the disk, and not from the page cache.

Prefetching a batch (`MADV_WILLNEED`) lets the disk work on all of it at once. It costs a system
call for each sample, which is more than a whole read from the page cache.
"""

import sys
from collections.abc import Iterable, Iterator
from time import monotonic

_COOLING_SAMPLES = 512
"""Prefetching hides the faults that show a cold cache, so it goes on for a while after the last."""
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
        self._activity = self._cold_samples = 0
        self._next_look = 0.0

    @property
    def was_cold(self) -> bool:
        return self._cold_samples > 0

    def is_cold(self, samples: int) -> bool:
        """Whether to prefetch for a read of this many samples."""
        self._cold_samples -= samples
        if (now := monotonic()) > self._next_look:
            self._next_look = now + _LOOK_SECONDS
            if (activity := _disk_activity()) != self._activity:
                self._activity, self._cold_samples = activity, _COOLING_SAMPLES
        return self._cold_samples > 0


disk = _Disk()


def as_advice(stretches: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """The start and the size of each piece of advice that these starts and ends need."""
    for start, end in stretches:
        for at in range(start, end, _ADVICE_BYTES):
            yield at, min(_ADVICE_BYTES, end - at)
