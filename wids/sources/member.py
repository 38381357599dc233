"""Reading parts of one large member from one state of a shard, and proving each.

The first read takes the tar header with the first block. After that, a block is proved by its
published hash. Where there is none, the shard must be the version that had this header: by the
file's `stat` or the server's ETag, and lacking an ETag by the header still being there afterwards.

A remote read waits only for the requests that hold its bytes. The others go on while the caller
decodes, and are proved, retried or raised by the read that needs them.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from wids.errors import ShardChangedError
from wids.index.stored import BLOCK_BYTES, block_checks
from wids.member_file import Opened, Piece
from wids.sources.in_flight import InFlight
from wids.sources.proof import FileSource, header_fits, long_name_fits, wrong_member
from wids.sources.read_ahead import ReadAhead
from wids.sources.source import Span, StaleError, Stretch
from wids.tar.header import BLOCK

if TYPE_CHECKING:  # local data never pays for its imports
    from wids.sources.ranged import RangedSource

_HEADER_BYTES = 2 * BLOCK
"""A long name is in the block before the header."""


class UnprovableError(Exception):
    """Only the hash of the whole member can prove it."""


class MemberBlocks:
    """Implements `MemberReader`, and raises `StaleError` as its source does.

    `hashes` are the member's published block hashes, if it has any.
    """

    def __init__(
        self, source: "FileSource | RangedSource", span: Span, hashes: NDArray[np.uint64] | None
    ) -> None:
        self._source, self._span, self._hashes = source, span, hashes
        self._start, is_remote = span[0], not isinstance(source, FileSource)
        self._read_ahead = ReadAhead(span[1] - span[0], span[2].lower(), is_remote)
        self._header_start = max(0, self._start - _HEADER_BYTES)
        self._header = b""
        self._tag: str | None = None
        self._sends_ahead = not isinstance(source, FileSource) and source.can_cancel()
        self._waits_for_all = not self._sends_ahead
        """Whether a read waits for its read-ahead too. It does where each proof costs a request."""
        self._handle: object = None
        self._in_flight = InFlight()
        is_wanted = not isinstance(source, FileSource) or source.checks_all
        self.is_hashed = hashes is not None and is_wanted
        """Whether each block is proved by its hash, so that any copy of the shard can serve."""

    def open(self) -> Opened:
        if not isinstance(self._source, FileSource) and not self.is_hashed:
            self._tag = self._source.tag_unless_in_replies()
            self._waits_for_all |= self._tag is not None
        self._ask_for(stretches := self._read_ahead.on_opening())
        pieces = self._read(stretches)
        self._waits_for_all |= self._tag == ""
        # A cached copy that is evicted stays readable only while it is open.
        self._handle = getattr(self._source, "handle", None)
        return Opened(self._read_ahead.size, pieces)

    def read(self, start: int, end: int, run_bytes: int) -> Piece:
        run = self._in_flight.run_from(start)
        more = self._read_ahead.on_reading(start, end, run_bytes, run[-1][1] if run else start)
        self._ask_for(more)
        run += more
        pieces = self._read([each for each in run if each[0] < end or self._waits_for_all])
        self._in_flight.trim()
        if len(pieces) == 1:
            return pieces[0]
        return Piece(pieces[0].start, memoryview(b"".join(piece.data for piece in pieces)))

    def close(self) -> None:
        self._handle = None
        self._in_flight.close()

    def _ask_for(self, stretches: Sequence[Stretch]) -> None:
        if stretches and self._sends_ahead and not isinstance(self._source, FileSource):
            started = self._source.start_stretches(self._in_shard(stretches))
            self._in_flight.add(dict(zip(stretches, started, strict=True)))

    def _in_shard(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        """The member's first block comes with its header."""
        return [
            (self._start + start if start else self._header_start, self._start + end)
            for start, end in stretches
        ]

    def _read(self, stretches: Sequence[Stretch]) -> list[Piece]:
        source, offset, in_shard = self._source, self._start, self._in_shard(stretches)
        if not isinstance(source, FileSource):
            started = list(map(self._in_flight.take, stretches))
            read, tags = source.read_stretches(in_shard, started, self._prove)
        else:
            read, tags = [source.read_stretch(*stretch) for stretch in in_shard], set()
            for (start, _), data in zip(in_shard, read, strict=True):
                self._prove(start, data)
        if not self.is_hashed:
            self._header = self._header or read[0][: offset - self._header_start]
            self._prove_same_version(tags)
        return [
            Piece(start, memoryview(data)[start - end :])
            for (start, end), data in zip(stretches, read, strict=True)
        ]

    def _prove(self, origin: int, data: bytes) -> None:
        """Check `data`, which holds the shard from byte `origin` on, against the index."""
        source, (start, end, name, _) = self._source, self._span
        at = start - origin
        if not self.is_hashed:
            if at < 0:
                return
            if not source.hashes_data:
                source.prove([self._span], data, origin)
                return
            if header_fits(data, at, end - origin, name) or long_name_fits(data, at, name):
                return
        if self._hashes is None:
            raise UnprovableError
        first, found = max(0, -at) // BLOCK_BYTES, block_checks(data, max(0, at), len(data))
        if self._hashes[first : first + len(found)].tolist() != found:
            raise source.mismatch(wrong_member(start))

    def _prove_same_version(self, tags: set[str]) -> None:
        source, stretch = self._source, (self._header_start, self._start)
        if not isinstance(source, FileSource):
            if (asked := source.tag_unless_in_replies()) is not None:
                tags = {asked}
            if self._tag is None:
                self._tag = min(tags)
            is_same = tags == {self._tag} and (
                bool(self._tag) or source.read_stretches([stretch], [None])[0] == [self._header]
            )
        else:
            # A writer that maps the file leaves its times as they were for a while.
            is_same = source.read_stretch(*stretch) == self._header
        if not is_same:
            raise StaleError({source: ShardChangedError.of(source.ref.label)})
