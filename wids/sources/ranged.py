"""Remote shards that are read by range request, each reply checked against the published index."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import ClassVar

from wids.cache.store import Store
from wids.errors import WidsError
from wids.forking import delay_fork
from wids.index.stored import ShardIndex, member_check
from wids.ref import ShardRef
from wids.remote.batch import RangeRequest, StartedRange, start_range
from wids.remote.origin import DamagedError, DamagedShardError, NoRangesError, Version
from wids.sources.proof import wrong_member
from wids.sources.source import Span, SpanTable, StaleError, Stretch, pieces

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
        self.ref, self.hashes_data = ref, bool(index.about.md5sum)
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
        if RangedSource._advised:
            with suppress(KeyError):
                return list(map(RangedSource._advised.pop, _members(sources, table)))
        return _fetch(dict(table.by_source(sources)), len(table.starts))

    @staticmethod
    def advise(sources: Sequence["RangedSource"], table: SpanTable) -> None:
        values = _fetch(dict(table.by_source(sources)), len(table.starts))
        RangedSource._advised = dict(zip(_members(sources, table), values, strict=True))

    def can_cancel(self) -> bool:
        """Whether it is safe to start requests that may never be finished."""
        return self._store.remote.origin(self.ref.url).can_cancel

    @delay_fork()
    def start_stretches(self, stretches: Sequence[Stretch]) -> list[StartedRange]:
        """Send a request for each of these parts of the shard, in order, and wait for none."""
        origin = self._store.remote.origin(self.ref.url)
        self._charge_for(stretches)
        return [start_range(origin, *stretch) for stretch in stretches]

    def read_stretches(
        self,
        stretches: Sequence[Stretch],
        started: Sequence[StartedRange | None],
        prove: Callable[[int, bytes], None] = lambda start, data: None,
    ) -> tuple[list[bytes], set[str]]:
        """Their bytes, and the replies' ETags. What fails, or `prove` refuses, is asked again.

        `started` has each one's request from `start_stretches`, or None to send it now.
        """
        self._charge_for([each for each, sent in zip(stretches, started, strict=True) if not sent])
        origin = self._store.remote.origin(self.ref.url)
        values, tags = [b""] * len(stretches), set()

        def accept(place: int, data: bytes, version: Version) -> None:
            self._check_reply(*stretches[place], data, version)
            prove(stretches[place][0], data)
            values[place] = data
            tags.add(version.tag)

        requests = [
            RangeRequest(origin, *stretch, partial(accept, place), started[place])
            for place, stretch in enumerate(stretches)
        ]
        _send(requests, [self] * len(requests))
        return values, tags

    def tag_unless_in_replies(self) -> str | None:
        """The shard's present ETag or the like, at the cost of a request."""
        remote = self._store.remote
        if remote.origin(self.ref.url).tags_ranges:
            return None
        return remote.ask(self.ref.url, lambda origin: origin.version()).tag

    def requests(
        self, rows: list[int], spans: Sequence[Span], values: list[bytes]
    ) -> list[RangeRequest]:
        """The requests whose replies put each span's bytes at its row of `values`."""

        def accept(first: int, last: int, places: list[int], data: bytes, version: Version) -> None:
            self._check_reply(first, last, data, version)
            self.prove([spans[place] for place in places], data, first)
            for place in places:
                values[rows[place]] = data[spans[place][0] - first : spans[place][1] - first]

        origin = self._store.remote.origin(self.ref.url)
        requests = [
            RangeRequest(origin, first, last, partial(accept, first, last, places))
            for first, last, places in self.pieces(spans)
        ]
        self._charge_for([(request.start, request.end) for request in requests])
        return requests

    def pieces(self, spans: Sequence[Span]) -> Iterable[tuple[int, int, list[int]]]:
        """The start and end of each request, and the places in `spans` of the members in it."""
        return pieces(spans, _GAP_BYTES)

    def prove(self, spans: Sequence[Span], data: bytes, origin: int) -> None:
        """Check spans against `data`, which holds the shard from byte `origin` on."""
        for start, end, _, published in spans:
            if member_check(data, start - origin, end - origin, self.hashes_data) != published:
                raise self.mismatch(wrong_member(start))

    def mismatch(self, found: str) -> DamagedShardError:
        return DamagedShardError(
            f"{self.ref.label} does not match its index: {found}. {self.ref.REPAIR}"
        )

    def _charge_for(self, stretches: Sequence[Stretch]) -> None:
        if stretches:
            self._charge(len(stretches), sum(end - start for start, end in stretches))

    def _check_reply(self, start: int, end: int, data: bytes, version: Version) -> None:
        if version.size not in (None, self._about.shard_bytes):
            raise self.mismatch(f"it has {version.size} bytes, not {self._about.shard_bytes}")
        if len(data) != end - start:
            raise self.mismatch(f"a request for {end - start} bytes brought {len(data)}")

    def _look_at_entry(self) -> int | None:
        try:
            return os.stat(self._entry).st_mtime_ns
        except OSError:
            return None


def _members(sources: Sequence[RangedSource], table: SpanTable) -> list[tuple[RangedSource, int]]:
    owners = [sources[owner] for owner in table.owners.tolist()]
    return list(zip(owners, table.starts.tolist(), strict=True))


def _fetch(groups: dict[RangedSource, tuple[list[int], Sequence[Span]]], count: int) -> list[bytes]:
    values = [b""] * count
    requests, owners = [], []
    for source, (rows, spans) in groups.items():
        requests += (made := source.requests(rows, spans, values))
        owners += [source] * len(made)
    _send(requests, owners)
    return values


def _send(requests: list[RangeRequest], owners: list[RangedSource]) -> None:
    refusals: dict[RangedSource, WidsError] = {}
    errors = owners[0]._store.remote.read_ranges(requests) if requests else []
    for source, error in zip(owners, errors, strict=True):
        if isinstance(error, DamagedError | NoRangesError):
            refusals[source] = error
        elif error is not None:
            raise error
    if refusals:
        raise StaleError(refusals)
