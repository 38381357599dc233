"""For shards that are not on this machine: whether to read by range or download, and when."""

import logging
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from humanfriendly import format_size

from wids.background import Background
from wids.cache.draft import NoRoomError
from wids.cache.published import forget_published, published_index
from wids.cache.shard_file import ShardFile
from wids.cache.store import Store
from wids.catalog.catalog import Catalog
from wids.errors import DownloadError, WidsError
from wids.fields import Choices
from wids.hints.indexes import RemoteIndexes
from wids.hints.source import HintedSource
from wids.index.rules import Rules
from wids.index.stored import ShardIndex
from wids.process import in_threads, per_process
from wids.ref import ShardRef
from wids.remote.origin import DamagedError, NoRangesError, PassingError
from wids.rows.plans import Planner
from wids.rows.shard import Shard
from wids.sources.ranged import RangedSource

logger = logging.getLogger("wids")

_DOWNLOADS_AT_ONCE = 4
_QUICK_RETURNS_TO_WARN = 3


class Downloads:
    """`index` makes the index of a shard that was downloaded ahead, so that readers need not."""

    def __init__(
        self,
        catalog: Catalog,
        store: Store,
        rules: Rules,
        mode: str,
        index: Callable[[int, ShardRef, ShardFile], object],
    ) -> None:
        self._catalog, self._store, self._rules, self._mode = catalog, store, rules, mode
        self._index = index
        self.unpublished = RemoteIndexes(store, rules)
        self._background = per_process(partial(Background, _DOWNLOADS_AT_ONCE))
        # One thread, so that what was asked for first is fetched first.
        self._planning = per_process(partial(Background, 1))
        self._unrangeable: set[int] = set()
        self._clock = 0
        self._spent: dict[int, tuple[int, int]] = {}
        """For each shard: the cost of its range reads, in bytes, and when that count began."""
        self._last_read: dict[int, tuple[int, int]] = {}
        """For each shard: when it was last read by range, and its size."""
        self._prefetched: deque[set[str]] = deque(maxlen=2)
        """The cache entries of the last two calls of `prefetch`."""
        self._downloaded: dict[int, tuple[int, int]] = {}
        """For each shard: how many samples had been read when a reader waited for it; its size."""
        self._quick_returns = 0

    def indexes(self, refs: Mapping[int, ShardRef]) -> dict[int, ShardIndex]:
        """The published indexes of those shards that need no download."""
        required = self._mode == "range"
        loaded = in_threads(lambda n: self._load_index(n, refs[n], required), list(refs), 32)
        return {number: index for number, index in zip(refs, loaded, strict=True) if index}

    def ranged_source(self, number: int, ref: ShardRef, index: ShardIndex) -> RangedSource:
        charge = partial(self._charge, number, ref, index.about.shard_bytes)
        source = RangedSource if index.is_published else HintedSource
        return source(self._store, ref, index, charge)

    def give_up_ranges(self, number: int, ref: ShardRef, cause: WidsError) -> None:
        """After range requests have failed: download the shard from now on, or raise."""
        if isinstance(cause, DamagedError):
            forget_published(self._store, ref)
            self.unpublished.forget(ref)
        if self._mode == "range" and isinstance(cause, NoRangesError):
            raise NoRangesError(f'{cause} Pass remote="auto" or "download".')
        if self._mode == "range":
            raise cause
        self._unrangeable.add(number)

    def download(
        self, refs: Mapping[int, ShardRef], accesses: int
    ) -> Iterator[tuple[int, ShardFile]]:
        """Download shards that a reader waits for, several at a time."""

        def fetch(number: int) -> ShardFile:
            return self._store.open(refs[number])

        numbers = list(refs)
        # Each holds a file descriptor until the caller has mapped it.
        for start in range(0, len(numbers), 16):
            some = numbers[start : start + 16]
            for number, file in zip(some, in_threads(fetch, some, _DOWNLOADS_AT_ONCE), strict=True):
                if file.is_new:  # not if this thread only waited for another's download
                    size = file.provenance.stored_bytes
                    self._watch_for_thrashing(number, refs[number], size, accesses)
                yield number, file

    def prefetch(self, counts: Mapping[int, int], fields: Choices | None) -> None:
        """Start on the shards that are about to be read, given the number of reads in each."""
        self._planning().submit(object(), partial(self._plan_prefetch, counts, fields))

    def close(self) -> None:
        self._planning().abandon()
        self._background().abandon()

    def _load_index(self, number: int, ref: ShardRef, required: bool) -> ShardIndex | None:
        if number in self._unrangeable and not required:
            return None
        try:
            if ref.index and not self._rules.rename:
                return published_index(self._store, ref, self._rules)
            if index := self.unpublished.for_ranges(ref, required):
                return index
            raise DownloadError(
                f"{ref.label} cannot be read by range: that needs an uncompressed shard, no "
                "rename=, and large members or an index, such as `widsindex create` adds to a "
                'descriptor. Pass remote="auto" to download it.'
            )
        except WidsError as error:
            is_final = not (ref.index or isinstance(error, DownloadError))  # the headers said so
            if required or is_final or isinstance(error, PassingError):
                raise
            if ref.index and not self._unrangeable:
                logger.warning("Downloading whole shards where there is no index: %s", error)
            self._unrangeable.add(number)
            return None

    def _request_cost(self, ref: ShardRef) -> int:
        return self._store.remote.origin(ref.url).request_cost_bytes()

    def _charge(self, number: int, ref: ShardRef, size: int, requests: int, fetched: int) -> None:
        """Once a shard's ranges have cost as much as the shard, download it, if that can last."""
        if self._mode != "auto":
            return
        self._clock += 1
        self._last_read[number] = self._clock, size
        spent, since = self._spent.get(number, (0, self._clock))
        self._spent[number] = spent + fetched + requests * self._request_cost(ref), since
        if spent >= size:
            self._spent.pop(number, None)
            working = {
                n: size for n, (when, size) in list(self._last_read.items()) if when >= since
            }
            self._background().submit(number, partial(self._download_if_fitting, number, working))

    def _download_if_fitting(self, number: int, working: dict[int, int]) -> None:
        if sum(working.values()) <= self._store.cache.space.capacity():
            spare = self._entry_names(self._catalog[other] for other in working)
            self._download_ahead(number, self._catalog[number], spare)

    def _plan_prefetch(self, counts: Mapping[int, int], fields: Choices | None) -> None:
        refs = {number: self._catalog[number] for number in counts}
        refs = {n: ref for n, ref in refs.items() if self._store.local_path(ref.url) is None}
        self._prefetched.append(self._entry_names(refs.values()))
        needed = sum(ref.filesize or 0 for ref in refs.values())
        fits = needed <= self._store.cache.space.capacity()
        for number, ref in refs.items():
            reads = counts[number] if fits else 0  # with no reads to pay for it, ranges stay
            job = partial(self._prefetch_shard, number, ref, reads, fields)
            self._background().submit(number, job)

    def _prefetch_shard(
        self, number: int, ref: ShardRef, reads: int, fields: Choices | None
    ) -> None:
        index = None if self._mode == "download" else self._load_index(number, ref, False)
        if self._mode == "range":
            return
        if index is not None:
            source = self.ranged_source(number, ref, index)
            shard = Shard(ref, 0, index, source, Planner(self._rules.codec), fields)
            rows = range(0, index.count, max(1, index.count // 16))
            read = sum(end - start for row in rows for start, end, *_ in shard.spans(row))
            if reads * (read / len(rows) + self._request_cost(ref)) < index.about.shard_bytes:
                return
        self._download_ahead(number, ref, set())

    def _download_ahead(self, number: int, ref: ShardRef, spare: set[str]) -> None:
        try:
            file = self._store.open(ref, spare=spare.union(*self._prefetched))
        except NoRoomError:
            self._background().cancel_waiting()
            return
        with file.file:
            self._index(number, ref, file)

    def _entry_names(self, refs: Iterable[ShardRef]) -> set[str]:
        return {self._store.cache.shard_entry(ref.url).name for ref in refs}

    def _watch_for_thrashing(self, number: int, ref: ShardRef, size: int, accesses: int) -> None:
        earlier = self._downloaded.get(number)
        self._downloaded[number] = accesses, size
        recently = accesses - (ref.nsamples or 0)
        if earlier is None or earlier[0] <= recently:
            return
        self._quick_returns += 1
        if self._quick_returns == _QUICK_RETURNS_TO_WARN:
            needed = sum(size for when, size in list(self._downloaded.values()) if when > recently)
            warnings.warn(
                f"Shards are being downloaded over and over: those in use need a cache_size of at "
                f"least {format_size(needed)}. Raise it, use ShardedSampler with a smaller window, "
                "or allow range reads by publishing indexes with `widsindex create`.",
                stacklevel=1,
            )
