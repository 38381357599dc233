"""One pass over the members of a memory-mapped shard. Call `prove_unchanged` afterwards.

That is all the proof that an index from a scan needs, so only a published one has headers checked.
"""

import mmap
import os
from functools import partial

import numpy as np

from wids.files import open_regular
from wids.sources.mapped import MappedSource
from wids.sources.source import SpanTable
from wids.turns import out_of_turn

_START_BYTES = 1024


def copy_members(source: MappedSource, table: SpanTable) -> list[bytes]:
    source.prefetch_runs(table.starts, table.ends)
    memory = np.frombuffer(source.view, np.uint8)
    # The page faults take as long as all the rest, and NumPy takes them without the GIL.
    with out_of_turn():
        memory.take(table.starts, mode="clip")
    return source.sweep(table)


class MembersInPlace:
    """Members that are left where they lie, for reading their headers."""

    def __init__(self, source: MappedSource, table: SpanTable) -> None:
        source.prefetch_runs(table.starts, np.minimum(table.ends, table.starts + mmap.PAGESIZE))
        source.prove_headers(table)
        self._source, self._starts, self._ends = source, table.starts, table.ends

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, row: int) -> memoryview:
        return self._source.view[self._starts.item(row) : self._ends.item(row)]

    def read_starts(self) -> list[bytes]:
        """The first bytes of each, or none if the file was deleted or renamed.

        A page fault maps 16 pages, and takes three times as long as a `pread`.
        """
        sizes = np.minimum(self._ends - self._starts, _START_BYTES).tolist()
        try:
            with open_regular(self._source.file.path or "") as file:
                return list(map(partial(os.pread, file.fileno()), sizes, self._starts.tolist()))
        except OSError:
            return [b""] * len(sizes)
