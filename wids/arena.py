"""Memory-mapping many files side by side, within a fixed budget.

NumPy gathers from one array at a time, and a batch lies in many files. Mapped into one reserved
range of addresses, they are one array. The range is also the budget: page tables take 0.2% of it
at most. Parts that hold no file read as zeros.
"""

import bisect
import mmap
import sys
import threading
import weakref
from collections import deque
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wids.files import map_over
from wids.forking import delay_fork, lazy_property
from wids.process import per_process

_HUGE_PAGE_BYTES = 2 << 20
_ALIGN_FROM_BYTES = 16 << 20
"""Aligned files can use huge pages, but the gap before each counts toward `vm.max_map_count`."""
_MARGIN_BYTES = 1 << 16
"""Left empty at both ends, so that printing the array touches no file."""


class Mapping(NamedTuple):
    offset: int
    """Where the file begins in its arena."""
    view: memoryview
    """The file's bytes. It stays mapped for as long as this, or anything made from it, exists."""


class Arena:
    """Reserves its addresses at the first `map`. A forked child carries on with its own copy."""

    def __init__(self, most_bytes: int, most_files: int) -> None:
        self.most_bytes, self.most_files = most_bytes, most_files
        self.end = 0
        """No file lies beyond this offset."""
        self._files = 0
        self._released: deque[tuple[int, int]] = deque()
        self._lock = per_process(threading.Lock)

    @lazy_property
    def memory(self) -> mmap.mmap:
        """Raises `OSError` if the addresses cannot be had."""
        if sys.platform == "win32":
            raise OSError("Windows cannot map a file over reserved addresses")
        size = min(self.most_bytes, _spare_address_space() // 4) & -mmap.PAGESIZE
        size += 2 * _MARGIN_BYTES
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)

    @lazy_property
    def words(self) -> NDArray[np.uint64]:
        return np.frombuffer(self.memory, "<u8")

    @lazy_property
    def _address(self) -> int:
        return int(self.words.ctypes.data)

    @lazy_property
    def _free(self) -> list[tuple[int, int]]:
        """The start and end of each unused range, in order."""
        return [(_MARGIN_BYTES, len(self.memory) - _MARGIN_BYTES)]

    @delay_fork()
    def map(self, file: BinaryIO, size: int) -> Mapping | None:
        """Map the first `size` bytes of a file. None if the budget or the system refuses."""
        with suppress(OSError):
            if size and (taken := self._take(size)):
                start, offset, end = taken
                # A failure may leave a hole that malloc fills, so the range is then never reused.
                map_over(self._address + offset, size, file)
                owner = np.frombuffer(self.memory, np.uint8, size, offset)
                weakref.finalize(owner, self._unmap, start, end).atexit = False
                return Mapping(offset, owner.data)
        return None

    def _take(self, size: int) -> tuple[int, int, int] | None:
        alignment = _HUGE_PAGE_BYTES if size >= _ALIGN_FROM_BYTES else mmap.PAGESIZE
        with self._lock():
            while self._released:
                self._add_free(*self._released.popleft())
            for at, (start, free_end) in enumerate(self._free):
                offset = start + -(self._address + start) % alignment
                end = offset + size + -size % mmap.PAGESIZE
                if end <= free_end and self._files < self.most_files:
                    self._free[at : at + 1] = [(end, free_end)] if end < free_end else []
                    self._files, self.end = self._files + 1, max(self.end, end)
                    return start, offset, end
        return None

    def _add_free(self, start: int, end: int) -> None:
        first = last = bisect.bisect(self._free, (start, end))
        if first and self._free[first - 1][1] == start:
            first -= 1
            start = self._free[first][0]
        if last < len(self._free) and self._free[last][0] == end:
            end = self._free[last][1]
            last += 1
        self._free[first:last] = [(start, end)]
        self._files -= 1

    def _unmap(self, start: int, end: int) -> None:
        """The garbage collector may call this at any point, so it takes no lock."""
        with suppress(OSError):
            map_over(self._address + start, end - start, None)
            self._released.append((start, end))


def _spare_address_space() -> int:
    """What `ulimit -v` leaves."""
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    with suppress(OSError), open("/proc/self/statm", "rb") as status:
        limit -= int(status.read().split()[0]) * mmap.PAGESIZE
    return max(0, limit)


# Linux allows a process 65,530 mappings (`vm.max_map_count`), and each gap between two files counts
# as one.
SHARDS = Arena(64 << 30, 10_000)
INDEXES = Arena(8 << 30, 20_000)
