"""One pass over the members of a memory-mapped shard. Call `prove_unchanged` afterwards.

That is all the proof that an index from a scan needs, so only a published one has headers checked.
"""

import mmap
import os
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from wids.casts import cast_to
from wids.files import open_regular
from wids.ints import Ints
from wids.sources.copying import are_many_and_small, view_spans
from wids.sources.mapped import MappedSource, all_shards
from wids.sources.source import SpanTable
from wids.turns import out_of_turn

_START_BYTES = 448
"""Enough for the header of a JPEG with no EXIF data, and few enough for Python's own allocator."""


def copy_members(source: MappedSource, table: SpanTable) -> list[bytes]:
    _prepare_copy(source, table)
    return source.sweep(table)


def _prepare_copy(source: MappedSource, table: SpanTable) -> None:
    source.prefetch_runs(table.starts, table.ends)
    with out_of_turn():
        np.frombuffer(source.view, np.uint8).take(table.starts, mode="clip")


class MembersInPlace:
    """Members that have no hash to check, and are left where they lie until they are asked for."""

    def __init__(self, source: MappedSource, table: SpanTable) -> None:
        self._source, self._table = source, table

    def __len__(self) -> int:
        return len(self._table.starts)

    def __getitem__(self, row: int) -> memoryview:
        """Call `expect_headers` first."""
        return self._source.view[self._table.starts.item(row) : self._table.ends.item(row)]

    def copies(self) -> list[bytes]:
        return copy_members(self._source, self._table)

    def lines(self) -> tuple[NDArray[np.uint8], Ints] | None:
        """If they are many and small: one copy with a newline after each, and where those are."""
        source, table = self._source, self._table
        sizes = table.ends - table.starts + 1  # the byte after a member makes room for its newline
        if not are_many_and_small(sizes):
            return None
        _prepare_copy(source, table)
        spans = view_spans(all_shards(), table.starts + source.offset, sizes)
        joined = cast_to("large_binary")(spans)
        source.prove_headers(table)
        newlines = sizes.cumsum() - 1
        text = np.frombuffer(joined.buffers()[2], np.uint8, newlines[-1] + 1)
        text[newlines] = ord("\n")
        return text, newlines

    def expect_headers(self) -> None:
        starts, ends = self._table.starts, self._table.ends
        self._source.prefetch_runs(starts, np.minimum(ends, starts + mmap.PAGESIZE))
        self._source.prove_headers(self._table)

    def read_starts(self) -> list[bytes]:
        """The first bytes of each, or none if the file was deleted or renamed.

        A page fault maps 16 pages, and takes three times as long as a `pread`.
        """
        starts = self._table.starts
        sizes = np.minimum(self._table.ends - starts, _START_BYTES).tolist()
        try:
            with open_regular(self._source.file.path or "") as file:
                return list(map(os.pread, repeat(file.fileno()), sizes, starts.tolist()))
        except OSError:
            return [b""] * len(sizes)
