"""What a dataset needs of its rows. They know where samples are, and nothing of decoding."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from wids.fields import Choices, Sample
from wids.index.grouping import Ints
from wids.layout import Layout
from wids.member_file import MemberFile
from wids.ref import ShardRef

if TYPE_CHECKING:
    from wids.rows.shard import Shard
    from wids.rows.shards import ShardRows

Converters = Mapping[str, Callable[[bytes], Any]]
"""For each field, what to make of its bytes."""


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
    shards: Sequence["Shard"]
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


class Rows(Protocol):
    """Indices are already known to be in range."""

    @property
    def whole(self) -> "ShardRows":
        """The list of shards that these rows come from."""

    @property
    def selected(self) -> Ints | None:
        """The indices in `whole` of these rows, ascending; None if they are all of it."""

    @property
    def layout(self) -> Layout: ...

    def __len__(self) -> int: ...

    def in_whole(self, indices: Ints) -> Ints:
        """The same samples' indices in `whole`."""

    def gather(self, indices: Ints, fields: Choices | None = None) -> RawColumns:
        """Read the fields that were chosen on opening, or else these."""

    def sample(self, index: int, converters: Converters) -> Sample:
        """A short cut past `gather` for one sample. A converter's failure is a `FieldError`."""

    def open(self, index: int, name: str) -> MemberFile | None:
        """A field, named as in `Choices`, as a file; None if the sample has no such member."""

    def count_fitting(self, indices: Ints, most_bytes: int) -> int:
        """How many of the first of these samples have that many bytes at most; at least one."""

    def advise(self, indices: Ints) -> None:
        """Fetch samples together that will be asked for one by one."""

    def prefetch(self, indices: Ints) -> None:
        """Start downloading, in the background, the shards that these samples need."""

    def keys(self, indices: Ints) -> list[str]: ...

    def find(self, key: str) -> list[int]:
        """Each distinct sample with this key, by its first index."""

    def having(self, fields: Choices, indices: Ints | None = None) -> Ints:
        """The places in `indices`, or else the indices, of the samples with all these fields."""

    def identify(self, index: int) -> Identity: ...

    def substitutes(self, index: int) -> Iterator[int]:
        """The rows to try in place of a bad one: the same in every run and process."""
