"""Indexes of remote shards that have no published one: by a hint, by hopping, or from a download.

Each is kept in the cache apart from its shard, under the shard's size and ETag. One that comes from
all of the shard's headers has their hashes, as a published one does. One from a hint has none.
"""

import logging
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from wids import urls
from wids.cache.entry import CacheEntry
from wids.cache.indexes import seems_cut
from wids.cache.shard_file import ShardFile
from wids.cache.store import Store
from wids.catalog.bad_shards import unless_bad
from wids.errors import BadShardError, DuplicateMemberError
from wids.hints import claims
from wids.hints.finder import HintFinder
from wids.hints.formats import OFFSETS, Hint, HintError
from wids.hints.headers import FREE_HOPS, HOP_BYTES, WINDOW_BYTES, RemoteTar, TooDenseError
from wids.hints.leading import leading_members
from wids.index.container import DamagedIndexError
from wids.index.grouping import find_key_ends, group
from wids.index.rules import GROUPING_VERSION, Rules
from wids.index.stored import About, ShardIndex, pack_index
from wids.ref import ShardRef
from wids.remote.origin import DamagedError, NoRangesError
from wids.tar.members import Members
from wids.tar.offsets import OffsetReader
from wids.tar.scan import scan

logger = logging.getLogger("wids")

_FILE_NAME = re.compile(rf"v1-{GROUPING_VERSION}-(\d+)-(\w+)\.idx")
_MIN_HOPPED_BYTES = 4 << 20
"""A smaller shard is downloaded in the time of a few requests."""
_FAR_APART_BYTES = 256 << 10
"""Where a hint tells where headers are, they are fetched at once, which is cheaper than hopping."""
_MAX_NAMED_HEADERS, _MAX_UNNAMED_HEADERS = 1024, 4096
"""The most headers to fetch ahead. A hint that lists more members by name is instead checked in
each read. One without names cannot be, so its limit only bounds the memory."""
_MAX_LEADING_HOPS = 200


@dataclass(frozen=True)
class CachedIndex:
    index: ShardIndex
    stored_bytes: int

    @property
    def is_exact(self) -> bool:
        """Whether all of the shard's headers have been seen."""
        return self.index.is_published or not self.index.count

    @property
    def is_rangeable(self) -> bool:
        """False for a compressed shard."""
        return self.index.about.shard_bytes == self.stored_bytes


