"""Reading and summing a tar in large windows, on a second thread while the last one is parsed."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from wids.process import usable_cores
from wids.tar.blocks import Headers
from wids.tar.header import BLOCK
from wids.tar.offsets import OffsetReader

_MAX_WINDOW_BYTES = 4 << 20
_OVERLAP_BYTES = 16 * BLOCK
"""An entry whose headers straddle the end of one window is parsed with the next."""


class WindowReader:
    """A context manager. It starts its thread only once a large window is read."""

    def __init__(self, reader: OffsetReader) -> None:
        self.reader = reader
        self._reads_ahead = (
            reader.is_thread_safe and reader.size > 2 * _MAX_WINDOW_BYTES and usable_cores() > 1
        )
        # `ThreadPool` would start a new thread for each window. These jobs are brief, and take no
        # lock that a forked child needs.
        self._pool = ThreadPoolExecutor(1, "wids-scan")
        self._ahead: tuple[int, Future[Headers]] | None = None

    def __enter__(self) -> "WindowReader":
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.shutdown()

    def read(self, offset: int, wanted_bytes: int) -> tuple[int, Headers]:
        """Return the offset and the headers of a window that begins at `offset` or before it."""
        size = min(wanted_bytes, _MAX_WINDOW_BYTES)
        ahead, self._ahead = self._ahead, None
        if ahead and not ahead[0] <= offset < ahead[0] + _MAX_WINDOW_BYTES // 2:
            ahead = None
        # The scan wants little after a wrong guess, and may then never come to the next window.
        if self._reads_ahead and size >= _MAX_WINDOW_BYTES // 4:
            self._read_ahead(ahead[0] + _MAX_WINDOW_BYTES if ahead else offset + size)
        return (ahead[0], ahead[1].result()) if ahead else (offset, self._read(offset, size))

    def _read(self, offset: int, size: int) -> Headers:
        return Headers.by_magic(self.reader.read(offset, size))

    def _read_ahead(self, end: int) -> None:
        if end < self.reader.size:
            origin = end - _OVERLAP_BYTES
            with suppress(RuntimeError):  # Python is exiting, or may start no more threads
                self._ahead = origin, self._pool.submit(self._read, origin, _MAX_WINDOW_BYTES)
