"""Reading and summing a tar in large windows, on a second thread while the last one is parsed."""

import sys
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

from wids.process import usable_cores
from wids.tar.blocks import Headers
from wids.tar.header import BLOCK
from wids.tar.offsets import OffsetReader

_MAX_WINDOW_BYTES = 4 << 20
_OVERLAP_BYTES = 16 * BLOCK
"""An entry whose headers straddle the end of one window is parsed with the next."""
_Ahead = tuple[int, SimpleQueue[Headers | Exception]]
"""A window's offset, and where the thread puts the outcome of reading it."""


class WindowReader:
    """A context manager. It starts its thread only once a large window is read.

    Ctrl-C can leave the locks of a `ThreadPoolExecutor` or a `Future` held, and the thread then
    never ends. `SimpleQueue` is written in C, so it has no such gaps. The thread takes no lock
    that a forked child needs.
    """

    def __init__(self, reader: OffsetReader) -> None:
        self.reader = reader
        self._reads_ahead = (
            reader.is_thread_safe and reader.size > 2 * _MAX_WINDOW_BYTES and usable_cores() > 1
        )
        self._jobs: SimpleQueue[_Ahead | None] = SimpleQueue()
        self._thread: Thread | None = None
        self._ahead: _Ahead | None = None

    def __enter__(self) -> "WindowReader":
        return self

    def __exit__(self, *exception: object) -> None:
        self._jobs.put(None)
        if self._thread:
            self._thread.join()

    def read(self, offset: int, wanted_bytes: int) -> tuple[int, Headers]:
        """Return the offset and the headers of a window that begins at `offset` or before it."""
        size = min(wanted_bytes, _MAX_WINDOW_BYTES)
        ahead, self._ahead = self._ahead, None
        if ahead and not ahead[0] <= offset < ahead[0] + _MAX_WINDOW_BYTES // 2:
            ahead = None
        # The scan wants little after a wrong guess, and may then never come to the next window.
        if self._reads_ahead and size >= _MAX_WINDOW_BYTES // 4:
            self._read_ahead(ahead[0] + _MAX_WINDOW_BYTES if ahead else offset + size)
        if not ahead:
            return offset, self._read(offset, size)
        if isinstance(outcome := ahead[1].get(), Exception):
            raise outcome
        return ahead[0], outcome

    def _read(self, offset: int, size: int) -> Headers:
        return Headers.by_magic(self.reader.read(offset, size))

    def _read_ahead(self, end: int) -> None:
        if end >= self.reader.size or sys.is_finalizing():
            return
        with suppress(RuntimeError):  # Python is exiting, or may start no more threads
            if not self._thread:
                (thread := Thread(target=self._serve, name="wids-scan", daemon=True)).start()
                self._thread = thread
            self._ahead = end - _OVERLAP_BYTES, SimpleQueue()
            self._jobs.put(self._ahead)

    def _serve(self) -> None:
        while job := self._jobs.get():
            try:
                job[1].put(self._read(job[0], _MAX_WINDOW_BYTES))
            except Exception as error:
                job[1].put(error)
