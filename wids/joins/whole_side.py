"""One table or dataset that holds the matches of all shards."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wids.forking import delay_fork
from wids.ints import Ints
from wids.joins.contents import Contents
from wids.joins.matching import Matched, Matcher, Target
from wids.joins.source import ShardsByNumber
from wids.process import per_process
from wids.rows.rows import Rows
from wids.rows.shard import Addresses, Shard, addresses_of
from wids.sharing import Shared

_lock = per_process(threading.Lock)


class _Matches(NamedTuple):
    target: Target
    rows: NDArray[Any]
    """Each sample's row in the target, or -1."""
    checksums: NDArray[np.uint64]
    """For each shard, the checksum of the index that its `rows` were matched with; 0 until then."""


def _nothing(_: object) -> None:
    """Leaves the matches out of a pickle that may go to another machine, which finds them anew."""


class WholeSide:
    """Implements `Side`. Workers share the target and the matches: about 25 bytes a sample."""

    def __init__(
        self, matcher: Matcher, load: Callable[[], Target], label: str, datasets: Sequence[Rows]
    ) -> None:
        self._matcher, self._load = matcher, load
        self.label, self.datasets = label, datasets
        self.is_remote = any(rows.layout.remote for rows in datasets)
        self._shared: Shared[_Matches | None] = Shared(None)

    def locate(
        self, numbers: Ints, shards: Sequence[Shard], indices: Ints, checksums: Ints | None = None
    ) -> list[Matched]:
        present = (
            Addresses(*addresses_of(shards)).checksum if checksums is None else checksums
        ).tobytes()
        while True:
            with _lock():
                matches = self._shared.value
                if matches and matches.checksums.take(numbers).tobytes() == present:
                    rows = matches.rows.take(indices).astype(np.int64)
                    break
            self._match(dict(zip(numbers.tolist(), shards, strict=True)))
        if not np.count_nonzero(rows < 0):
            return [Matched(matches.target.contents, np.arange(len(rows)), rows)]
        places = np.flatnonzero(rows >= 0)
        return [Matched(matches.target.contents, places, rows[places])]

    def locate_one(self, number: int, shard: Shard, index: int) -> tuple[Contents, int] | None:
        with _lock():
            matches = self._shared.value
            if matches and matches.checksums.item(number) == shard.checksum:
                row = matches.rows.item(index)
                return (matches.target.contents, row) if row >= 0 else None
        return None

    def names(self, shards: ShardsByNumber, *, open_files: bool) -> set[str]:
        return set(self._matches().target.contents.names)

    def describe(self, number: int) -> str:
        return self._matches().target.describe()

    def prefetch(self, indices: Ints) -> None:
        # Samplers call this, and must not wait for the shards that finding a match could need.
        if self.is_remote and (matches := self._shared.value):
            numbers = self._matcher.left.whole.numbering.shards_of(indices)
            rows = matches.rows[indices[matches.checksums[numbers] != 0]].astype(np.int64)
            matches.target.contents.prefetch(rows[rows >= 0])

    def forget(self) -> None:
        self._shared = Shared(None)

    @delay_fork()
    def _matches(self) -> _Matches:
        if (matches := self._shared.value) is None:
            target, whole = self._load(), self._matcher.left.whole
            width = np.int32 if len(target.lookup.values) < 1 << 31 else np.int64
            rows, checksums = np.zeros(len(whole), width), np.zeros(len(whole.catalog), np.uint64)
            matches = _Matches(target, rows, checksums)
            self._shared = Shared(matches, _nothing)
        return matches

    @delay_fork()
    def _match(self, shards: ShardsByNumber) -> None:
        target, _, checksums = self._matches()
        due = {at: shard for at, shard in shards.items() if shard.checksum != int(checksums[at])}
        found, start = self._matcher.match(due, target) if due else np.empty(0), 0
        with _lock():
            if (matches := self._shared.value) is None or matches.target is not target:
                return  # another thread has loaded it again meanwhile
            if not (matches.rows.flags.writeable and matches.checksums.flags.writeable):
                matches = _Matches(target, matches.rows.copy(), matches.checksums.copy())
                self._shared = Shared(matches, _nothing)
            for number, shard in due.items():
                count = shard.index.count
                matches.rows[shard.first : shard.first + count] = found[start : start + count]
                matches.checksums[number] = shard.checksum
                start += count
