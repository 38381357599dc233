"""Shards that are read by offset (`pread`), which no fault can turn into a signal."""

import os
import sys
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import BinaryIO, TypeVar

import numpy as np

from wids import mounts
from wids.cache.shard_file import ShardFile
from wids.errors import ShardError
from wids.files import open_regular
from wids.index.stored import ShardIndex
from wids.ints import Ints
from wids.ref import ShardRef
from wids.sources import paging
from wids.sources.copying import Memory
from wids.sources.proof import FileSource, copy_and_prove
from wids.sources.source import Span, SpanTable, StaleError, Stretch, pieces
from wids.tar.header import BLOCK
from wids.tar.offsets import OffsetReader

T = TypeVar("T")

_GAP_BYTES = 4096
_LARGE_BYTES = 16 << 10
_FILE_BITS = 45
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
    return _MAX_DESCRIPTORS if limit < 0 else min(_MAX_DESCRIPTORS, limit // 4)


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
        values, proven = [b""] * len(spans), True
        stretches = list(pieces(spans, _GAP_BYTES))
        read = self.read_stretches([stretch[:2] for stretch in stretches])
        for (first, _, places), piece in zip(stretches, read, strict=True):
            inside = [spans[place] for place in places]
            proven &= self.prove(inside, piece, first)
            for place, span in zip(places, inside, strict=True):
                values[place] = piece[span[0] - first : span[1] - first]
        if not proven:
            self._prove_unchanged_on_server()
        return values

    def read_stretch(self, start: int, end: int) -> bytes:
        (data,) = self.read_stretches([(start, end)])
        self._prove_unchanged_on_server()
        return data

    @staticmethod
    def gather(sources: Sequence["PositionalSource"], table: SpanTable) -> list[bytes]:
        """Read the members and their headers into one buffer, and treat that as a map."""
        if np.add.reduce(table.ends - table.starts) > _LARGE_BYTES * len(table.starts):
            return _gather_large(sources, table)
        by_source, starts = _plan_reads(sources, table)
        read = [bytes(BLOCK)]
        for of_source in _for_each(by_source, PositionalSource.read_stretches):
            read += of_source
        buffer = b"".join([*read, bytes(BLOCK)])
        memory = Memory(buffer, np.frombuffer(buffer, "<u8"), len(buffer) - BLOCK)
        values, unproven = copy_and_prove(sources, table, memory, starts + BLOCK)
        for source in by_source.keys() & unproven:
            source._prove_unchanged_on_server()
        return values

    @staticmethod
    def advise(sources: Sequence["PositionalSource"], table: SpanTable) -> None:
        _for_each(_plan_reads(sources, table)[0], lambda *_: None)

    def read_stretches(self, stretches: list[Stretch]) -> list[bytes]:
        """Their bytes, if `fstat` then shows no change. The caller proves the members in them."""
        try:
            handle = self._open()
            read = [handle.read(first, last - first) for first, last in stretches]
        except OSError as error:
            cause = ShardError(f"{self.ref.label} cannot be read: {error.strerror or error}.")
            raise StaleError({self: cause}) from error
        is_short = sum(map(len, read)) < sum([last - first for first, last in stretches])
        if is_short or self.file.has_changed(handle.descriptor):
            raise self.changed()
        return read

    def _prove_unchanged_on_server(self) -> None:
        if mounts.is_network(self.file.device):
            self.prove_unchanged()

    def _prefetch(self, stretches: list[Stretch]) -> None:
        with suppress(OSError):  # the read will meet it again
            handle = self._open()

            def will_need(start: int, size: int) -> None:
                os.posix_fadvise(handle.descriptor, start, size, os.POSIX_FADV_WILLNEED)

            for start, end in stretches:
                paging.disk.prefetch(will_need, start, end)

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


def _plan_reads(
    sources: Sequence[PositionalSource], table: SpanTable
) -> tuple[dict[PositionalSource, list[Stretch]], Ints]:
    """`pieces` in NumPy, in whole blocks. Also gives each member's start in the joined pieces."""
    numbers = {source: number for number, source in enumerate(dict.fromkeys(sources))}
    # One axis for all the files, on which they lie far apart.
    shift = np.array([numbers[source] for source in sources]).take(table.owners) << _FILE_BITS
    order = (table.starts + shift).argsort()
    firsts = (np.maximum(table.starts - BLOCK, 0) + shift)[order]
    lasts = np.maximum.accumulate((table.ends + BLOCK - 1 & -BLOCK)[order] + shift[order])
    is_new = np.append(True, firsts[1:] - lasts[:-1] > _GAP_BYTES)
    firsts, lasts = firsts[is_new], lasts[np.append(is_new[1:], True)]
    sizes = lasts - firsts
    starts = table.starts + shift
    starts[order] += (sizes.cumsum() - sizes - firsts)[is_new.cumsum() - 1]

    by_source: dict[PositionalSource, list[Stretch]] = {source: [] for source in numbers}
    lists, offsets = list(by_source.values()), firsts & (1 << _FILE_BITS) - 1
    columns = (firsts >> _FILE_BITS).tolist(), offsets.tolist(), (offsets + sizes).tolist()
    for number, first, last in zip(*columns, strict=True):
        lists[number].append((first, last))
    return by_source, starts


def _gather_large(sources: Sequence[PositionalSource], table: SpanTable) -> list[bytes]:
    """Shard by shard, which spares the copy into one buffer."""
    values, groups = [b""] * len(table.starts), table.by_source(sources)

    def read(source: PositionalSource, _: list[Stretch]) -> None:
        rows, spans = groups.get(source, ([], []))
        for row, value in zip(rows, source.read(spans), strict=True):
            values[row] = value

    _for_each(_plan_reads(sources, table)[0], read)
    return values


def _for_each(
    by_source: dict[PositionalSource, list[Stretch]],
    read: Callable[[PositionalSource, list[Stretch]], T],
) -> list[T]:
    """Call `read` once the disk or the server has been asked for many sources' stretches.

    One error names all the stale sources, so that the batch is read again only once.
    """
    results, causes = [], {}
    is_cold, items = paging.disk.is_cold(), list(by_source.items())
    # No more at once than stay open, or each file would be opened twice.
    step = max(1, _most_descriptors())
    for some in (items[start : start + step] for start in range(0, len(items), step)):
        for source, stretches in some if hasattr(os, "posix_fadvise") else ():
            # Reads from a server do not always count as disk activity.
            if is_cold or mounts.is_network(source.file.device):
                source._prefetch(stretches)
        for source, stretches in some:
            try:
                results.append(read(source, stretches))
            except StaleError as error:
                causes.update(error.causes)
    if causes:
        raise StaleError(causes)
    return results
