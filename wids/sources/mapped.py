"""Shards that are memory-mapped. They all lie in one arena, so a batch is gathered in one go."""

import mmap
from collections.abc import Sequence
from operator import attrgetter
from time import monotonic

import numpy as np

from wids import arena
from wids.cache.shard_file import ShardFile
from wids.index.grouping import Ints
from wids.index.stored import ShardIndex, member_checks
from wids.ref import ShardRef
from wids.sources import paging
from wids.sources.copying import copy_spans
from wids.sources.proof import FileSource, unfitting_headers
from wids.sources.source import Span, SpanTable

_SMALL_MEMBER_BYTES = 64 << 10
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

    @staticmethod
    def gather(sources: Sequence["MappedSource"], table: SpanTable) -> list[bytes]:
        MappedSource.advise(sources, table)
        began = monotonic()
        starts, sizes = table.starts + table.offsets, table.ends - table.starts
        values = copy_spans(arena.SHARDS, starts, sizes)
        if table.hashes is not None and any(map(attrgetter("checks_all"), sources)):
            spans = np.stack([starts, starts + sizes], axis=1)
            hashes = np.array(member_checks(arena.SHARDS.memory, spans, True), np.uint64)
            doubted: Ints | None = np.flatnonzero(hashes != table.hashes)
        else:
            doubted = unfitting_headers(arena.SHARDS.words, starts >> 3, sizes, table.names)
        if doubted is not None and len(doubted):
            _settle_doubts(sources, table, doubted)
        if monotonic() > began + _LONG_COPY_SECONDS:
            for source in set(sources):
                source.prove_unchanged()
        return values

    @staticmethod
    def advise(sources: Sequence["MappedSource"], table: SpanTable) -> None:
        if paging.disk.is_cold(len(sources)):
            for source, (_, spans) in table.by_source(sources).items():
                source._prefetch(spans)

    def _prefetch(self, spans: Sequence[Span]) -> None:
        for start, size in paging.stretches_to_prefetch(spans):
            before = start % mmap.PAGESIZE
            self._madvise(mmap.MADV_WILLNEED, start - before, size + before)

    def _madvise(self, advice: int, start: int, size: int) -> None:
        arena.SHARDS.memory.madvise(advice, self.offset + start, size)


def _settle_doubts(sources: Sequence[MappedSource], table: SpanTable, rows: Ints) -> None:
    """Give the members that the bulk check did not pass their slower proof."""
    is_published = np.array([source.is_published for source in sources]).take(table.owners[rows])
    for source, (_, spans) in table.take(rows[is_published]).by_source(sources).items():
        source.prove(spans, source.view)
    for source in {sources[owner] for owner in table.owners[rows[~is_published]].tolist()}:
        source.prove_unchanged()
