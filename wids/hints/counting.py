"""Counting remote shards by hints, and saying what it will cost to count the rest."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec
from humanfriendly import format_size

from wids import limits, urls
from wids.cache.directory import digest
from wids.cache.store import Store
from wids.catalog.bad_shards import unless_bad
from wids.errors import DownloadError, DuplicateMemberError, counted
from wids.hints import claims
from wids.hints.dali_ends import fetch_ends, parse_ends
from wids.hints.finder import may_have_hints, scope_of, url_beside
from wids.hints.formats import COUNTS, DALI, OFFSETS, SIZES, Hint, HintError
from wids.hints.headers import RemoteTar, TooDenseError
from wids.hints.indexes import RemoteIndexes
from wids.index import container
from wids.index.container import DamagedIndexError
from wids.index.grouping import group
from wids.index.rules import GROUPING_VERSION
from wids.launcher import launched
from wids.process import in_threads
from wids.progress import ProgressBar
from wids.ref import ShardRef
from wids.remote.origin import DamagedError, MissingError, NoRangesError
from wids.tar.header import BLOCK
from wids.tar.offsets import OffsetReader

T = TypeVar("T")
R = TypeVar("R")
logger = logging.getLogger("wids")

_THREADS = 32
_MAGIC, _FILE_NAME = b"WIDSHINT", f"v1-{GROUPING_VERSION}-counts.copy"
_MAX_SIZES_ASKED = 32
_LONG_PASS_BYTES = 100 * 10**6
_LONG_LISTING_MEMBERS = 2000
"""Fetching and parsing more than these costs more than one more request does."""


class Count(NamedTuple):
    samples: int
    counted_by: str = ""
    """The name of the hint, as in `ShardRef`. Empty if the shard's own headers were counted."""
    version: tuple[int | None, str] | None = None
    """Of the shard, if the hint was checked against its size."""


def count_shards(
    indexes: RemoteIndexes, refs: Sequence[ShardRef], *, skip_bad: bool = False, hop: bool = True
) -> list[Count | None]:
    """Each shard's count, or None where that takes a download or the shard is bad.

    A hint costs one request, and one more for the shard's size if it has offsets. `skip_bad` makes
    sure of each shard's end marker. `hop` indexes the shards that have no hint, where that can be.
    """
    cached = indexes.all_cached(refs)
    exact = [Count(each.index.count) if each and each.is_exact else None for each in cached]
    has_other_ranks = launched()[0] > 1
    if all(exact) and not has_other_ranks:
        return exact
    counter = _Counter(indexes, refs, skip_bad)
    if has_other_ranks and any(_conflicts(refs, exact, counter.last_counts())):
        counter.forget()  # the stale file may have been corrected since
    elif all(exact):
        return exact
    hinted = counter.count_all()
    for url, said in _conflicts(refs, exact, hinted):
        if has_other_ranks:
            raise HintError(
                f"{urls.redact(url)} is stale: {said}. Machines that have not read that shard "
                "believe it, so the ranks would disagree about len(ds), and hang. Correct or "
                "delete that file, or write a descriptor with `widsindex create`."
            )
        indexes.finder.set_aside(url, HintError(said))
    counts = [known or claimed for known, claimed in zip(exact, hinted, strict=True)]

    def by_index(at: int) -> Count | None:
        found = None if indexes.store.has_copy(refs[at]) else indexes.find(refs[at])
        return Count(found.index.count) if found else None

    if hop and (rest := [at for at, count in enumerate(counts) if count is None]):
        for at, count in zip(rest, for_each(by_index, rest), strict=True):
            counts[at] = count
    return counts


def _conflicts(
    refs: Sequence[ShardRef], exact: list[Count | None], hinted: list[Count | None]
) -> Iterator[tuple[str, str]]:
    """The URL of each hint whose count its shard's own headers refute, and how they differ."""
    for ref, known, claimed in zip(refs, exact, hinted, strict=True):
        if known and claimed and known.samples != claimed.samples:
            name = claimed.counted_by.replace("{stem}", urls.shard_stem(ref.url))
            yield (
                urls.join(urls.parent(ref.url), name),
                f"it counts {counted(claimed.samples, 'sample')} in {ref.label}, "
                f"which has {known.samples}",
            )


def for_each(work: Callable[[T], R | None], shards: Sequence[T]) -> list[R | None]:
    """Do `work` on many shards at once. A bad one gives None."""
    found = []
    with ProgressBar("Counting", len(shards), "shard") as bar:
        for each in in_threads(partial(unless_bad, work), shards, _THREADS):
            found.append(each)
            bar.update()
    return found


