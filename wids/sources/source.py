"""What every way of getting a shard's bytes offers. A source knows members, and no samples."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from wids.errors import WidsError
from wids.index.stored import check_start
from wids.ints import Ints

S = TypeVar("S")

Stretch = tuple[int, int]
"""The start and end of any run of bytes."""
Span = tuple[int, int, bytes, int]
"""A member's start and end in its shard, and what proves it: its name, and its published hash."""


class SpanTable(NamedTuple):
    """Many spans as arrays, with one row for each member."""

    owners: Ints
    """Each span's place in the list of sources that comes with the table."""
    starts: Ints
    ends: Ints
    offsets: Ints
    """The `offset` of each span's source."""
    names: NDArray[np.uint64]
    """(spans, words): each name, padded with NULs."""
    hashes: NDArray[np.uint64] | None
    """None if no source has any."""

    def take(self, rows: Ints | slice) -> "SpanTable":
        return SpanTable._make(None if column is None else column[rows] for column in self)

    def spans(self) -> list[Span]:
        names = np.frombuffer(self.names.tobytes(), f"S{8 * self.names.shape[1]}").tolist()
        hashes = [0] * len(names) if self.hashes is None else self.hashes.tolist()
        return list(zip(self.starts.tolist(), self.ends.tolist(), names, hashes, strict=True))

    def by_source(self, sources: Sequence[S]) -> dict[S, tuple[list[int], list[Span]]]:
        """Each source's rows of the table, and those rows as spans."""
        groups: dict[S, tuple[list[int], list[Span]]] = {}
        sources = list(sources)
        for row, (owner, span) in enumerate(zip(self.owners.tolist(), self.spans(), strict=True)):
            rows, spans = groups.get(sources[owner]) or groups.setdefault(sources[owner], ([], []))
            rows.append(row)
            spans.append(span)
        return groups


class Source(Protocol):
    """One open shard. Reads give the bytes that its index describes, or raise `StaleError`.

    `gather` and `advise` work on many sources of one class at once, so that NumPy, the disk or the
    network can overlap the work.
    """

    offset: int
    """Where the shard begins in `arena.SHARDS`; -1 unless it is mapped."""

    def read(self, spans: Sequence[Span]) -> list[bytes]: ...

    @staticmethod
    def gather(sources: Sequence[Any], table: SpanTable) -> list[bytes]: ...

    @staticmethod
    def advise(sources: Sequence[Any], table: SpanTable) -> None:
        """Start fetching spans that will be read one sample at a time."""

    def has_changed(self) -> bool:
        """Whether opening the shard again would give another file. Costs one `stat`."""


class StaleError(Exception):
    """Sources did not hold what their indexes describe. Opening their shards again may help."""

    def __init__(self, causes: dict[Any, WidsError]) -> None:
        super().__init__(*causes.values())
        self.causes = causes
        """For each source, the error that users get if it does not help."""


def pieces(spans: Iterable[Span], gap_bytes: int) -> Iterator[tuple[int, int, list[int]]]:
    """Join spans that lie at most `gap_bytes` apart, each with the header before it.

    Yields the start and end of each piece, and the places in `spans` of the members in it.
    """
    first = last = 0
    places: list[int] = []
    for start, end, place in sorted([(span[0], span[1], at) for at, span in enumerate(spans)]):
        if not places or check_start(start) - last > gap_bytes:
            if places:
                yield first, last, places
            first, last, places = check_start(start), end, []
        last = max(last, end)
        places.append(place)
    if places:
        yield first, last, places
