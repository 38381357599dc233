"""Shards that are memory-mapped. They all lie in one arena, so a batch is gathered in one go."""

import mmap
from collections.abc import Iterable, Sequence
from time import monotonic

import numpy as np

from wids import arena
from wids.cache.shard_file import ShardFile
from wids.index.grouping import Ints
from wids.index.stored import ShardIndex
from wids.ref import ShardRef
from wids.sources import paging
from wids.sources.copying import Memory, copy_spans
from wids.sources.proof import FileSource, copy_and_prove, unfitting_headers
from wids.sources.source import Span, SpanTable, pieces
from wids.tar.header import BLOCK

_SMALL_MEMBER_BYTES = 64 << 10
_SWEEP_GAP_BYTES = 16 << 10
"""A disk reads this much that nobody wants sooner than it serves another request."""
_LONG_COPY_SECONDS = 0.001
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
            self._madvise(mmap.MADV_NORMAL if wanted else mmap.MADV_RANDOM, 0, len(self.view))

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        if paging.disk.was_cold:
            self._prefetch(spans)
        began = monotonic()
        values = [self.view[span[0] : span[1]].tobytes() for span in spans]
        if not self.prove(spans, self.view) or monotonic() > began + _LONG_COPY_SECONDS:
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
        values, unproven = copy_and_prove(sources, table, _all_shards(), starts)
        for source in set(sources) if monotonic() > began + _LONG_COPY_SECONDS else unproven:
            source.prove_unchanged()
        return values

    @staticmethod
    def advise(sources: Sequence["MappedSource"], table: SpanTable) -> None:
        if paging.disk.is_cold(len(sources)):
            for source, (_, spans) in table.by_source(sources).items():
                source._prefetch(spans)

    def sweep(self, table: SpanTable) -> list[bytes]:
        """`gather` for a pass over this shard alone. Call `prove_unchanged` afterwards."""
        starts = table.starts + self.offset
        if not self.is_published:  # an index from a scan is proved by the file being unchanged
            return copy_spans(_all_shards(), starts, table.ends - table.starts)
        alone = table._replace(owners=np.zeros_like(table.owners))
        return copy_and_prove([self], alone, _all_shards(), starts)[0]

    def prove_headers(self, table: SpanTable) -> None:
        """The proof of `sweep`, for members that are not copied."""
        if self.is_published:
            starts, sizes = table.starts + self.offset, table.ends - table.starts
            doubted = unfitting_headers(arena.SHARDS.words, starts, sizes, table.names)
            if doubted is not None:
                self.prove(table.take(doubted).spans(), self.view)

    def prefetch_runs(self, starts: Ints, ends: Ints) -> None:
        if len(starts) and paging.disk.is_cold(len(starts)):
            starts, ends = np.sort(starts - BLOCK).clip(0), np.sort(ends)
            breaks = np.flatnonzero(starts[1:] - ends[:-1] > _SWEEP_GAP_BYTES)
            firsts, lasts = starts[np.append(0, breaks + 1)], ends[np.append(breaks, -1)]
            self._will_need(zip(firsts.tolist(), lasts.tolist(), strict=True))

    def _prefetch(self, spans: Sequence[Span]) -> None:
        self._will_need(piece[:2] for piece in pieces(spans, mmap.PAGESIZE))

    def _will_need(self, stretches: Iterable[tuple[int, int]]) -> None:
        for start, size in paging.as_advice(stretches):
            before = start % mmap.PAGESIZE
            self._madvise(mmap.MADV_WILLNEED, start - before, size + before)

    def _madvise(self, advice: int, start: int, size: int) -> None:
        arena.SHARDS.memory.madvise(advice, self.offset + start, size)


def _all_shards() -> Memory:
    return Memory(arena.SHARDS.memory, arena.SHARDS.words, arena.SHARDS.end)
