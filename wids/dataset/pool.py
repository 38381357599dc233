"""The shards that a dataset has open: opening them, checking on them, and letting them go."""

import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

from wids.cache.store import Opened, Store
from wids.catalog.catalog import Catalog
from wids.catalog.opening import map_opened
from wids.dataset import paging
from wids.dataset.plans import Planner
from wids.dataset.shard import Shard
from wids.index.rules import Rules
from wids.process import reuse_large_buffers
from wids.ref import ShardRef

if TYPE_CHECKING:
    from wids.dataset.fetching import Fetcher

_CHECK_COST_FACTOR = 50
"""Checking on shards takes at most a fiftieth of the time that passes."""
_MAX_CREDIT_SECONDS = 0.05
_MAX_ORPHANS = 2
_MAX_PAGE_TABLE_GROWTH = 256 << 20

_pools: "set[weakref.ref[Pool]]" = set()
"""Not a WeakSet, which cannot be listed while another thread adds to it."""


def _all_pools() -> list["Pool"]:
    return [pool for reference in _pools.copy() if (pool := reference())]


class Pool:
    """Needs no lock: a race opens a shard twice, and a map lasts as long as a reader holds it."""

    def __init__(
        self,
        catalog: Catalog,
        starts: Sequence[int],
        store: Store,
        rules: Rules,
        remote: str,
        max_open: int | None,
    ) -> None:
        self.catalog, self.starts, self.store, self.rules = catalog, starts, store, rules
        self.remote = remote
        self._max_open = max_open
        self.planner = Planner(None, None, rules.codec)
        self.open: dict[int, Shard] = {}
        """Mapped shards by number, oldest first, all under `planner`."""
        self._open_under: dict[Planner, dict[int, Shard]] = {}
        """The same shards as columns read them."""
        self.due = 0.0
        """Until this time, a single read may take its shard straight from `open`."""
        self.accesses = self.misses = 0
        self._credit_spent_until = self._tidy_due = 0.0
        self._pager = paging.Pager()
        self._page_table_floor = paging.page_table_bytes()
        self._process_max_open = paging.max_open_shards()
        self._fetcher: Fetcher | None = None
        reuse_large_buffers()
        _pools.add(weakref.ref(self, _pools.discard))

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (
            self.catalog,
            self.starts,
            self.store,
            self.rules,
            self.remote,
            self._max_open,
        )

    @property
    def fetcher(self) -> "Fetcher":
        if self._fetcher is None:
            from wids.dataset.fetching import Fetcher  # local data never pays for these imports

            self._fetcher = Fetcher(self.catalog, self.store, self.rules, self.remote)
        return self._fetcher

    def use(self, planner: Planner) -> None:
        self.planner = planner
        self._open_under.clear()
        self.open.update({n: shard.under(planner) for n, shard in list(self.open.items())})

    def ready(
        self, numbers: Sequence[int], indices: Sequence[int], planner: Planner
    ) -> list[Shard]:
        """For each sample, a shard that reads it by `planner`, its bytes here or on their way."""
        self._check(numbers)
        at_hand = self.open if planner is self.planner else self._open_under.setdefault(planner, {})
        shards = None
        with suppress(KeyError):
            shards = [at_hand[number] for number in numbers]
        if shards is None:
            found = self._find(dict.fromkeys(numbers), planner, for_reading=True)
            if ranged := {number: shard for number, shard in found.items() if shard.lease is None}:
                found |= self._read_ranges(ranged, numbers, indices, planner)
            if at_hand is not self.open:
                at_hand.update(
                    {n: shard for n, shard in found.items() if shard.lease and n in self.open}
                )
            shards = [found[number] for number in numbers]
        self._pager.announce(shards, indices, self.accesses)
        return shards

    def ready_one(self, number: int, index: int, planner: Planner) -> Shard:
        """`ready` for a single read, which also decides how long the next ones may skip it."""
        start, was_open = monotonic(), number in self.open
        shard = self.ready([number], [index], planner)[0]
        cold = self._pager.cold_samples > 0
        if was_open and not cold:
            self._spend(start)
        self.due = 0.0 if cold else self._credit_spent_until
        return shard

    def indexed(self, numbers: Sequence[int]) -> dict[int, Shard]:
        """Shards whose index can be consulted. Nothing is downloaded where one is published."""
        self._check(numbers)
        return self._find(numbers, self.planner, for_reading=False)

    def is_at_hand(self, number: int) -> bool:
        """Whether a look at this shard should take no download of all of it."""
        ref = self.catalog[number]
        by_range = ref.index and self.remote != "download" and self.rules.rename is None
        is_here = self.store.local_path(ref.url) or self.store.cache.shard_folder(ref.url).files()
        return bool(by_range or is_here)

    def _spend(self, since: float) -> None:
        """Charge the time since then to checking, and put off the next check accordingly."""
        now = monotonic()
        earliest = max(self._credit_spent_until, now - _MAX_CREDIT_SECONDS)
        # One slow answer from a network file system must not stop the checks for minutes.
        self._credit_spent_until = min(earliest + (now - since) * _CHECK_COST_FACTOR, now + 1)

    def _drop(self, numbers: Iterable[int]) -> None:
        for number in list(numbers):
            for shards in (self.open, *self._open_under.values()):
                shards.pop(number, None)

    def close(self) -> None:
        self._drop(self.open)
        self._pager = paging.Pager()  # it holds the last shard that was read in order
        if self._fetcher is not None:
            self._fetcher.close()

    def _check(self, numbers: Iterable[int]) -> None:
        """Drop shards that were rewritten: their maps would show new bytes at old offsets."""
        for number in dict.fromkeys(numbers) if monotonic() > self._credit_spent_until else ():
            start = monotonic()
            if start < self._credit_spent_until:
                break
            shard = self.open.get(number)
            if shard and shard.lease and shard.lease.is_outdated():
                self._drop(self.open)  # where one has changed, others have
            self._spend(start)
        if monotonic() > self._tidy_due:
            self._tidy()

    def _find(
        self, numbers: Iterable[int], planner: Planner, for_reading: bool
    ) -> dict[int, Shard]:
        found, absent = {}, {}
        for number in numbers:
            if (shard := self.open.get(number)) is None:
                ref = self.catalog[number]
                if opened := self.store.open_if_here(ref):
                    found[number] = self._admit(number, ref, opened, planner)
                else:
                    absent[number] = ref
            else:
                found[number] = shard.under(planner)
        if absent:
            indexes = self.fetcher.indexes(absent, for_reading)
            for number, index in indexes.items():
                found[number] = Shard(
                    absent.pop(number), self.starts[number], index, planner, b"", None
                )
            found |= self._download(absent, planner)
        return found

    def _read_ranges(
        self,
        ranged: dict[int, Shard],
        numbers: Sequence[int],
        indices: Sequence[int],
        planner: Planner,
    ) -> dict[int, Shard]:
        wanted = [pair for pair in zip(numbers, indices, strict=True) if pair[0] in ranged]
        refused = self.fetcher.fill(ranged, wanted)
        return self._download({number: ranged[number].ref for number in refused}, planner)

    def _download(self, refs: dict[int, ShardRef], planner: Planner) -> dict[int, Shard]:
        shards = {
            number: self._admit(number, refs[number], opened, planner)
            for number, opened in self.fetcher.download(refs, self.accesses)
        }
        if shards:
            self._tidy()
        return shards

    def _admit(self, number: int, ref: ShardRef, opened: Opened, planner: Planner) -> Shard:
        data, index = map_opened(opened, ref, self.rules)
        shard = self.open[number] = Shard(
            ref, self.starts[number], index, self.planner, data, opened.lease
        )
        paging.set_read_ahead(shard)
        self.misses += 1
        excess = sum(len(pool.open) for pool in _all_pools()) - self._process_max_open
        if self._max_open is not None:
            excess = max(excess, len(self.open) - self._max_open)
        if excess > 0:
            # Drop some more than needed, since listing them all is what takes time.
            self._drop(list(self.open)[: excess + len(self.open) // 64])
        return shard.under(planner)

    def _tidy(self) -> None:
        """Give back what open maps hold on to: evicted files' disk space, and page tables."""
        start = monotonic()
        for pool in _all_pools():  # a validation set may lie idle for hours
            shards = list(pool.open.items())
            orphans = [n for n, shard in shards if shard.lease and shard.lease.is_orphan()]
            pool._drop(orphans[:-_MAX_ORPHANS])
        # Page tables take 0.2% of all the data that was ever touched, until it is unmapped.
        if paging.page_table_bytes() > self._page_table_floor + _MAX_PAGE_TABLE_GROWTH:
            self._drop(self.open)
            self._page_table_floor = paging.page_table_bytes()
        self._tidy_due = start + (monotonic() - start) * 4 * _CHECK_COST_FACTOR
