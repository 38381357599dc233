"""What a dataset needs of its rows. They know where samples are, and nothing of decoding."""

from collections.abc import Iterator
from typing import Protocol

from wids.fields import Choices, Converters, Sample
from wids.ints import Ints
from wids.layout import Layout
from wids.member_file import MemberFile
from wids.rows.columns import Identity, RawColumns
from wids.rows.shards import ShardRows


class Rows(Protocol):
    """Indices are already known to be in range."""

    @property
    def whole(self) -> ShardRows:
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
