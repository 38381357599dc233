"""A short cut through locate and gather, for batches from shards that are all alike.

A batch's bytes push the interpreter out of the CPU's cache, so each statement between two NumPy
calls takes as long as reading a sample. Leaving out what only other shards need saves a sixth.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from time import monotonic
from typing import cast

import numpy as np

from wids.casts import cast_to
from wids.fields import Choices
from wids.ints import Ints
from wids.rows.columns import Column, RawColumns
from wids.rows.grid import grid_of
from wids.rows.shard import Addresses, Shard, addresses_of, keys_of
from wids.sources import paging
from wids.sources.copying import are_many_and_small, copy_spans, view_spans
from wids.sources.mapped import LONG_COPY_SECONDS, MappedSource, all_shards
from wids.sources.proof import unfitting_headers
from wids.sources.source import StaleError
from wids.tar.names import NameCodec

_MAX_SHARDS = 1 << 13
"""The tables have a column for every number up to the highest."""


class QuickBatches:
    """Reads from shards that are regular, alike, mapped and proved by their headers.

    It keeps them mapped. Numbers that have no such shard have zeros in its tables.
    """

    def __init__(self, shards: Mapping[int, Shard], codec: NameCodec) -> None:
        fit = {number: shard for number, shard in shards.items() if _is_fit(number, shard)}
        self._example, self._codec = next(iter(fit.values()), None), codec
        self.numbers = fit.keys()
        """Of the shards that it may read."""
        size = max(fit, default=0) + 2  # the last column stands for all higher numbers
        self._shards, self._table = np.empty(size, object), np.zeros((4, size), np.int64)
        if fit:
            at, numbers = Addresses(*addresses_of(fit.values())), list(fit)
            self._shards[numbers] = np.fromiter(fit.values(), object)
            is_alike = at.regularity == at.regularity[0]
            self._table[:, numbers] = at.source * is_alike, at.first, at.records, at.checksum
            self._memory = all_shards()
            self._largest = max(shard.index.about.largest_member for shard in fit.values())

    def gather(self, numbers: Ints, indices: Ints, fields: Choices | None) -> RawColumns | None:
        """None if the general path must read these, which also deals with any change."""
        example, at, count = self._example, self._table.take(numbers, 1, mode="clip"), len(numbers)
        if not example or np.count_nonzero(at[0]) < count or paging.disk.is_cold():
            return None
        if not (plan := example.plan(0, fields)).members:
            return None
        grid, rows, began = grid_of(plan, example.key_bytes, count), indices - at[1], monotonic()
        records = rows * (example.index.about.record_bytes >> 3) + at[2]
        starts, ends, names, keys = grid.read(records)
        starts, sizes = starts + at[0].take(grid.members.owners), ends - starts
        parts = grid.members.fields.items()
        if are_many_and_small(sizes, self._largest):
            copy = cast_to("binary")(view_spans(self._memory, starts, sizes))
            columns = {
                name: Column(None, None, copy.slice(part.start, count)) for name, part in parts
            }
        else:
            values = copy_spans(self._memory, starts, sizes)
            columns = {name: Column(values[part], None) for name, part in parts}
        if (odd := unfitting_headers(self._memory.words, starts, sizes, names)) is not None:
            self._table[0, numbers[grid.members.owners[odd]]] = 0
            return None
        shards = self._shards.take(numbers).tolist()
        if monotonic() > began + LONG_COPY_SECONDS and not _are_unchanged(set(shards)):
            self._example = None
            return None
        decode_keys = partial(keys_of, shards, indices, keys.tobytes(), self._codec)
        return RawColumns(columns, [plan.fields], None, decode_keys, indices, rows, shards, at[3])


def _are_unchanged(shards: Iterable[Shard]) -> bool:
    try:
        for shard in shards:
            cast(MappedSource, shard.source).prove_unchanged()
    except StaleError:
        return False
    return True


def _is_fit(number: int, shard: Shard) -> bool:
    source = shard.source
    is_mapped = isinstance(source, MappedSource) and not source.checks_all
    return number < _MAX_SHARDS and shard.is_regular and shard.is_quick and is_mapped
