"""Telling the kernel what will be read, while data comes from disk and only then."""

import mmap
import sys
from collections.abc import Sequence
from contextlib import suppress

from wids.dataset.shard import Shard, merge_spans

_SMALL_MEMBER_BYTES = 64 << 10
_ADVICE_BYTES = 128 << 10
"""Linux reads no more than the device's read-ahead for one piece of advice."""
_GAP_BYTES = 4096
_STREAM_BYTES = 2 << 20
_COOLING_SAMPLES = 512
"""Announcing hides the faults that show a cold cache, so it goes on for a while after the last."""

if sys.platform == "win32":

    def _disk_activity() -> int:
        return 0

else:
    import resource

    def _disk_activity() -> int:
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return usage.ru_inblock + usage.ru_majflt


def limit_read_ahead(shard: Shard) -> None:
    """Keep a page fault from reading a hundred pages, where no member is that large."""
    small = shard.index.about.largest_member <= _SMALL_MEMBER_BYTES
    if sys.platform != "win32" and small and isinstance(shard.data, mmap.mmap):
        shard.data.madvise(mmap.MADV_RANDOM)


class Pager:
    """Announces reads so that the disk works on all of them at once, if the disk is at work."""

    def __init__(self) -> None:
        self.cold_samples = 1
        """How many more samples to announce."""
        self._activity = _disk_activity()
        self._next_in_order = -1

    def announce(self, shards: Sequence[Shard], indices: Sequence[int]) -> None:
        activity = _disk_activity()
        if activity != self._activity:
            self._activity, self.cold_samples = activity, _COOLING_SAMPLES + len(indices)
        if self.cold_samples <= 0 or sys.platform == "win32":
            return
        self.cold_samples -= len(indices)
        if len(indices) == 1:
            indices = self._with_read_ahead(shards[0], indices[0])
            shards = [shards[0]] * len(indices)
        wanted: dict[Shard, list[tuple[int, int]]] = {}
        for shard, index in zip(shards, indices, strict=True):
            wanted.setdefault(shard, []).extend(shard.spans(index))
        for shard, spans in wanted.items():
            if isinstance(shard.data, mmap.mmap):
                for start, end in merge_spans(spans, _GAP_BYTES):
                    for at in range(start & -mmap.PAGESIZE, end, _ADVICE_BYTES):
                        shard.data.madvise(mmap.MADV_WILLNEED, at, min(_ADVICE_BYTES, end - at))

    def _with_read_ahead(self, shard: Shard, index: int) -> Sequence[int]:
        """Single reads that come in order get a stretch of the samples after them."""
        in_order, self._next_in_order = index == self._next_in_order, index + 1
        count = shard.index.count
        stretch = max(1, count * _STREAM_BYTES // shard.index.about.shard_bytes)
        if in_order and (index - shard.first - 1) % stretch == 0:
            return range(index, min(index + 2 * stretch, shard.first + count))
        return [index]


def page_table_bytes() -> int:
    """The kernel's memory for this process's maps, or 0 where it does not tell."""
    with suppress(OSError, IndexError), open("/proc/self/status", "rb") as status:
        return 1024 * int(status.read().split(b"VmPTE:")[1].split()[0])
    return 0


def max_open_shards() -> int:
    """Each shard takes two maps, and the rest of the program needs some too."""
    with suppress(OSError), open("/proc/sys/vm/max_map_count") as limit:
        return int(limit.read()) * 3 // 8
    return 24_000
