"""For shards that are not on this machine: whether to read by range or download, and when.

All that a download needs is imported here, on the caller's thread. A fork that caught a background
thread in the middle of an import would leave that module locked in the child for ever.
"""

import encodings.idna  # noqa: F401
import logging
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import filelock  # noqa: F401
from humanfriendly import format_size

from wids.background import Background
from wids.cache import download  # noqa: F401
from wids.cache.copies import NoRoomError
from wids.cache.evict import capacity
from wids.cache.store import Opened, Store
from wids.catalog.catalog import Catalog
from wids.catalog.opening import index_opened, rules_for
from wids.dataset import ranges
from wids.dataset.plans import Planner
from wids.dataset.shard import Shard
from wids.errors import DownloadError, WidsError
from wids.index.rules import Rules
from wids.index.stored import ShardIndex
from wids.process import in_threads, per_process
from wids.ref import ShardRef
from wids.remote.origin import DamagedError, NoRangesError, PassingError

logger = logging.getLogger("wids")

_REQUEST_COST_BYTES = 64 << 10
"""What a download moves in the time that one more request costs, among many in flight."""
_DOWNLOADS_AT_ONCE = 4
_MAX_INDEXES = 4096
_QUICK_RETURNS_TO_WARN = 3


class Fetcher:
    def __init__(self, catalog: Catalog, store: Store, rules: Rules, mode: str) -> None:
        self._catalog, self._store, self._rules, self._mode = catalog, store, rules, mode
        self._background = per_process(partial(Background, _DOWNLOADS_AT_ONCE))
        # One thread, so that what was announced first is fetched first.
        self._planning = per_process(partial(Background, 1))
        self._indexes: dict[int, ShardIndex] = {}
        self._unrangeable: set[int] = set()
        self._clock = 0
        self._spent: dict[int, tuple[int, int]] = {}
        """For each shard: the cost of its range reads, in bytes, and when that count began."""
        self._last_read: dict[int, tuple[int, int]] = {}
        """For each shard: when it was last read by range, and its size."""
        self._announced: deque[set[str]] = deque(maxlen=2)
        self._downloaded: dict[int, tuple[int, int]] = {}
        """For each shard: how many samples had been read when a reader waited for it; its size."""
        self._quick_returns = 0

    def indexes(self, refs: Mapping[int, ShardRef], for_reading: bool) -> dict[int, ShardIndex]:
        """The published indexes of those shards that need no download."""
        if for_reading and self._mode == "download":
            return {}
        found = {number: self._indexes.get(number) for number in refs}
        new = [number for number, index in found.items() if index is None]
        required = for_reading and self._mode == "range"
        loaded = in_threads(lambda n: self._load_index(n, refs[n], required), new, threads=32)
        found.update(zip(new, loaded, strict=True))
        return {number: index for number, index in found.items() if index is not None}

    def fill(self, shards: Mapping[int, Shard], wanted: Iterable[tuple[int, int]]) -> set[int]:
        """Fetch (shard number, index) pairs into the shards. Return those to download instead."""
        indices: dict[int, list[int]] = {}
        for number, index in wanted:
            indices.setdefault(number, []).append(index)
        requests, owners = [], []
        for number, shard in shards.items():
            shard.data = pieces = ranges.Pieces(shard, indices[number])
            made = pieces.requests(self._store.remote.origin(shard.ref.url))
            requests += made
            owners += [number] * len(made)
            self._charge(number, shard, sum(r.end - r.start + _REQUEST_COST_BYTES for r in made))

        refused = set()
        for number, error in zip(owners, self._store.remote.read_ranges(requests), strict=True):
            if error is None:
                continue
            if isinstance(error, DamagedError):
                self._indexes.pop(number, None)
                ranges.forget_published(shards[number].ref, self._store)
            if isinstance(error, NoRangesError) and self._mode == "range":
                raise NoRangesError(f'{error} Pass remote="auto" or "download".')
            if self._mode == "range" or not isinstance(error, DamagedError | NoRangesError):
                raise error
            refused.add(number)
        for number in refused:
            self._indexes.pop(number, None)
        self._unrangeable |= refused
        return refused

    def download(self, refs: Mapping[int, ShardRef], accesses: int) -> Iterator[tuple[int, Opened]]:
        """Download shards that a reader waits for, several at a time."""
        numbers = list(refs)
        # Each holds a file descriptor until the caller has mapped it.
        for start in range(0, len(numbers), 16):
            some = numbers[start : start + 16]
            results = in_threads(
                lambda number: self._store.open(refs[number]), some, _DOWNLOADS_AT_ONCE
            )
            for number, opened in zip(some, results, strict=True):
                self._watch_for_thrashing(number, refs[number], opened.stored_bytes, accesses)
                yield number, opened

    def prefetch(self, counts: Mapping[int, int], planner: Planner) -> None:
        """Start on the shards that are about to be read, given the number of reads in each."""
        for number in counts:
            if self._store.local_path(url := self._catalog[number].url) is None:
                self._store.remote.origin(url)  # imports the back end
                break
        self._planning().submit(object(), partial(self._plan_prefetch, counts, planner))

    def close(self) -> None:
        self._planning().cancel_waiting()
        self._background().cancel_waiting()
        self._indexes.clear()

    def _load_index(self, number: int, ref: ShardRef, required: bool) -> ShardIndex | None:
        if number in self._indexes or (number in self._unrangeable and not required):
            return self._indexes.get(number)
        try:
            if not ref.index or self._rules.rename:
                raise DownloadError(
                    f"{ref.label} cannot be read by range: that needs an uncompressed shard, no "
                    'rename=, and the "index" that `widsindex create` adds to a descriptor. '
                    'Pass remote="auto" to download it.'
                )
            index = ranges.load_published(ref, rules_for(ref, self._rules), self._store)
        except WidsError as error:
            if required or isinstance(error, PassingError):
                raise
            if ref.index and not self._unrangeable:
                logger.warning("Downloading whole shards where there is no index: %s", error)
            self._unrangeable.add(number)
            return None
        if len(self._indexes) >= _MAX_INDEXES:
            self._indexes.clear()
        self._indexes[number] = index
        return index

    def _charge(self, number: int, shard: Shard, cost: int) -> None:
        """Once a shard's ranges have cost as much as the shard, download it, if that can last."""
        if self._mode != "auto":
            return
        self._clock += 1
        size = shard.index.about.shard_bytes
        self._last_read[number] = self._clock, size
        spent, since = self._spent.get(number, (0, self._clock))
        self._spent[number] = spent + cost, since
        if spent >= size:
            del self._spent[number]
            working = {
                n: size for n, (when, size) in list(self._last_read.items()) if when >= since
            }
            self._background().submit(number, partial(self._download_if_fitting, number, working))

    def _download_if_fitting(self, number: int, working: dict[int, int]) -> None:
        if sum(working.values()) <= capacity(self._store.cache):
            spare = self._folder_names(self._catalog[other] for other in working)
            self._download_ahead(self._catalog[number], spare)

    def _plan_prefetch(self, counts: Mapping[int, int], planner: Planner) -> None:
        refs = {number: self._catalog[number] for number in counts}
        refs = {n: ref for n, ref in refs.items() if self._store.local_path(ref.url) is None}
        self._announced.append(self._folder_names(refs.values()))
        fits = sum(ref.filesize or 0 for ref in refs.values()) <= capacity(self._store.cache)
        for number, ref in refs.items():
            reads = counts[number] if fits else 0  # with no reads to pay for it, ranges stay
            job = partial(self._prefetch_shard, number, ref, reads, planner)
            self._background().submit(number, job)

    def _prefetch_shard(self, number: int, ref: ShardRef, reads: int, planner: Planner) -> None:
        index = None if self._mode == "download" else self._load_index(number, ref, False)
        if self._mode == "range":
            return
        if index is not None:
            shard = Shard(ref, 0, index, planner, b"", None)
            rows = range(0, index.count, max(1, index.count // 16))
            read = sum(end - start for row in rows for start, end in shard.spans(row))
            if reads * (read / len(rows) + _REQUEST_COST_BYTES) < index.about.shard_bytes:
                return
        self._download_ahead(ref, set())

    def _download_ahead(self, ref: ShardRef, spare: set[str]) -> None:
        try:
            opened = self._store.open(ref, spare=spare.union(*self._announced))
        except NoRoomError:
            self._background().cancel_waiting()
            return
        with opened.file:
            index_opened(opened, ref, self._rules)

    def _folder_names(self, refs: Iterable[ShardRef]) -> set[str]:
        return {self._store.cache.shard_folder(ref.url).name for ref in refs}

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
