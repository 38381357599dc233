"""The file that `ds.open` and `lazy=` give: its position and its buffers."""

import io
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident
from types import TracebackType
from typing import Any, NamedTuple, Protocol

from wids.errors import WidsError

_MAX_FETCH_BYTES = 32 << 20
_MAX_BUFFERS, _MAX_BUFFERED_BYTES = 8, 32 << 20

failed_reads: dict[int, WidsError] = {}
"""By thread, the last failure of any member file. A dataset looks here after each transform, since
the library that was reading may have reworded the error, or dropped it."""


class Piece(NamedTuple):
    """Some of a member's bytes, and where in it they begin."""

    start: int
    data: memoryview


class Opened(NamedTuple):
    size: int
    pieces: list[Piece]
    """What came with the member's header."""


class MemberReader(Protocol):
    def open(self) -> Opened:
        """Prove that the member is where its index says. This comes before any `read`."""

    def read(self, start: int, end: int, run_bytes: int) -> Piece:
        """Return at least these bytes. `run_bytes` were read in order just before them."""

    def close(self) -> None: ...


class MemberFile(io.BufferedIOBase):
    """A seekable, read-only binary file over one member of a shard.

    It reads only the blocks that are asked for, and reads ahead while reads go in order. All its
    bytes are of one version of the member: if that is gone, a read raises `ShardError`. It pickles
    as its location. Like any file it has one position, so threads should not share it.
    """

    def __init__(self, reader: MemberReader, key: str, field: str) -> None:
        self.key, self.field = key, field
        self._reader = reader
        self._position = 0
        self._size: int | None = None
        self._buffers: list[tuple[Piece, int]] = []
        """Least recently used first. Each has the offset at which its sequential reads began."""
        self._failure: Exception | None = None

    def __repr__(self) -> str:
        return f"<MemberFile {self.key + self.field!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return MemberFile, (self._reader, self.key, self.field), {"_position": self._position}

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # soundfile only prints an error from a file's `read`, and takes it for the end of the data.
        failure = self._failure
        self.close()
        if failure is not None and (error is None or isinstance(error, Exception)):
            raise failure

    @property
    def size(self) -> int:
        """The member's length in bytes. The first use of the file reads its first block."""
        self._refuse_if_closed()
        if self._size is None:
            with self._noting_failure():
                self._size, pieces = self._reader.open()
            self._buffers = [(piece, piece.start) for piece in pieces]
        return self._size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        self._refuse_if_closed()
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """As for `BytesIO`: a position may lie past the end, and a relative seek stops at 0."""
        offset = operator.index(offset)
        if whence not in (io.SEEK_SET, io.SEEK_CUR, io.SEEK_END):
            raise ValueError(f"whence must be 0, 1 or 2, not {whence!r}")
        if whence == io.SEEK_SET and offset < 0:
            raise ValueError(f"negative seek value {offset}")
        self._refuse_if_closed()
        origin = self.size if whence == io.SEEK_END else self._position * whence
        self._position = max(0, origin + offset)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        """Return the next `size` bytes, or all the rest. Only the member's end makes it fewer."""
        return b"".join(self._take(size))

    def read1(self, size: int | None = -1) -> bytes:
        """Like `read`, but with no `size` it returns one buffer's worth, not all the rest."""
        return self.read(io.DEFAULT_BUFFER_SIZE if size is None or size < 0 else size)

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer` with the next bytes, and return how many there were."""
        target, filled = memoryview(buffer).cast("B"), 0
        for part in self._take(len(target)):
            target[filled : (filled := filled + len(part))] = part
        return filled

    def peek(self, size: int = 0) -> bytes:
        """Some of the next bytes, without moving on. `readline` works through this."""
        if self._position >= self.size:
            return b""
        return self._bytes_at(self._position, 1)[: max(size, io.DEFAULT_BUFFER_SIZE)].tobytes()

    def getvalue(self) -> bytes:
        """The whole member, as from the `BytesIO` that a field is without `lazy=`."""
        position, self._position = self._position, 0
        try:
            return self.read()
        finally:
            self._position = position

    def close(self) -> None:
        self._buffers, self._failure = [], None
        self._reader.close()
        super().close()

    def _take(self, size: int | None) -> Iterator[memoryview]:
        """The next bytes, in parts. A failure leaves the position as it was."""
        at, end = self._position, self.size
        if size is not None and size >= 0:
            end = min(end, at + operator.index(size))
        while at < end:
            yield (part := self._bytes_at(at, end - at)[: end - at])
            at += len(part)
        self._position = at

    def _bytes_at(self, at: int, wanted: int) -> memoryview:
        """The bytes from `at` to the end of the buffer that holds it. Fetches one if none does."""
        buffers, run_start = self._buffers, at
        for place in range(len(buffers) - 1, -1, -1):
            (start, data), since = buffers[place]
            if start <= at < start + len(data):
                buffers.append(buffers.pop(place))
                return data[at - start :]
            if at == start + len(data):
                run_start = since

        with self._noting_failure():
            piece = self._reader.read(at, at + min(wanted, _MAX_FETCH_BYTES), at - run_start)
        del buffers[: 1 - _MAX_BUFFERS]
        while buffers and sum(len(held.data) for held, _ in buffers) > _MAX_BUFFERED_BYTES:
            del buffers[0]
        buffers.append((piece, run_start))
        return piece.data[at - piece.start :]

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failure = error
            if isinstance(error, WidsError):
                failed_reads[get_ident()] = error
            raise

    def _refuse_if_closed(self) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file.")


def raise_failed_read() -> None:
    """Raise this thread's entry in `failed_reads`, if it has one."""
    if (failure := failed_reads.pop(get_ident(), None)) is not None:
        raise failure


def forget_failed_read() -> None:
    failed_reads.pop(get_ident(), None)
