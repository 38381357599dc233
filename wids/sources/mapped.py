"""Shards that are memory-mapped. They all lie in one arena, so a batch is gathered in one go."""

import mmap
from collections.abc import Sequence
from time import monotonic

import numpy as np

from wids import arena
from wids.cache.shard_file import ShardFile
from wids.index.stored import ShardIndex
from wids.ints import Ints
from wids.ref import ShardRef
from wids.sources import paging
from wids.sources.copying import Memory, copy_spans
from wids.sources.proof import FileSource, copy_and_prove, unfitting_headers
from wids.sources.source import Span, SpanTable, pieces
from wids.tar.header import BLOCK

_SMALL_MEMBER_BYTES = 64 << 10
_SWEEP_GAP_BYTES = 16 << 10
"""A disk reads this much that nobody wants sooner than it serves another request."""
LONG_COPY_SECONDS = 0.001
"""A longer copy is followed by a `stat`, which also shows a rewrite that kept the headers."""


class MappedSource(FileSource):
    def __init__(
        self, file: ShardFile, ref: ShardRef, index: ShardIndex, check: bool, mapping: arena.Mapping
    ) -> None:
        super().__init__(file, ref, index, check)
        self.offset, self.view = mapping
        self._has_small_members = index.about.largest_member <= _SMALL_MEMBER_BYTES
        self._reads_ahead = True
        self.expect(in_order=False)

    def expect(self, *, in_order: bool) -> None:
        """Keep a page fault from reading a hundred pages, unless those will be wanted."""
        wanted = in_order or not self._has_small_members
        if wanted != self._reads_ahead:
            self._reads_ahead = wanted
            advice = mmap.MADV_NORMAL if wanted else mmap.MADV_RANDOM
            arena.SHARDS.memory.madvise(advice, self.offset, len(self.view))

    def prefetch(self, start: int, end: int) -> None:
        """Have the disk read these bytes in one request, and not a page at each fault."""
        paging.disk.prefetch(_will_need, self.offset + start, self.offset + end)

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        if paging.disk.is_cold():
            for first, last, _ in pieces(spans, mmap.PAGESIZE):
                self.prefetch(first, last)
        began = monotonic()
        values = [self.view[span[0] : span[1]].tobytes() for span in spans]
        if not self.prove(spans, self.view) or monotonic() > began + LONG_COPY_SECONDS:
            self.prove_unchanged()
        return values

    def read_stretch(self, start: int, end: int) -> bytes:
        self.prove_unchanged()  # touching a map beyond the end of a cut file would be a SIGBUS
        data = self.view[start:end].tobytes()
        self.prove_unchanged()
        return data

    @staticmethod
    def gather(sources: Sequence["MappedSource"], table: SpanTable) -> list[bytes]:
        MappedSource.advise(sources, table)
        began = monotonic()
        starts = table.starts + table.offsets
        values, unproven = copy_and_prove(sources, table, all_shards(), starts)
        for source in set(sources) if monotonic() > began + LONG_COPY_SECONDS else unproven:
            source.prove_unchanged()
        return values

    @staticmethod
    def advise(sources: Sequence["MappedSource"], table: SpanTable) -> None:
        if paging.disk.is_cold():
            _prefetch(table.starts + table.offsets, table.ends + table.offsets, mmap.PAGESIZE)

    def sweep(self, table: SpanTable) -> list[bytes]:
        """`gather` for a pass over this shard alone. Call `prove_unchanged` afterwards."""
        starts = table.starts + self.offset
        if not self.is_published:  # an index from a scan is proved by the file being unchanged
            return copy_spans(all_shards(), starts, table.ends - table.starts)
        alone = table._replace(owners=np.zeros_like(table.owners))
        return copy_and_prove([self], alone, all_shards(), starts)[0]

    def prove_headers(self, table: SpanTable) -> None:
        """The proof of `sweep`, for members that are not copied."""
        if self.is_published:
            starts, sizes = table.starts + self.offset, table.ends - table.starts
            doubted = unfitting_headers(arena.SHARDS.words, starts, sizes, table.names)
            if doubted is not None:
                self.prove(table.take(doubted).spans(), self.view)

    def prefetch_runs(self, starts: Ints, ends: Ints) -> None:
        if len(starts) and paging.disk.is_cold():
            _prefetch(starts + self.offset, ends + self.offset, _SWEEP_GAP_BYTES)


def _prefetch(starts: Ints, ends: Ints, gap_bytes: int) -> None:
    """Prefetch members of the arena with their headers, joining those that lie close together."""
    starts, ends = np.sort(starts - BLOCK), np.sort(ends)
    breaks = np.flatnonzero(starts[1:] - ends[:-1] > gap_bytes)
    firsts, lasts = starts[np.append(0, breaks + 1)], ends[np.append(breaks, -1)]
    for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True):
        if not paging.disk.is_cold():
            break
        paging.disk.prefetch(_will_need, first, last)


def _will_need(start: int, size: int) -> None:
    arena.SHARDS.memory.madvise(mmap.MADV_WILLNEED, start, size)


def all_shards() -> Memory:
    return Memory(arena.SHARDS.memory, arena.SHARDS.words, arena.SHARDS.end)