def spread(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` of them, evenly apart, from the first on."""
    count = min(most, len(items))
    return [items[at * len(items) // count] for at in range(count)]


def total_bytes(store: Store, refs: Sequence[ShardRef]) -> tuple[int | None, bool]:
    """The size of these remote shards, and whether it is estimated from a few of them."""
    sizes = [ref.filesize or store.known_size(ref.url) for ref in refs]
    unknown = [ref for ref, size in zip(refs, sizes, strict=True) if not size]

    def ask(ref: ShardRef) -> int | None:
        # A warm cache must not wait for a host that is down, and a pinned name is never checked.
        version = store.version if urls.is_immutable(ref.url) else store.checked_version
        return (version(ref.url) or (None,))[0]

    told = list(filter(None, for_each(ask, spread(unknown, _MAX_SIZES_ASKED))))
    if unknown and not told:
        return None, False
    rest = sum(told) * len(unknown) // max(1, len(told))
    return sum(filter(None, sizes)) + rest, len(told) < len(unknown)


def warn_of_full_pass(store: Store, refs: Sequence[ShardRef], why: str) -> None:
    """Say how many bytes it takes to download those of the shards that are not here."""
    refs = [ref for ref in refs if not (store.local_path(ref.url) or store.has_copy(ref))]
    if not refs:
        return
    size, is_estimate = total_bytes(store, refs)
    amount = "unknown" if size is None else "about " * is_estimate + format_size(size)
    is_long = len(refs) > _MAX_SIZES_ASKED if size is None else size >= _LONG_PASS_BYTES
    level = logging.WARNING if is_long else logging.INFO
    logger.log(level, "Downloading %s (size: %s) %s", counted(len(refs), "shard"), amount, why)


class _Counter:
    """Remembers the counts of one list of shards, for when hints cannot or need not be fetched."""

    def __init__(self, indexes: RemoteIndexes, refs: Sequence[ShardRef], skip_bad: bool) -> None:
        self._indexes, self._store, self._skip_bad = indexes, indexes.store, skip_bad
        self._refs = refs
        names = [f"{ref.url} {ref.rules(indexes.rules).recorded()}" for ref in refs]
        self._entry = self._store.cache.index_entry(f"counts {skip_bad} {digest(repr(names))}")
        self._last: dict[str, Count] = {}
        with suppress(DamagedIndexError):
            stored = self._entry.read(_FILE_NAME)
            packed = stored[container.unpack(_MAGIC, stored, 1)[0]]
            counts = msgspec.msgpack.decode(packed, type=list[Count | None])
            self._last = {ref.url: count for ref, count in zip(refs, counts, strict=True) if count}

    def last_counts(self) -> list[Count | None]:
        """What the hints said when these shards were last counted. Makes no request."""
        return [self._last.get(ref.url) for ref in self._refs]

    def forget(self) -> None:
        """Count as a machine with an empty cache would, unless the host cannot be reached."""
        if not self._is_offline():
            self._last = {}

    def count_all(self) -> list[Count | None]:
        """Requests go out in batches. One thread parses, since more would only wait for the GIL."""
        if self._last and self._is_offline():
            return self.last_counts()
        counts = self._still_valid()
        due = [ref for ref in self._refs if ref.url not in counts and may_have_hints(ref)]
        finder = self._indexes.finder
        finder.look(due)
        by_scope: dict[str, list[ShardRef]] = {}
        for ref in due:
            by_scope.setdefault(scope_of(ref), []).append(ref)
        with ProgressBar("Counting", len(due), "shard") as bar:
            for refs in by_scope.values():
                for kind in self._kinds_that_count(refs[0], refs[-1]):
                    if kind == DALI and self._has_long_true_listing(refs[0]):
                        counts |= (found := self._count_by_ends(refs, counts))
                        bar.update(len(found))
                    for batch in finder.in_batches([r for r in refs if r.url not in counts], kind):
                        counts |= (found := self._count_batch(batch, kind))
                        bar.update(len(found))
        listed = [counts.get(ref.url) for ref in self._refs]
        if counts != self._last:
            packed = container.pack(_MAGIC, [msgspec.msgpack.encode(listed)])
            self._store.cache.save(self._entry, _FILE_NAME, packed)
        return listed

    def _is_offline(self) -> bool:
        url = next(iter(self._last))
        with suppress(MissingError):
            return not urls.is_immutable(url) and self._store.checked_version(url) is None
        return False

    def _still_valid(self) -> dict[str, Count]:
        """The last counts of the shards that have not changed, or cannot."""
        store, last = self._store, self._last
        changing = [url for url in last if not urls.is_immutable(url)]
        store.prefetch_versions(url for url in changing if last[url].version)
        return {
            url: count
            for url, count in last.items()
            if urls.is_immutable(url)
            or (count.version and count.version == unless_bad(store.checked_version, url))
        }

    def _count_batch(self, refs: Sequence[ShardRef], kind: str) -> dict[str, Count]:
        def count(ref: ShardRef) -> Count | None:
            for url, hint in self._indexes.finder.hints(ref, [kind]):
                try:
                    if samples := self._claimed(ref, hint):
                        version = self._store.version(ref.url) if kind in OFFSETS else None
                        return Count(samples, kind if kind == SIZES else f"{{stem}}{kind}", version)
                except (HintError, DuplicateMemberError) as error:
                    self._indexes.finder.set_aside(url, error)
            return None

        if kind in OFFSETS or self._skip_bad:
            self._store.prefetch_versions(ref.url for ref in refs)
        # End markers, and the sizes.json of many folders, are still to be waited for.
        waits = self._skip_bad or (kind == SIZES and len({urls.parent(r.url) for r in refs}) > 1)
        counts = (
            in_threads(partial(unless_bad, count), refs, _THREADS)
            if waits
            else map(partial(unless_bad, count), refs)
        )
        return {ref.url: count for ref, count in zip(refs, counts, strict=True) if count}

    def _has_long_true_listing(self, ref: ShardRef) -> bool:
        """Whether its DALI index is long, and the heading counts samples as wids does."""
        with suppress(HintError, DuplicateMemberError, MissingError):
            for _, hint in self._indexes.finder.hints(ref, [DALI]):
                if hint.members and len(hint.members.spans) > _LONG_LISTING_MEMBERS:
                    return self._claimed(ref, hint) == hint.samples
        return False

    def _count_by_ends(self, refs: Sequence[ShardRef], known: dict[str, Count]) -> dict[str, Count]:
        """Leaves out a shard at any doubt, so that its whole listing is read."""
        due = {
            url_beside(ref.url, DALI): ref.url
            for ref in refs
            if ref.url not in known and not ref.rules(self._indexes.rules).recorded()
        }
        self._store.prefetch_versions(due.values())
        counts = {}
        for url, ends in self._store.remote.ask_all_once(list(due), fetch_ends).items():
            if not isinstance(ends, DownloadError):
                with suppress(HintError, MissingError):
                    hint, version = parse_ends(*ends), self._store.version(due[url])
                    claims.places_in(hint, size := version[0] or 0)
                    if 0 < hint.samples <= min(size // BLOCK, limits.MAX_HINTED_SAMPLES):
                        counts[due[url]] = Count(hint.samples, f"{{stem}}{DALI}", version)
        return counts

    def _kinds_that_count(self, first: ShardRef, last: ShardRef) -> list[str]:
        """Cheapest first. A tool that omits or regroups members does so in every shard."""
        found = self._indexes.finder.kinds(first)
        counts = [kind for kind in (SIZES, *COUNTS) if kind in found]
        return counts + [k for k in OFFSETS if self._holds(first, k) or self._holds(last, k)]

    def _holds(self, ref: ShardRef, kind: str) -> bool:
        """Whether the shard has such a hint, and its own headers confirm it."""
        for url, hint in self._indexes.finder.hints(ref, [kind]):
            try:
                with suppress(TooDenseError, NoRangesError, DamagedError, MissingError):
                    if not (shard := self._remote_tar(ref)).size:
                        return False  # the server tells no size, which is not the hint's fault
                    starts = claims.places_in(hint, shard.size)
                    if hint.members is None:
                        claims.check_sample_starts(shard, starts)
                    else:
                        claims.check_members(shard, self._indexes.in_samples(ref, hint.members))
                    return True
            except HintError as error:
                self._indexes.finder.set_aside(url, error)
        return False

    def _claimed(self, ref: ShardRef, hint: Hint) -> int:
        """The hint's count, or 0 if it cannot be used.

        A count of 0 is never believed: the shard would never be read, and so never checked.
        """
        rules = ref.rules(self._indexes.rules)
        if hint.members is not None or hint.sample_starts is not None:
            claims.places_in(hint, self._store.version(ref.url)[0] or 0)
        elif self._skip_bad and not self._has_end_marker(ref):
            return 0
        if hint.members is None:
            return 0 if rules.recorded() else hint.samples
        members = self._indexes.in_samples(ref, hint.members)
        if len(claims.odd_gaps(members)):
            return 0
        return len(group(members, rules, ref.label).first_members)

    def _has_end_marker(self, ref: ShardRef) -> bool:
        shard = self._remote_tar(ref)
        with suppress(NoRangesError, DamagedError):
            shard.fetch([(start := max(0, shard.size - 2 * BLOCK), shard.size)])
            return OffsetReader(shard.file).read(start, 2 * BLOCK) == bytes(2 * BLOCK)
        return False

    def _remote_tar(self, ref: ShardRef) -> RemoteTar:
        return RemoteTar(self._store, ref, self._store.version(ref.url)[0] or 0)
