"""The rows of a list of shards."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from wids.cache.directory import Cache
from wids.cache.store import LocalName, Store
from wids.catalog.bad_shards import is_skipping
from wids.catalog.catalog import Catalog, Name, Shards
from wids.fields import Choices, Converters, FieldNames, Sample, choose, parse_fields
from wids.index.rules import Rename, Rules
from wids.ints import Ints
from wids.member_file import MemberFile
from wids.remote.credentials import Credentials
from wids.rows.columns import Identity, RawColumns
from wids.rows.doubts import Doubts
from wids.rows.gather import advise, gather
from wids.rows.key_table import KeyTable
from wids.rows.locate import locate
from wids.rows.members import open_member
from wids.rows.opening import Opener, Options
from wids.rows.pins import KeyPins
from wids.rows.shard import Shard
from wids.rows.shard_list import ShardList
from wids.sources import paging
from wids.sources.mapped import MappedSource
from wids.sources.source import StaleError
from wids.tar.names import NameCodec

MAX_SUBSTITUTES = 32
_NEAR_SUBSTITUTES = 4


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


class ShardRows(ShardList):
    """Implements `Rows`: the samples of the shards, one after another."""

    selected = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._starts, self._even_count = self.numbering.starts, self.numbering.even_count
        self._key_table = KeyTable()
        self._lead: int | None = None

    @property
    def whole(self) -> "ShardRows":
        return self

    def in_whole(self, indices: Ints) -> Ints:
        return indices

    def gather(self, indices: Ints, fields: Choices | None = None) -> RawColumns:
        if not len(indices):
            return RawColumns({}, [()], None, list, indices, indices, [], indices)
        open_shards, numbers = self.open_shards, self.numbering.shards_of(indices)
        fields, codec, raw = fields or self.fields, self.rules.codec, None
        if quick := open_shards.quick_batches(numbers):
            raw = quick.gather(numbers, indices, fields)
        raw = raw or open_shards.read(
            numbers.tolist(), lambda shards: gather(locate(shards, indices, fields), codec)
        )
        open_shards.accesses += len(indices)
        open_shards.end_read()
        return raw

    def sample(self, index: int, converters: Converters) -> Sample:
        even_count, open_shards = self._even_count, self.open_shards
        number = index // even_count if even_count else bisect_right(self._starts, index) - 1
        if monotonic() > open_shards.quick_until:
            open_shards.start_read()
        open_shards.accesses += 1
        shard = open_shards.quick.get(number)
        if shard is not None and shard.is_quick:
            try:
                return shard.read_quickly(index, converters)
            except StaleError:
                pass  # it is met again, and dealt with
        return self._sample_after_checks(number, index, converters)

    def _sample_after_checks(self, number: int, index: int, converters: Converters) -> Sample:
        def read(shards: Sequence[Shard]) -> Sample:
            (shard,) = shards
            source = shard.source
            if isinstance(source, MappedSource):
                source.expect(in_order=(in_order := self._is_in_order(index)))
                # Without read-ahead, each page of the sample would be a disk read of its own.
                if shard.is_quick and not in_order and paging.disk.is_cold():
                    for start, end in shard.stretches(index):
                        source.prefetch(start, end)
                    return shard.read_quickly(index, converters)
            if not shard.is_quick:
                return shard.read(index, converters)
            self.open_shards.allow_quick(number, shard)
            return shard.read_quickly(index, converters)

        return self.open_shards.read([number], read)

    def open(self, index: int, name: str) -> MemberFile | None:
        return open_member(self, index, name)

    def advise(self, indices: Ints, fields: Choices | None = None) -> None:
        if len(indices):
            self.open_shards.read(
                self.numbering.shards_of(indices).tolist(),
                lambda shards: advise(locate(shards, indices, fields or self.fields)),
            )

    def count_fitting(self, indices: Ints, most_bytes: int) -> int:
        shards = self.open_shards.get(self.numbering.shards_of(indices).tolist())
        table = locate(shards, indices, self.fields).table
        sizes = np.bincount(table.owners, table.ends - table.starts, len(indices))
        return max(1, int(sizes.cumsum().searchsorted(most_bytes, "right")))

    def prefetch(self, indices: Ints, fields: Choices | None = None) -> None:
        if self.layout.remote:
            numbers = self.numbering.shards_of(indices)
            distinct, firsts, counts = np.unique(numbers, return_index=True, return_counts=True)
            order = firsts.argsort()
            reads = dict(zip(distinct[order].tolist(), counts[order].tolist(), strict=True))
            self.opener.downloads.prefetch(reads, fields or self.fields)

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
        shard = self.shard_at(index)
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

    def _is_in_order(self, index: int) -> bool:
        """Whether whole samples are read, and the index has advanced by just their number."""
        lead, last_lead = index - self.accesses, self._lead
        self._lead = lead
        return lead == last_lead and self.fields is None

    def _visit(self, indices: Ints) -> Iterator[tuple[Shard, Ints]]:
        places = dict(self.numbering.by_shard(indices))
        return zip(self.each_shard(list(places)), places.values(), strict=True)
