"""How much of a large member to fetch at a time. Offsets count from the member's start."""

from typing import NamedTuple

from wids.index.stored import BLOCK_BYTES
from wids.sources.source import Stretch

_KEYFRAME_SHARE = 8
"""A read after a seek in a video is of a keyframe, and a clip is about this many times as long."""
_REQUEST_BYTES, _MAX_REQUESTS = 10 * BLOCK_BYTES, 8
_MAX_CLIP_BYTES = 2 * _REQUEST_BYTES
_LEAST_AHEAD_BYTES, _MOST_AHEAD_BYTES = 1 << 20, 16 << 20
_VIDEOS = (b".mp4", b".m4v", b".mov", b".mkv", b".webm", b".avi")
_INDEXED_AT_THE_END = (*_VIDEOS, b".m4a", b".npz", b".zip")


class ReadAhead(NamedTuple):
    """A request takes longer to start than a megabyte takes to come, so remote reads are longer."""

    size: int
    name: bytes
    """In lower case. Its extension tells what readers of the member will do."""
    is_remote: bool

    def on_opening(self) -> list[Stretch]:
        """FFmpeg reads a video's first frame, and its index, which is usually at the end."""
        if not self.is_remote:
            return [(0, BLOCK_BYTES)]
        # Two requests bring the first frame sooner, and leave connections open for the next seek.
        is_video = self.name.endswith(_VIDEOS)
        head = _split(0, 4 * BLOCK_BYTES, 2) if is_video else [(0, BLOCK_BYTES)]
        tail = self._in_blocks(self.size - BLOCK_BYTES, self.size)
        return [*head, tail] if self.name.endswith(_INDEXED_AT_THE_END) else head

    def on_reading(self, start: int, end: int, run_bytes: int, asked_to: int) -> list[Stretch]:
        """The adjoining stretches to ask for now, when those up to `asked_to` are on their way.

        Reading as far ahead as the run of reads in order is long wastes half of the bytes at most.
        """
        if not self.is_remote:
            return [self._in_blocks(start, max(end, start + min(run_bytes, _LEAST_AHEAD_BYTES)))]
        ahead = 0
        if run_bytes:
            ahead = min(max(run_bytes, _LEAST_AHEAD_BYTES), _MOST_AHEAD_BYTES)
        elif self.name.endswith(_VIDEOS):
            ahead = min(_KEYFRAME_SHARE * (end - start), _MAX_CLIP_BYTES)
        # A run that is longer than a clip will probably go on, so it is refilled when half is left.
        is_running_low = run_bytes > _MAX_CLIP_BYTES and asked_to - end < ahead // 2
        if asked_to == self.size or (asked_to >= end and not is_running_low):
            return []
        first, needed = self._in_blocks(asked_to, max(asked_to, end))
        last = self._in_blocks(start, start + ahead)[1]
        if run_bytes or last - first < _REQUEST_BYTES:
            return _in_requests(first, max(needed, last))
        # The keyframe has its own request, so that it is decoded while the other frames come.
        return _in_requests(first, needed) + _in_requests(needed, last)

    def _in_blocks(self, start: int, end: int) -> Stretch:
        return start - start % BLOCK_BYTES, min(end + -end % BLOCK_BYTES, self.size)


def _in_requests(start: int, end: int) -> list[Stretch]:
    if start >= end:
        return []
    return _split(start, end, min(max(round((end - start) / _REQUEST_BYTES), 1), _MAX_REQUESTS))


def _split(start: int, end: int, parts: int) -> list[Stretch]:
    step = -((start - end) // (parts * BLOCK_BYTES)) * BLOCK_BYTES
    return [(at, min(at + step, end)) for at in range(start, end, step)]
