"""How much of a large member to fetch at a time. Offsets count from the member's start."""

from typing import NamedTuple

from wids.index.stored import BLOCK_BYTES

Stretch = tuple[int, int]

_KEYFRAME_SHARE = 8
"""A read after a seek in a video is of a keyframe, and a clip is about this many times as long."""
_REQUEST_BYTES, _MAX_REQUESTS = 10 * BLOCK_BYTES, 8
_CLIP_REQUEST_BYTES = 7 * BLOCK_BYTES
"""The decoder waits for all of a clip, so it is spread over more connections."""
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
        head = 0, BLOCK_BYTES * (4 if self.name.endswith(_VIDEOS) else 1)
        tail = self._in_blocks(self.size - BLOCK_BYTES, self.size)
        return [head, tail] if self.name.endswith(_INDEXED_AT_THE_END) else [head]

    def on_reading(self, start: int, end: int, run_bytes: int) -> list[Stretch]:
        """Adjoining stretches that cover these bytes, to be fetched at the same time.

        Reading as far ahead as the run of reads in order is long wastes half of the bytes at most.
        """
        if not self.is_remote:
            return [self._in_blocks(start, max(end, start + min(run_bytes, 1 << 20)))]
        request_bytes = _REQUEST_BYTES
        if run_bytes:
            end = max(end, start + min(max(run_bytes, 1 << 20), 16 << 20))
        elif self.name.endswith(_VIDEOS):
            end = max(end, start + min(_KEYFRAME_SHARE * (end - start), 2 * _REQUEST_BYTES))
            request_bytes = _CLIP_REQUEST_BYTES
        start, end = self._in_blocks(start, end)
        requests = min(max(round((end - start) / request_bytes), 1), _MAX_REQUESTS)
        step = -((start - end) // (requests * BLOCK_BYTES)) * BLOCK_BYTES
        return [(at, min(at + step, end)) for at in range(start, end, step)]

    def _in_blocks(self, start: int, end: int) -> Stretch:
        return start - start % BLOCK_BYTES, min(end + -end % BLOCK_BYTES, self.size)
