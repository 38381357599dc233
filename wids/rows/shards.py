"""The rows of a list of shards."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from wids.cache.directory import Cache
from wids.cache.store import LocalName, Store
from wids.catalog.bad_shards import is_skipping
from wids.catalog.catalog import Catalog, Name, Shards
from wids.fields import Choices, FieldNames, Sample, choose, parse_fields
from wids.forking import lazy_property
from wids.index.grouping import Ints
from wids.index.rules import Rename, Rules
from wids.layout import Layout
from wids.member_file import MemberFile
from wids.process import reuse_large_buffers
from wids.remote.credentials import Credentials
from wids.rows.doubts import Doubts
from wids.rows.gather import advise, gather
from wids.rows.keys import KeyTable
from wids.rows.live import note_rows
from wids.rows.locate import locate
from wids.rows.members import open_member
from wids.rows.numbering import Numbering
from wids.rows.open_shards import OpenShards
from wids.rows.opening import Opener, Options, Parts
from wids.rows.pins import KeyPins
from wids.rows.plans import Planner
from wids.rows.rows import Converters, Identity, RawColumns
from wids.rows.shard import Shard
from wids.sources import paging
from wids.sources.mapped import MappedSource
from wids.sources.source import StaleError
from wids.tar.names import NameCodec

T = TypeVar("T")

MAX_SUBSTITUTES = 32
_NEAR_SUBSTITUTES = 4
_SHARDS_AT_ONCE = 32


def open_rows(
    shards: Shards,
    *,
    fields: FieldNames | None = None,
    duplicates: str = "error",
    key_dot: str = "first",
    rename: Rename | None = None,
    encoding: str = "utf-8",
    errors: str = "surrogateescape",
    cache_dir: Name | None = None,
    cache_size: float | str | None = None,
    keep: bool = False,
    localname: LocalName | None = None,
    lru_size: int | None = None,
    remote: str = "auto",
    io: str = "auto",
    check: bool = True,
    bad_shards: str = "error",
    storage_options: Mapping[str, Any] | None = None,
    base: Name | None = None,
    dataset_name: str | None = None,
    options: Mapping[str, Any] | None = None,
    count_remote: Callable[[Opener, bool], None] = Opener.count_remote,
) -> "ShardRows":
    """The rows of `ShardListDataset(shards, ...)`. Commands use them without importing torch."""
    if lru_size is not None and lru_size < 1:
        raise ValueError(f"lru_size is a number of open shards, at least 1, not {lru_size!r}")
    wanted = None if fields is None else parse_fields(fields)
    opening, skip_bad = Options(remote, io, check), is_skipping(bad_shards)
    rules = Rules(duplicates, key_dot, rename, NameCodec(encoding, errors))
    cache = Cache(cache_dir, cache_size)
    store = Store(cache, Credentials(storage_options), keep=keep, localname=localname)
    catalog = Catalog(shards, store, base=base, name=dataset_name, options=options)
    store.keep |= catalog.keep
    opener, doubts = Opener(catalog, store, rules, opening), Doubts(wanted)

    def count(number: int) -> int:
        index = opener.index_to_count(number)
        doubts.look_at(index, catalog[number].label)
        return index.count

    count_remote(opener, skip_bad)
    catalog.count_missing(store, count, skip_bad)
    return ShardRows(catalog, store, rules, opening, wanted, lru_size, doubts, KeyPins())


class ShardRows:
    """Implements `Rows`. It pickles as its arguments, without what it has open."""

    selected = None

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
        """The same in every process that has a copy of these rows."""
        self._arguments = catalog, store, rules, options, fields, most_open, doubts, pins, token
        self._pins, self.options = pins, options
        self.catalog, self.store, self.rules, self.fields = catalog, store, rules, fields
        self.numbering = numbering = Numbering(catalog.counts)
        self._starts, self._even_count = numbering.starts, numbering.even_count
        self._opener = Opener(catalog, store, rules, options)
        make = partial(_as_shard, numbering.starts, Planner(rules.codec), fields, doubts, pins)
        self._open = OpenShards(self._opener, make, most_open)
        self._key_table = KeyTable()
        self._lead: int | None = None
        reuse_large_buffers()
        note_rows(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardRows, self._arguments

    def __len__(self) -> int:
        return self.numbering.total

    @property
    def whole(self) -> "ShardRows":
        return self

    @lazy_property
    def layout(self) -> Layout:
        return self.catalog.layout()

    @property
    def accesses(self) -> int:
        """How many samples this process has read."""
        return self._open.accesses

    @property
    def opened(self) -> int:
        """How often this process has opened a shard's file."""
        return self._open.opened

    @property
    def changes(self) -> int:
        """Goes up whenever a shard is found to have changed."""
        return self._open.changes

    def is_in_memory(self) -> bool:
        """Whether reads now come from the page cache, so that a batch has no waits to overlap."""
        return self._open.are_all_mapped and not paging.disk.is_cold()

    def in_whole(self, indices: Ints) -> Ints:
        return indices

    def gather(self, indices: Ints, fields: Choices | None = None) -> RawColumns:
        if not len(indices):
            return RawColumns({}, [()], None, list, indices, indices, [])

        def read(shards: Sequence[Shard]) -> RawColumns:
            return gather(locate(shards, indices, fields or self.fields), self.rules.codec)

        raw = self._open.read(self.numbering.shards_of(indices).tolist(), read)
        self._open.accesses += len(indices)
        self._open.end_read()
        return raw

    def sample(self, index: int, converters: Converters) -> Sample:
        even_count, open_shards = self._even_count, self._open
        number = index // even_count if even_count else bisect_right(self._starts, index) - 1
        if monotonic() > open_shards.quick_until:
            open_shards.start_read()
        open_shards.accesses += 1
        shard = open_shards.quick.get(number)
        if shard is not None and shard.is_quick:
            try:
                return shard.read_mapped(index, converters)
            except StaleError:
                pass  # it is met again, and dealt with
        return self._sample_after_checks(number, index, converters)

    def _sample_after_checks(self, number: int, index: int, converters: Converters) -> Sample:
        def read(shards: Sequence[Shard]) -> Sample:
            (shard,) = shards
            if not isinstance(shard.source, MappedSource):
                return shard.read(index, converters)
            shard.source.expect(in_order=(in_order := self._is_in_order(index)))
            if not shard.is_quick:
                return shard.read(index, converters)
            if in_order or not paging.disk.is_cold():  # its pages come by read-ahead, or are here
                self._open.allow_quick(number, shard)
            else:
                for start, end in shard.stretches(index):
                    shard.source.prefetch(start, end)
            return shard.read_mapped(index, converters)

        return self._open.read([number], read)

    def open(self, index: int, name: str) -> MemberFile | None:
        return open_member(self, index, name)

    def only(self, number: int) -> "ShardRows":
        """The rows of one shard, which pickle in little room however many shards there are."""
        catalog, doubts = self.catalog.only(number), Doubts(None)
        return ShardRows(
            catalog, self.store, self.rules, self.options, None, None, doubts, KeyPins()
        )

    def advise(self, indices: Ints, fields: Choices | None = None) -> None:
        if len(indices):
            self._open.read(
                self.numbering.shards_of(indices).tolist(),
                lambda shards: advise(locate(shards, indices, fields or self.fields)),
            )

    def count_fitting(self, indices: Ints, most_bytes: int) -> int:
        shards = self._open.get(self.numbering.shards_of(indices).tolist())
        table = locate(shards, indices, self.fields).table
        sizes = np.bincount(table.owners, table.ends - table.starts, len(indices))
        return max(1, int(sizes.cumsum().searchsorted(most_bytes, "right")))

    def prefetch(self, indices: Ints, fields: Choices | None = None) -> None:
        if self.layout.remote:
            numbers = self.numbering.shards_of(indices)
            distinct, firsts, counts = np.unique(numbers, return_index=True, return_counts=True)
            order = firsts.argsort()
            reads = dict(zip(distinct[order].tolist(), counts[order].tolist(), strict=True))
            self._opener.downloads.prefetch(reads, fields or self.fields)

    def key(self, index: int) -> str:
        return self._shard_at(index).key(index)

    def keys(self, indices: Ints) -> list[str]:
        keys = np.empty(len(indices), object)
        for shard, places in self._visit(indices):
            if len(places) * 8 < shard.index.count:
                keys[places] = [shard.key(index) for index in indices[places].tolist()]
            else:
                keys[places] = np.array(shard.all_keys(), object)[indices[places] - shard.first]
        found: list[str] = keys.tolist()
        return found

    def find(self, key: str) -> list[int]:
        return self._key_table.find(self, key)

    def having(self, fields: Choices, indices: Ints | None = None) -> Ints:
        def rows_having(shard: Shard) -> NDArray[np.bool_]:
            shapes, rows = np.unique(shard.index.rows[:, 1], return_inverse=True)
            held = (shard.plan(shape, None).all_fields for shape in shapes.tolist())
            has = [all(choose(choice, each) is not None for choice in fields) for each in held]
            return np.array(has, bool)[rows]

        if indices is None:
            found = [np.flatnonzero(rows_having(each)) + each.first for each in self.each_shard()]
        else:
            visits = self._visit(indices)
            found = [at[rows_having(shard)[indices[at] - shard.first]] for shard, at in visits]
        return np.sort(np.concatenate([np.empty(0, np.int64), *found]))

    def identify(self, index: int) -> Identity:
        shard = self._shard_at(index)
        return Identity(index, shard.key(index), shard.all_fields(index), shard.ref)

    def substitutes(self, index: int, among: Ints | None = None) -> Iterator[int]:
        """First from the same shard, which is at hand, then from anywhere. `among` is ascending."""
        allowed = range(len(self)) if among is None else among
        number = self.numbering.shard_of(index)
        near = [bisect_left(allowed, edge) for edge in self._starts[number : number + 2]]
        for attempt in range(MAX_SUBSTITUTES):
            low, high = near if attempt < _NEAR_SUBSTITUTES else (0, len(allowed))
            if high - low > 1:
                # Step over the failed sample's own place.
                step = 1 + xxh3_64_intdigest(b"%d" % index, attempt) % (high - low - 1)
                yield int(allowed[low + (bisect_left(allowed, index) - low + step) % (high - low)])

    def each_shard(self, numbers: Sequence[int] | None = None) -> Iterator[Shard]:
        """These shards, or all that have samples. None is downloaded whose index is published."""
        if numbers is None:
            numbers = np.flatnonzero(self.catalog.counts).tolist()
        for start in range(0, len(numbers), _SHARDS_AT_ONCE):
            yield from self._open.get(numbers[start : start + _SHARDS_AT_ONCE], for_reading=False)

    def pin_keys(self, indices: Ints) -> None:
        """From now on, refuse a new state of these samples' shards that has other keys."""
        numbers = np.flatnonzero(np.bincount(self.numbering.shards_of(indices)))
        self._pins.pin(self.each_shard(numbers.tolist()))

    def with_shard(self, number: int, work: Callable[[Shard], T], *, for_reading: bool) -> T:
        """Call `work` on one shard, and again on its new state if a read finds it stale."""
        return self._open.read([number], lambda shards: work(shards[0]), for_reading)

    def is_at_hand(self, number: int) -> bool:
        """Whether a look at this shard should take no download of all of it."""
        ref = self.catalog[number]
        by_range = ref.index and self._opener.options.remote != "download" and not self.rules.rename
        is_here = self.store.local_path(ref.url) or self.store.cache.shard_entry(ref.url).files()
        return bool(by_range or is_here)

    def is_outgrown(self, number: int) -> bool:
        return number in self._opener.outgrown

    def close(self) -> None:
        self._open.drop(self._open.shards)
        if self.layout.remote:
            self._opener.downloads.close()

    def _is_in_order(self, index: int) -> bool:
        """Whether whole samples are read, and the index has advanced by just their number."""
        lead, last_lead = index - self.accesses, self._lead
        self._lead = lead
        return lead == last_lead and self.fields is None

    def _shard_at(self, index: int) -> Shard:
        return self._open.get([self.numbering.shard_of(index)], for_reading=False)[0]

    def _visit(self, indices: Ints) -> Iterator[tuple[Shard, Ints]]:
        places = dict(self.numbering.by_shard(indices))
        return zip(self.each_shard(list(places)), places.values(), strict=True)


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
