"""What reading gives: samples field by field, and how errors name a sample."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from wids.ints import Ints
from wids.ref import ShardRef
from wids.rows.shard import Shard


class Column:
    """One field's values. `places` says which samples have the field, if not all do."""

    __slots__ = ("_values", "array", "places")

    def __init__(
        self, values: list[Any] | None, places: list[int] | None, array: Any = None
    ) -> None:
        self._values, self.places = values, places
        self.array = array
        """In place of `values`, which are then listed only on demand: raw members as a `binary`
        array of Arrow, or decoded numbers in NumPy."""

    @property
    def values(self) -> list[Any]:
        if self._values is None:
            self._values = self.array.tolist()
        return self._values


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
