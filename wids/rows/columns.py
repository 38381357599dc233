"""What reading gives: samples field by field, and how errors name a sample."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from wids.ints import Ints
from wids.ref import ShardRef
from wids.rows.shard import Shard


class Column(NamedTuple):
    values: list[Any]
    places: list[int] | None
    """Which samples have the field, if not all do."""


class RawColumns(NamedTuple):
    """Samples, field by field. A sample's place is its position in the request."""

    columns: dict[str, Column]
    shapes: Sequence[tuple[str, ...]]
    """Each distinct list of fields, in the order of a sample's members."""
    shape_numbers: list[int] | None
    """Each sample's shape, if there are several."""
    keys: Callable[[], list[str]]
    indices: Ints
    """As the whole list of shards counts them."""
    shard_indices: Ints
    shards: Sequence[Shard]
    checksums: Ints
    """Of those shards, as in `Addresses`."""
    has_files: bool = False
    """Whether some values may be a `MemberFile`, and not `bytes`."""


class Identity(NamedTuple):
    """A sample, as errors name it."""

    position: int
    """Its index in the whole list of shards."""
    key: str
    fields: tuple[str, ...]
    """All that it has, whatever `fields=` selects."""
    shard: ShardRef
