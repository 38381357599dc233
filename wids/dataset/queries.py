"""Questions that the indexes answer, without reading a sample."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wids.dataset.numbering import Ints, Numbering
from wids.dataset.pool import Pool
from wids.dataset.shard import Shard
from wids.errors import KeyLookupError
from wids.fields import FieldNames, choose, parse_fields
from wids.tar.names import NameTable

_SHARDS_AT_ONCE = 32
_PLACES_SHOWN = 10


class Queries:
    def __init__(self, pool: Pool, numbering: Numbering) -> None:
        self._pool = pool
        self._numbering = numbering

    def __reduce__(self) -> tuple[object, ...]:
        return Queries, (self._pool, self._numbering)

    def keys(self, indices: Ints) -> list[str]:
        keys = np.empty(len(indices), object)
        for shard, places in self._visit(indices):
            if len(places) * 8 < shard.index.count:
                keys[places] = [shard.key(index) for index in indices[places].tolist()]
            else:
                keys[places] = np.array(_all_keys(shard), object)[indices[places] - shard.first]
        found: list[str] = keys.tolist()
        return found

    def having(self, fields: FieldNames, indices: Ints | None) -> Ints:
        """The places in `indices`, or else in the dataset, whose samples have all these fields."""
        wanted = parse_fields(fields)

        def rows_having(shard: Shard) -> NDArray[np.bool_]:
            shapes, rows = np.unique(shard.index.rows[:, 1], return_inverse=True)
            held = (shard.fields_of(shape) for shape in shapes.tolist())
            has = [all(choose(choice, each) is not None for choice in wanted) for each in held]
            return np.array(has, bool)[rows]

        if indices is None:
            found = [np.flatnonzero(rows_having(shard)) + shard.first for shard in self._all()]
        else:
            visits = self._visit(indices)
            found = [at[rows_having(shard)[indices[at] - shard.first]] for shard, at in visits]
        return np.sort(np.concatenate([np.empty(0, np.int64), *found]))

    def find(self, key: str) -> list[int]:
        """Every index with this key. The first call reads all the shards' keys."""
        return [
            index
            for index in self._table.candidates(key)
            if self._shard_at(index).key(index) == key
        ]

    def only(self, key: str, found: list[int]) -> int:
        if not found:
            raise KeyLookupError(
                f'No sample has the key {key!r}. A key includes its folders, as in "./train/0001", '
                'and ds.column("__key__") lists them all.'
            )
        if len(found) > 1:
            places = [
                f"{self._shard_at(at).ref.label} (index {at})" for at in found[:_PLACES_SHOWN]
            ]
            more = f", and {len(found) - len(places)} more" if len(found) > len(places) else ""
            raise KeyLookupError(
                f"{len(found)} samples have the key {key!r}: {', '.join(places)}{more}. "
                "Read the one that you mean by its index."
            )
        return found[0]

    @cached_property
    def _table(self) -> NameTable:
        return NameTable(map(_all_keys, self._all()), self._numbering.total)

    def _shard_at(self, index: int) -> Shard:
        number = bisect_right(self._numbering.starts, index) - 1
        return self._pool.open.get(number) or self._pool.indexed([number])[number]

    def _all(self) -> Iterator[Shard]:
        return self._shards(np.flatnonzero(np.diff(self._numbering.bounds)).tolist())

    def _visit(self, indices: Ints) -> Iterator[tuple[Shard, Ints]]:
        places = dict(self._numbering.by_shard(indices))
        return zip(self._shards(list(places)), places.values(), strict=True)

    def _shards(self, numbers: list[int]) -> Iterator[Shard]:
        for start in range(0, len(numbers), _SHARDS_AT_ONCE):
            some = numbers[start : start + _SHARDS_AT_ONCE]
            yield from map(self._pool.indexed(some).__getitem__, some)


def _all_keys(shard: Shard) -> list[str]:
    return shard.planner.codec.decode_all(shard.index.keys, shard.ref.label)
