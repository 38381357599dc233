"""Shards that are read by offset (`pread`), which no fault can turn into a signal."""

import os
import sys
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO

from wids import mounts
from wids.cache.shard_file import ShardFile
from wids.errors import ShardError
from wids.files import open_regular
from wids.index.stored import ShardIndex
from wids.ref import ShardRef
from wids.sources import paging
from wids.sources.proof import FileSource
from wids.sources.source import Span, SpanTable, StaleError, pieces
from wids.tar.offsets import OffsetReader

_GAP_BYTES = 4096
_MAX_DESCRIPTORS = 256


class _Handle:
    """An open file that closes when its last reader lets go, so threads need no lock."""

    def __init__(self, reader: OffsetReader) -> None:
        self.read, self.descriptor = reader.read, reader.file.fileno()
        weakref.finalize(self, reader.file.close)


_holders: deque["weakref.ref[PositionalSource]"] = deque()
"""The sources that keep a descriptor, oldest first."""


def _most_descriptors() -> int:
    if sys.platform == "win32":
        return 0  # it has no `pread`, so threads cannot share a file
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MAX_DESCRIPTORS if limit < 0 else min(_MAX_DESCRIPTORS, limit // 8)


class PositionalSource(FileSource):
    """Every read ends with an `fstat`, so any change to the file that came before it shows."""

    offset = -1

    def __init__(self, file: ShardFile, ref: ShardRef, index: ShardIndex, check: bool) -> None:
        super().__init__(file, ref, index, check)
        self._kept: _Handle | None = None
        # Not opened anew: a copy may be evicted before its first read, or have no name at all.
        self._keep(open(os.dup(file.file.fileno()), "rb", buffering=0))  # noqa: SIM115

    @property
    def handle(self) -> _Handle | None:
        """The file, if it is open. It stays open for as long as the caller keeps this."""
        return self._handle()

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        try:
            handle = self._open()
            values, proven = self._read(handle, spans)
        except OSError as error:
            cause = ShardError(f"{self.ref.label} cannot be read: {error.strerror or error}.")
            raise StaleError({self: cause}) from error
        if self.file.has_changed(handle.descriptor):
            raise self.changed()
        if not proven and mounts.is_network(self.file.device):
            self.prove_unchanged()
        return values

    @staticmethod
    def gather(sources: Sequence["PositionalSource"], table: SpanTable) -> list[bytes]:
        values = [b""] * len(table.starts)
        groups = list(table.by_source(sources).items())
        is_cold = paging.disk.is_cold(len(sources))
        # No more at once than stay open, or prefetching would open each file a second time.
        step = max(1, _most_descriptors())
        for some in (groups[start : start + step] for start in range(0, len(groups), step)):
            for source, (_, spans) in some:
                source._prefetch(spans, is_cold)
            for source, (rows, spans) in some:
                for row, value in zip(rows, source.read(spans), strict=True):
                    values[row] = value
        return values

    @staticmethod
    def advise(sources: Sequence["PositionalSource"], table: SpanTable) -> None:
        is_cold = paging.disk.is_cold(len(sources))
        for source, (_, spans) in table.by_source(sources).items():
            source._prefetch(spans, is_cold)

    def _read(self, handle: _Handle, spans: Sequence[Span]) -> tuple[list[bytes], bool]:
        values, proven = [b""] * len(spans), True
        for first, last, places in pieces(spans, _GAP_BYTES):
            piece = handle.read(first, last - first)
            if len(piece) < last - first:
                raise self.changed()
            inside = [spans[place] for place in places]
            proven &= self.prove(inside, piece, first)
            for place, span in zip(places, inside, strict=True):
                values[place] = piece[span[0] - first : span[1] - first]
        return values, proven

    def _prefetch(self, spans: Sequence[Span], is_cold: bool) -> None:
        # Reads from a server do not always count as disk activity.
        if hasattr(os, "posix_fadvise") and (is_cold or mounts.is_network(self.file.device)):
            with suppress(OSError, StaleError):  # the read will meet it again
                handle = self._open()
                for start, size in paging.stretches_to_prefetch(spans):
                    os.posix_fadvise(handle.descriptor, start, size, os.POSIX_FADV_WILLNEED)

    def _open(self) -> _Handle:
        return self._handle() or self._keep(open_regular(self.file.path or ""))

    def _keep(self, file: BinaryIO) -> _Handle:
        handle = self._kept = _Handle(OffsetReader(file))
        self._handle = weakref.ref(handle)
        if self.file.path is not None:
            _holders.append(weakref.ref(self))
        with suppress(IndexError):  # another thread was quicker
            while len(_holders) > _most_descriptors():
                if oldest := _holders.popleft()():
                    oldest._kept = None
        return handle
