"""Remote shards that are read by range request, each reply checked against the published index."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import ClassVar

from wids.cache.store import Store
from wids.errors import WidsError
from wids.index.stored import ShardIndex, member_check
from wids.ref import ShardRef
from wids.remote.client import RangeRequest
from wids.remote.origin import DamagedError, DamagedShardError, NoRangesError
from wids.sources.source import Span, SpanTable, StaleError, pieces

_GAP_BYTES = 16 << 10
"""Fetching this much that nobody wants is cheaper than another request."""


class RangedSource:
    """`charge` is told the number of requests and of bytes before each read."""

    offset = -1
    _advised: ClassVar[dict[tuple["RangedSource", int], bytes]] = {}
    """The members that the last `advise` fetched, by their start."""

    def __init__(
        self, store: Store, ref: ShardRef, index: ShardIndex, charge: Callable[[int, int], None]
    ) -> None:
        self.ref = ref
        self._store, self._about, self._charge = store, index.about, charge
        self._entry = store.cache.shard_entry(ref.url).path
        self._entry_time = self._look_at_entry()

    def has_changed(self) -> bool:
        """Whether a download of the shard may have entered the cache."""
        return self._look_at_entry() != self._entry_time

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        with suppress(KeyError):
            return [RangedSource._advised.pop((self, span[0])) for span in spans]
        return _fetch({self: (list(range(len(spans))), spans)}, len(spans))

    @staticmethod
    def gather(sources: Sequence["RangedSource"], table: SpanTable) -> list[bytes]:
        return _fetch(dict(table.by_source(sources)), len(table.starts))

    @staticmethod
    def advise(sources: Sequence["RangedSource"], table: SpanTable) -> None:
        owners = [sources[owner] for owner in table.owners.tolist()]
        members = zip(owners, table.starts.tolist(), strict=True)
        RangedSource._advised = dict(zip(members, RangedSource.gather(sources, table), strict=True))

    def requests(
        self, rows: list[int], spans: Sequence[Span], values: list[bytes]
    ) -> list[RangeRequest]:
        """The requests whose replies put each span's bytes at its row of `values`."""

        def accept(first: int, last: int, places: list[int], data: bytes, size: int | None) -> None:
            if size not in (None, self._about.shard_bytes):
                raise self._mismatch(f"it has {size} bytes, not {self._about.shard_bytes}")
            if len(data) != last - first:
                raise self._mismatch(f"a request for {last - first} bytes brought {len(data)}")
            for place in places:
                start, end, _, published = spans[place]
                found = member_check(data, start - first, end - first, bool(self._about.md5sum))
                if found != published:
                    raise self._mismatch(
                        f"the member at byte {start} is not the one that was indexed"
                    )
                values[rows[place]] = data[start - first : end - first]

        origin = self._store.remote.origin(self.ref.url)
        requests = [
            RangeRequest(origin, first, last, partial(accept, first, last, places))
            for first, last, places in pieces(spans, _GAP_BYTES)
        ]
        self._charge(len(requests), sum(request.end - request.start for request in requests))
        return requests

    def _look_at_entry(self) -> int | None:
        try:
            return os.stat(self._entry).st_mtime_ns
        except OSError:
            return None

    def _mismatch(self, found: str) -> DamagedShardError:
        return DamagedShardError(
            f"{self.ref.label} does not match its index: {found}. {self.ref.REPAIR}"
        )


def _fetch(groups: dict[RangedSource, tuple[list[int], Sequence[Span]]], count: int) -> list[bytes]:
    values = [b""] * count
    requests, owners = [], []
    for source, (rows, spans) in groups.items():
        requests += (made := source.requests(rows, spans, values))
        owners += [source] * len(made)
    refusals: dict[RangedSource, WidsError] = {}
    errors = owners[0]._store.remote.read_ranges(requests) if requests else []
    for source, error in zip(owners, errors, strict=True):
        if isinstance(error, DamagedError | NoRangesError):
            refusals[source] = error
        elif error is not None:
            raise error
    if refusals:
        raise StaleError(refusals)
    return values
