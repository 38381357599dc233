"""Reading located spans from their sources, and cutting the result into columns."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np

from wids.ints import Ints
from wids.rows.columns import Column, RawColumns
from wids.rows.locate import Located
from wids.rows.shard import Shard
from wids.sources.source import Source, SpanTable
from wids.tar.names import NameCodec

_Part = tuple[type[Source], Sequence[Source], SpanTable, Ints | None]
"""A class of source, its instances, their spans, and those spans' rows if they are not all."""


class _SourcesOf(Sequence[Source]):
    """Each sample's source. Reading mapped shards seldom looks at them, so they are not listed."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self._shards = shards

    def __len__(self) -> int:
        return len(self._shards)

    def __getitem__(self, place: Any) -> Any:
        return self._shards[place].source

    def __iter__(self) -> Iterator[Source]:
        return map(attrgetter("source"), self._shards)


def gather(located: Located, codec: NameCodec) -> RawColumns:
    members, shards = located.members, located.shards
    values: list[bytes] = []
    for kind, sources, table, rows in _by_kind(located):
        if rows is None:
            values = kind.gather(sources, table)
        else:
            values = values or [b""] * len(members.owners)
            for row, value in zip(rows.tolist(), kind.gather(sources, table), strict=True):
                values[row] = value
    for row in members.sparse:
        values[row] = shards[members.owners[row]].expanded(values[row])

    return RawColumns(
        by_field(located, values),
        shapes=[plan.fields for plan in located.plans],
        shape_numbers=None if located.plan_numbers is None else located.plan_numbers.tolist(),
        keys=partial(located.keys, codec),
        indices=located.indices,
        shard_indices=located.rows,
        shards=shards,
        checksums=located.checksums,
    )


def by_field(located: Located, values: list[Any]) -> dict[str, Column]:
    """Cut a list with a value for each located member into columns."""
    members, count = located.members, len(located.shards)
    return {
        field: Column(
            values[part], None if part.stop - part.start == count else members.owners[part].tolist()
        )
        for field, part in members.fields.items()
    }


def advise(located: Located) -> None:
    for kind, sources, table, _ in _by_kind(located):
        kind.advise(sources, table)


def _by_kind(located: Located) -> Iterable[_Part]:
    table, sources = located.table, _SourcesOf(located.shards)
    if not len(table.owners):
        return []
    kinds = {type(sources[0])} if located.is_regular else set(map(type, sources))
    return (
        _parts(kinds, sources, table) if len(kinds) > 1 else [(kinds.pop(), sources, table, None)]
    )


def _parts(kinds: set[type[Source]], sources: _SourcesOf, table: SpanTable) -> Iterator[_Part]:
    for kind in kinds:
        is_kind = np.array([type(source) is kind for source in sources])
        if len(rows := np.flatnonzero(is_kind[table.owners])):
            part = table.take(rows)
            part = part._replace(owners=(is_kind.cumsum() - 1)[part.owners])
            yield kind, list(compress(sources, is_kind)), part, rows
