"""A numbered list of shards, each opened when it is first needed."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from wids.cache.store import Store
from wids.catalog.catalog import Catalog
from wids.fields import Choices
from wids.forking import lazy_property
from wids.index.rules import Rules
from wids.ints import Ints
from wids.layout import Layout
from wids.process import reuse_large_buffers
from wids.rows.doubts import Doubts
from wids.rows.numbering import Numbering
from wids.rows.open_shards import OpenShards
from wids.rows.opening import Opener, Options, Parts
from wids.rows.pins import KeyPins
from wids.rows.plans import Planner
from wids.rows.shard import Shard
from wids.sources import paging

T = TypeVar("T")

_SHARDS_AT_ONCE = 32

_live: "WeakValueDictionary[int, ShardList]" = WeakValueDictionary()


def live_shard_lists() -> list["ShardList"]:
    """Those that this process has open, oldest first."""
    # valuerefs() copies in one step, so another thread may open a dataset meanwhile.
    return [shards for ref in _live.valuerefs() if (shards := ref()) is not None]


class ShardList:
    """It pickles as its arguments, without what it has open."""

    def __init__(
        self,
        catalog: Catalog,
        store: Store,
        rules: Rules,
        options: Options,
        fields: Choices | None,
        most_open: int | None,
        doubts: Doubts,
        pins: KeyPins,
        token: str = "",
    ) -> None:
        self.token = token = token or os.urandom(16).hex()
        """The same in every process that has a copy of this list."""
        self._arguments = catalog, store, rules, options, fields, most_open, doubts, pins, token
        self._pins, self.options = pins, options
        self.catalog, self.store, self.rules, self.fields = catalog, store, rules, fields
        self.numbering = numbering = Numbering(catalog.counts)
        self.opener = Opener(catalog, store, rules, options)
        make = partial(_as_shard, numbering.starts, Planner(rules.codec), fields, doubts, pins)
        self.open_shards = OpenShards(self.opener, make, most_open)
        reuse_large_buffers()
        _live[id(self)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __len__(self) -> int:
        return self.numbering.total

    @lazy_property
    def layout(self) -> Layout:
        return self.catalog.layout()

    @property
    def accesses(self) -> int:
        """How many samples this process has read."""
        return self.open_shards.accesses

    @property
    def opened(self) -> int:
        """How often this process has opened a shard's file."""
        return self.open_shards.opened

    @property
    def changes(self) -> int:
        """Goes up whenever a shard is found to have changed."""
        return self.open_shards.changes

    def is_in_memory(self) -> bool:
        """Whether reads now come from the page cache, so that a batch has no waits to overlap."""
        return self.open_shards.are_all_mapped and not paging.disk.is_cold()

    def only(self, number: int) -> "ShardList":
        """A list of one shard, which pickles in little room however many shards there are."""
        catalog, doubts = self.catalog.only(number), Doubts(None)
        return ShardList(
            catalog, self.store, self.rules, self.options, None, None, doubts, KeyPins()
        )

    def key(self, index: int) -> str:
        return self.shard_at(index).key(index)

    def shard_at(self, index: int) -> Shard:
        return self.open_shards.get([self.numbering.shard_of(index)], for_reading=False)[0]

    def each_shard(self, numbers: Sequence[int] | None = None) -> Iterator[Shard]:
        """These shards, or all that have samples. None is downloaded whose index is published."""
        if numbers is None:
            numbers = np.flatnonzero(self.catalog.counts).tolist()
        for start in range(0, len(numbers), _SHARDS_AT_ONCE):
            yield from self.open_shards.get(
                numbers[start : start + _SHARDS_AT_ONCE], for_reading=False
            )

    def pin_keys(self, indices: Ints) -> None:
        """From now on, refuse a new state of these samples' shards that has other keys."""
        numbers = np.flatnonzero(np.bincount(self.numbering.shards_of(indices)))
        self._pins.pin(self.each_shard(numbers.tolist()))

    def with_shard(self, number: int, work: Callable[[Shard], T], *, for_reading: bool) -> T:
        """Call `work` on one shard, and again on its new state if a read finds it stale."""
        return self.open_shards.read([number], lambda shards: work(shards[0]), for_reading)

    def is_at_hand(self, number: int) -> bool:
        """Whether a look at this shard should take no download of all of it."""
        ref = self.catalog[number]
        by_range = ref.index and self.opener.options.remote != "download" and not self.rules.rename
        is_here = self.store.local_path(ref.url) or self.store.cache.shard_entry(ref.url).files()
        return bool(by_range or is_here)

    def is_outgrown(self, number: int) -> bool:
        return number in self.opener.outgrown

    def close(self) -> None:
        self.open_shards.drop(self.open_shards.shards)
        if self.layout.remote:
            self.opener.downloads.close()


def _as_shard(
    starts: Sequence[int],
    planner: Planner,
    fields: Choices | None,
    doubts: Doubts,
    pins: KeyPins,
    number: int,
    parts: Parts,
) -> Shard:
    ref, index, source = parts
    doubts.look_at(index, ref.label)
    shard = Shard(ref, starts[number], index, source, planner, fields)
    pins.check(shard)
    return shard
