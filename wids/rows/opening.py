"""Opening shards: choosing each one's index, and the source of its bytes."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from wids import arena, mounts, urls
from wids.cache.indexes import scanned_index
from wids.cache.published import UnansweredError, published_index
from wids.cache.shard_file import ShardFile
from wids.cache.store import Store
from wids.catalog.catalog import Catalog
from wids.catalog.entries import UNCOUNTED
from wids.errors import DuplicateMemberError, ShardChangedError, ShardError, WidsError
from wids.forking import lazy_property
from wids.index.rules import Rules
from wids.index.stored import ShardIndex
from wids.ref import ShardRef
from wids.rows import budget
from wids.sources.mapped import MappedSource
from wids.sources.positional import PositionalSource
from wids.sources.proof import FileSource, HashMismatchError, ends_fit
from wids.sources.source import Source
from wids.tar.offsets import OffsetReader

if TYPE_CHECKING:
    from wids.rows.downloads import Downloads

logger = logging.getLogger("wids")

MAX_ATTEMPTS = 3
"""To open and read a shard that keeps changing."""
_WHY_PASS = (
    "to count their samples, since nothing beside them does. Their indexes are kept in the cache. "
    "To spare other machines this, write a descriptor with `widsindex create`."
)


@dataclass(frozen=True)
class Options:
    remote: str = "auto"
    io: str = "auto"
    check: bool = True

    def __post_init__(self) -> None:
        if self.remote not in ("auto", "download", "range"):
            raise ValueError(f'remote must be "auto", "download" or "range", not {self.remote!r}')
        if self.io not in ("auto", "map", "read"):
            raise ValueError(f'io must be "auto", "map" or "read", not {self.io!r}')
        if self.check not in (True, False):
            raise ValueError(f"check must be True or False, not {self.check!r}")


Parts = tuple[ShardRef, ShardIndex, Source]


class Opener:
    def __init__(self, catalog: Catalog, store: Store, rules: Rules, options: Options) -> None:
        self.catalog, self.store, self.rules, self.options = catalog, store, rules, options
        self.outgrown: set[int] = set()
        """Shards that no longer fit their published index, and so are scanned."""
        self._unanswering: set[str] = set()
        self._has_warned = False

    @lazy_property
    def downloads(self) -> "Downloads":
        from wids.rows.downloads import Downloads  # local data never pays for these imports

        return Downloads(self.catalog, self.store, self.rules, self.options.remote, self._index)

    def count_remote(self, skip_bad: bool) -> None:
        """Count the remote shards that take no download, and warn before downloading the rest."""
        if not (refs := self.uncounted_remote()):
            return
        from wids.hints.counting import count_shards, warn_of_full_pass

        indexes = self.downloads.unpublished
        due = {number: ref for number, ref in refs.items() if indexes.applies_to(ref)}
        counts = count_shards(indexes, list(due.values()), skip_bad=skip_bad)
        for number, count in zip(due, counts, strict=True):
            if count:
                self.catalog.set_count(number, count.samples, count.counted_by)
                del refs[number]
        warn_of_full_pass(self.store, [ref for ref in refs.values() if not ref.index], _WHY_PASS)

    def uncounted_remote(self) -> dict[int, ShardRef]:
        if not self.catalog.names_urls():
            return {}
        numbers = np.flatnonzero(self.catalog.counts == UNCOUNTED).tolist()
        refs = {number: self.catalog[number] for number in numbers}
        return {n: ref for n, ref in refs.items() if self.store.local_path(ref.url) is None}

    def index_to_count(self, number: int) -> ShardIndex:
        ref = self.catalog[number]
        file = self.store.open_if_here(ref)
        if file is None and ref.index and (found := self.downloads.indexes({number: ref})):
            return found[number]
        with (file := file or self.store.open(ref)).file:
            # An index that has no count to be checked against may be of another shard.
            return self._scanned(ref, file)

    def open(
        self, numbers: Iterable[int], for_reading: bool, accesses: int
    ) -> Iterator[tuple[int, Parts]]:
        """Unless it is `for_reading`, no shard is downloaded whose index is published."""
        absent = {}
        for number in numbers:
            ref = self.catalog[number]
            if file := self.store.open_if_here(ref):
                yield number, self._from_file(number, ref, file)
            else:
                absent[number] = ref
        if absent and not (for_reading and self.options.remote == "download"):
            for number, index in self.downloads.indexes(absent).items():
                ref = absent.pop(number)
                yield number, (ref, index, self.downloads.ranged_source(number, ref, index))
        if absent:
            for number, file in self.downloads.download(absent, accesses):
                yield number, self._from_file(number, absent[number], file)

    def reopen(self, number: int, source: Source, cause: WidsError, attempt: int) -> Parts:
        """Open a shard whose source failed a read, or raise `cause` if that cannot help."""
        ref = self.catalog[number]
        if attempt >= MAX_ATTEMPTS:
            raise cause
        if not isinstance(source, FileSource):
            self.downloads.give_up_ranges(number, ref, cause)
            return self._from_file(number, ref, self.store.open(ref))
        is_copy, bad = source.file.entry is not None, None
        if isinstance(cause, HashMismatchError) and not source.has_changed():
            if source.checks_all and (not is_copy or attempt > 1):
                raise cause
            if is_copy:
                logger.warning("The cached copy of %s is damaged. Fetching it again.", ref.label)
                bad = source.file
            else:
                self.outgrown.add(number)
        return self._from_file(number, ref, self.store.open(ref, bad=bad))

    def _from_file(self, number: int, ref: ShardRef, file: ShardFile, attempt: int = 1) -> Parts:
        try:
            with file.file:
                index = self._index(number, ref, file)
                source = self._source(file, ref, index)
                # Touching a map beyond the end of its file would be a SIGBUS.
                if file.has_changed(file.file.fileno()):
                    raise ShardChangedError.of(ref.label)
        except ShardError as error:
            # An older copy may have been damaged on the disk, or its command's output has changed.
            is_suspect = file.entry and not (file.is_new or isinstance(error, DuplicateMemberError))
            if attempt >= MAX_ATTEMPTS or not (is_suspect or isinstance(error, ShardChangedError)):
                raise
            again = self.store.open(ref, bad=file if is_suspect else None)
            return self._from_file(number, ref, again, attempt + 1)
        return ref, index, source

    def _index(self, number: int, ref: ShardRef, file: ShardFile) -> ShardIndex:
        # A download is scanned as it arrives, so it needs the published index only for its hashes.
        is_wanted = file.entry is None or (self.options.check and ref.md5sum and not file.original)
        published = self._published(ref) if is_wanted and number not in self.outgrown else None
        if published and published.count and ends_fit(OffsetReader(file.file), published):
            return published
        scanned = self._scanned(ref, file)
        if published and published.lists_the_same(scanned):
            return published
        if published and self.options.check and published.about.md5sum:
            raise HashMismatchError(
                f"{ref.label} holds other members than when it was indexed. {ref.REPAIR}"
            )
        return scanned

    def _scanned(self, ref: ShardRef, file: ShardFile) -> ShardIndex:
        # The index is kept first, so that a hint's wrong count is not taken again.
        unhinted = replace(ref, nsamples=None) if ref.counted_by else ref
        index = scanned_index(self.store.cache, file, unhinted, self.rules)
        if file.entry and not file.original and self.downloads.unpublished.applies_to(ref):
            self.downloads.unpublished.keep(ref, file, index)
        ref.check_count(index.count, self.rules)
        return index

    def _published(self, ref: ShardRef) -> ShardIndex | None:
        is_comparable = not self.rules.rename and ref.rules(self.rules).recorded() == ref.grouping
        if not (ref.index and is_comparable):
            return None
        try:
            fetch = urls.host(ref.index) not in self._unanswering
            return published_index(self.store, ref, self.rules, fetch="quickly" if fetch else "no")
        except WidsError as error:
            if isinstance(error, UnansweredError):
                self._unanswering.add(urls.host(ref.index))
            if not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "Scanning shards, and checking no hashes, for lack of indexes: %s", error
                )
            return None

    def _source(
        self, file: ShardFile, ref: ShardRef, index: ShardIndex
    ) -> MappedSource | PositionalSource:
        io, check = self.options.io, self.options.check
        if io == "map" or (io == "auto" and not mounts.is_network(file.device)):
            map_file = partial(arena.SHARDS.map, file.file, file.stamp.size)
            if mapping := map_file() or (budget.close_idle_maps() and map_file()):
                return MappedSource(file, ref, index, check, mapping)
        return PositionalSource(file, ref, index, check)
