"""Functions that take any `Rows`, joined or not. They import pyarrow only to make a table."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from wids.fields import Choices, Converters, FieldError, FieldNames, Sample
from wids.ints import Ints
from wids.rows.rows import Rows
from wids.rows.selection import Selection
from wids.rows.shard import Shard
from wids.rows.shards import ShardRows

if TYPE_CHECKING:
    import pyarrow

ShardsByNumber = Mapping[int, Shard]
"""Open shards, by their place in the list of shards."""

_GROUP_SAMPLES, _GROUP_SHARDS = 1 << 20, 256


@runtime_checkable
class Joined(Protocol):
    """Rows that add to a list of shards, and are numbered as it is."""

    def parts(self) -> list[Rows]:
        """The rows that it adds to, and any side dataset."""

    def table(self, names: Sequence[str], indices: Ints | None) -> "pyarrow.Table": ...

    def joined_names(self, shards: ShardsByNumber, *, open_files: bool) -> set[str]: ...


def joins_of(rows: Rows) -> Joined | None:
    source = rows.source if isinstance(rows, Selection) else rows
    return source if isinstance(source, Joined) else None


def shard_lists(rows: Rows) -> list[ShardRows]:
    """The rows' own list of shards, and then that of each side dataset, once."""
    parts = joins.parts() if (joins := joins_of(rows)) else []
    return list(dict.fromkeys([rows.whole, *chain.from_iterable(map(shard_lists, parts))]))


def table_with_joins(
    rows: Rows, columns: FieldNames, indices: Ints | None = None
) -> "pyarrow.Table":
    """The table of all the rows, or of those at `indices`."""
    from wids.tables.columns import column_names
    from wids.tables.table import table_of

    if isinstance(rows, Selection):
        indices = rows.indices if indices is None else rows.indices[indices]
        rows = rows.source
    if isinstance(rows, Joined):
        return rows.table(column_names(columns), indices)
    return table_of(rows if indices is None else Selection.of(rows, indices), columns)


def sample_and_shard(
    rows: Rows, row: int, index: int, converters: Converters
) -> tuple[int, Shard, Sample | None]:
    """Read a row, which is `index` in the whole, and give the shard that it surely came from.

    The sample is None if that is in doubt, or if a field fails: `gather` can tell more.
    """
    whole = rows.whole
    number = whole.numbering.shard_of(index)
    shard = whole.with_shard(number, _itself, for_reading=True)
    try:
        sample = rows.sample(row, converters)
    except FieldError:
        return number, shard, None
    is_same = whole.with_shard(number, _itself, for_reading=True) is shard
    return number, shard, sample if is_same else None


def _itself(shard: Shard) -> Shard:
    return shard


def field_names(shards: Collection[Shard], fields: Choices | None) -> set[str]:
    """The fields that some sample of these shards has."""
    distinct = {shard.index.shape_table: shard for shard in shards}
    return {
        field
        for shapes, shard in distinct.items()
        for shape in range(shapes.count(b"\0"))
        for field in shard.plan(shape, fields).fields
    }


def in_groups(whole: ShardRows, indices: Ints) -> Iterator[tuple[ShardsByNumber, Ints]]:
    """The shards that `indices` touch, a bounded number at a time, with the places in them."""
    group: dict[int, Ints] = {}
    samples = 0

    def opened() -> tuple[ShardsByNumber, Ints]:
        shards = dict(zip(group, whole.each_shard(list(group)), strict=True))
        return shards, np.concatenate(list(group.values()))

    for number, places in whole.numbering.by_shard(indices):
        group[number] = places
        samples += int(whole.catalog.counts[number])
        if samples >= _GROUP_SAMPLES or len(group) >= _GROUP_SHARDS:
            yield opened()
            group, samples = {}, 0
    if group:
        yield opened()
