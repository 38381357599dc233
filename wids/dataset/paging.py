"""Telling the kernel what will be read, while data comes from disk and only then."""

import mmap
import sys
from collections.abc import Sequence
from contextlib import suppress

from wids.dataset.shard import Shard, Span, merge_spans

_SMALL_MEMBER_BYTES = 64 << 10
_ADVICE_BYTES = 128 << 10
"""Linux reads no more than the device's read-ahead for one piece of advice."""
_GAP_BYTES = 4096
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


def set_read_ahead(shard: Shard, *, in_order: bool = False) -> None:
    """Keep a page fault from reading a hundred pages, unless members are large or read in order."""
    if sys.platform != "win32" and isinstance(shard.data, mmap.mmap):
        wanted = in_order or shard.index.about.largest_member > _SMALL_MEMBER_BYTES
        shard.data.madvise(mmap.MADV_NORMAL if wanted else mmap.MADV_RANDOM)


class Pager:
    """Announces reads so that the disk works on all of them at once, if the disk is at work."""

    def __init__(self) -> None:
        self.cold_samples = 1
        """How many more samples to announce."""
        self._activity = _disk_activity()
        self._lead: int | None = None
        self._streamed: Shard | None = None

    def announce(self, shards: Sequence[Shard], indices: Sequence[int], accesses: int) -> None:
        if len(indices) == 1 and self._streams(shards[0], indices[0] - accesses):
            self.cold_samples = 0
            return
        activity = _disk_activity()
        if activity != self._activity:
            self._activity, self.cold_samples = activity, _COOLING_SAMPLES + len(indices)
        if sys.platform == "win32" or self.cold_samples <= 0:
            self.cold_samples = 0
            return
        self.cold_samples -= len(indices)
        wanted: dict[Shard, list[Span]] = {}
        for shard, index in zip(shards, indices, strict=True):
            wanted.setdefault(shard, []).extend(shard.spans(index))
        for shard, spans in wanted.items():
            if isinstance(shard.data, mmap.mmap):
                for start, end in merge_spans(spans, _GAP_BYTES):
                    for at in range(start & -mmap.PAGESIZE, end, _ADVICE_BYTES):
                        shard.data.madvise(mmap.MADV_WILLNEED, at, min(_ADVICE_BYTES, end - at))

    def _streams(self, shard: Shard, lead: int) -> bool:
        """Leave single reads to the kernel's read-ahead while they come in order and want all.

        They are in order if the index has advanced by just the number of samples read since.
        """
        in_order, self._lead = lead == self._lead and shard.planner.wanted is None, lead
        previous, self._streamed = self._streamed, shard if in_order else None
        if previous is not self._streamed:
            if previous is not None:
                set_read_ahead(previous)
            set_read_ahead(shard, in_order=in_order)
        return in_order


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