class RemoteIndexes:
    """Threads may share this."""

    def __init__(self, store: Store, rules: Rules) -> None:
        self.store, self.rules, self.finder = store, rules, HintFinder(store)

    def applies_to(self, ref: ShardRef) -> bool:
        """Whether it is remote, can be asked its version, and has no index or checksum to go by."""
        if ref.index or ref.md5sum or self.rules.rename or urls.scheme(ref.url) == "pipe":
            return False
        return self.store.local_path(ref.url) is None

    def for_ranges(self, ref: ShardRef, required: bool) -> ShardIndex | None:
        """An index under which the shard can be read by range, if one takes no download.

        Only a download can be checked against an `md5sum`, so a shard that has one gets no index
        unless ranges are `required`.
        """
        ref = replace(ref, md5sum="") if required else ref
        cached = self.find(ref) if self.applies_to(ref) else None
        if not (cached and cached.is_rangeable):
            return None
        ref.check_size(cached.stored_bytes)
        if cached.is_exact:
            ref.check_count(cached.index.count, self.rules)
        if ref.nsamples in (None, cached.index.count):
            return cached.index
        if required:
            raise HintError(
                f"{ref.label} holds {cached.index.count} samples by the offsets that another tool "
                f"left beside it, but {ref.count_claim()}. Correct whichever is stale."
            )
        return None

    def cached(self, ref: ShardRef) -> CachedIndex | None:
        """Costs a request for the shard's version, but only if the cache has an index."""
        entry = self._entry(ref)
        for match in filter(None, map(_FILE_NAME.fullmatch, entry.files())):
            size, tag = self.store.checked_version(ref.url) or (None, match[2])
            if tag == match[2] and size in (None, int(match[1])):
                with suppress(DamagedIndexError):
                    index = ShardIndex(*entry.load(match[0]))
                    return None if seems_cut(index, ref) else CachedIndex(index, int(match[1]))
        return None

    def all_cached(self, refs: Sequence[ShardRef]) -> list[CachedIndex | None]:
        """`cached` for many shards, with their requests made together. A missing one has None."""
        held = {ref.url for ref in refs if self._entry(ref).files()}
        self.store.prefetch_versions(url for url in held if not urls.is_immutable(url))
        return [unless_bad(self.cached, ref) if ref.url in held else None for ref in refs]

    def find(self, ref: ShardRef, most_hops: float = math.inf) -> CachedIndex | None:
        """The cached index, or one from a hint or by hopping. None if only a download will do."""
        if cached := self.cached(ref):
            return cached
        with self.store.cache.lock(self._entry(ref), f"index {ref.label}") as lock:
            if cached := self.cached(ref):
                return cached
            size, tag = self.store.version(ref.url)
            if not size or urls.is_chained(ref.url):
                return None
            shard = RemoteTar(self.store, ref, size, most_hops=most_hops, beat=lock.beat)
            # The download that follows tells what is wrong, and whether the transfer was to blame.
            with suppress(TooDenseError, NoRangesError, DamagedError, BadShardError):
                if data := self._make(ref, shard):
                    return self._save(ref, size, tag, data)
        return None

    def keep(self, ref: ShardRef, copy: ShardFile, index: ShardIndex) -> None:
        """Keep the index of a download, so that its eviction does not bring another full pass."""
        cached = self.cached(ref)
        if cached and not cached.index.lists_the_same(index):
            self.forget(ref)
        elif cached and cached.is_exact and not copy.is_new:
            return
        size, tag, _ = copy.provenance
        self._save(ref, size, tag, index.published(OffsetReader(copy.file), ""))

    def forget(self, ref: ShardRef) -> None:
        """Drop a cached index that the shard has contradicted, and all that was derived from it."""
        if cached := self.cached(ref):
            if not cached.is_exact:
                logger.warning("The index that another tool left beside %s is stale.", ref.label)
            self.store.refute_hint(ref.url)
            self._entry(ref).delete()

    def keep_leading(self, ref: ShardRef, samples: int) -> ShardIndex | None:
        """Keep an index of only the first samples. That is for a cache that will be thrown away."""
        size, tag = self.store.version(ref.url)
        shard = RemoteTar(self.store, ref, size or 0, free_hops=math.inf)
        reader = OffsetReader(shard.file)
        members = leading_members(reader, ref.rules(self.rules), samples, _MAX_LEADING_HOPS)
        if not len(members.spans):
            return None
        index = ShardIndex(self._pack(ref, members, shard.size))
        return self._save(ref, shard.size, tag, index.published(reader, "")).index

    def in_samples(self, ref: ShardRef, members: Members) -> Members:
        grouped = members.keep(find_key_ends(members.names, ref.rules(self.rules).key_dot) >= 0)
        if not len(grouped.spans):
            raise HintError("it lists no sample")
        return grouped

    def _make(self, ref: ShardRef, shard: RemoteTar) -> bytes | None:
        is_located = False
        for url, hint in self.finder.hints(ref, OFFSETS):
            try:
                if is_located := self._fetch_headers(shard, hint):
                    break
                if hint.members is not None:
                    members = self.in_samples(ref, hint.members)
                    data = self._pack(ref, members, shard.size)
                    if not np.array_equal(ShardIndex(data).spans, members.spans):
                        raise HintError("a name repeats, or the members of a sample lie apart")
                    claims.check_members(shard, members)
                    return data
            except (HintError, DuplicateMemberError, TooDenseError) as error:
                self.finder.set_aside(url, error)
        least_bytes = max(_MIN_HOPPED_BYTES, ((ref.nsamples or 0) - FREE_HOPS) * HOP_BYTES)
        if not is_located and shard.size < least_bytes:
            return None
        if not (members := scan(shard.file, ref.label)).ended:
            return None
        index = ShardIndex(self._pack(ref, members, shard.size))
        return index.published(OffsetReader(shard.file), "")

    def _fetch_headers(self, shard: RemoteTar, hint: Hint) -> bool:
        """If members are large, fetch all their headers at once, and return True.

        The scan then reads those headers, so the hint only saves requests and need not be trusted.
        """
        starts = claims.places_in(hint, shard.size)
        most = _MAX_UNNAMED_HEADERS if hint.members is None else _MAX_NAMED_HEADERS
        if len(starts) > most or len(starts) * _FAR_APART_BYTES > shard.size:
            return False
        half = WINDOW_BYTES // 2
        around = [(start - half, start + half) for start in starts.tolist()]
        shard.fetch([(0, half), *around, (around[-1][1], shard.size)])
        return True

    def _pack(self, ref: ShardRef, members: Members, size: int) -> bytes:
        rules = ref.rules(self.rules)
        return pack_index(
            group(members, rules, ref.label), About(size, rules.recorded()), ref.label
        )

    def _save(self, ref: ShardRef, size: int, tag: str, data: bytes) -> CachedIndex:
        entry, name = self._entry(ref), f"v1-{GROUPING_VERSION}-{size}-{tag}.idx"
        loaded = self.store.cache.save(entry, name, data)
        entry.delete(but=[name])
        return CachedIndex(ShardIndex(*loaded), size)

    def _entry(self, ref: ShardRef) -> CacheEntry:
        return self.store.cache.index_entry(f"remote {ref.url} {ref.rules(self.rules).recorded()}")
