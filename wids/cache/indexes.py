"""Finding the index of a shard's file in the cache, or scanning the file and leaving it there."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from xxhash import xxh3_128_hexdigest

from wids.cache.directory import Cache
from wids.cache.entry import CacheEntry, Loaded
from wids.cache.shard_file import ShardFile
from wids.errors import BadShardError, ShardChangedError, ShardError
from wids.index import container
from wids.index.container import DamagedIndexError
from wids.index.grouping import group
from wids.index.listing import pack_listing, unpack_listing
from wids.index.rules import GROUPING_VERSION, Rules
from wids.index.stored import About, ShardIndex, pack_index
from wids.ref import ShardRef
from wids.tar.members import Members
from wids.tar.scan import scan

T = TypeVar("T")


def load_or_make(
    cache: Cache,
    entry: CacheEntry,
    name: str,
    parse: Callable[[Loaded], T],
    make: Callable[[Callable[[], None]], bytes],
    what: str,
) -> T:
    """Load a file of the cache. If `parse` finds it missing or damaged, one process makes it.

    `make` gets a function to call as it advances, which keeps the others waiting.
    """
    with suppress(DamagedIndexError):
        return parse(entry.load(name))
    with cache.lock(entry, what) as lock:
        with suppress(DamagedIndexError):
            return parse(entry.load(name))
        return parse(cache.save(entry, name, make(lock.beat)))


def scanned_index(cache: Cache, file: ShardFile, ref: ShardRef, asked: Rules) -> ShardIndex:
    """The index of what `file` holds now, checked against the shard's entry."""
    try:
        index = _Indexer(cache, file, ref.label).index(ref.rules(asked))
    except OSError as error:
        raise ShardError(f"{ref.label} cannot be read: {error.strerror or error}.") from error
    finally:
        file.members = None
    if seems_cut(index, ref):
        expected = "" if ref.nsamples is None else f" of {ref.nsamples}"
        raise BadShardError(
            f"{ref.label} seems cut: it stops at byte {index.about.shard_bytes} with no end "
            f"marker, after {index.count}{expected} samples. Download or write it again. "
            "If it is whole, add the marker: `truncate -s +1024 SHARD`."
        )
    ref.check_count(index.count, asked)
    return index


def seems_cut(index: ShardIndex, ref: ShardRef) -> bool:
    """Whether a shard has no end marker, and its size or count does not show it to be whole."""
    if index.about.ended or ref.filesize is not None:
        return False
    return ref.nsamples != index.count or index.last_sample_lacks_fields()


class _Indexer:
    def __init__(self, cache: Cache, file: ShardFile, shard: str) -> None:
        self.cache, self.file, self.shard = cache, file, shard
        self.stamp = "-".join(map(str, file.stamp))
        # One entry for each state of the file: nodes that share a cache may each have their own.
        self.entry = file.entry or cache.index_entry(f"{file.path} {self.stamp}")

    def index(self, rules: Rules) -> ShardIndex:
        renamed = None
        name = f"v{container.VERSION}-{GROUPING_VERSION}-{rules.key_dot}-{rules.duplicates}"
        if rules.rename is not None:
            # A `rename=` function cannot be recognised between runs, so the index is named by a
            # hash of the names that it returns.
            listed = self._kept(
                f"v{container.VERSION}.list",
                lambda loaded: unpack_listing(loaded.buffer, self.stamp),
                lambda: pack_listing(self._scan(), self.stamp),
            )
            renamed = rules.renamed(listed, self.shard)
            name += f"-{xxh3_128_hexdigest(renamed.names)}"

        def parse(loaded: Loaded) -> ShardIndex:
            index = ShardIndex(*loaded)
            if (index.about.stamp, index.about.grouping) != (self.stamp, rules.recorded()):
                raise DamagedIndexError("it describes an earlier state of the shard")
            return index

        def make() -> bytes:
            members = renamed or self._scan()
            about = About(self.file.stamp.size, rules.recorded(), self.stamp, ended=members.ended)
            return pack_index(group(members, rules, self.shard), about, self.shard)

        return self._kept(f"{name}.idx", parse, make)

    def _kept(self, name: str, parse: Callable[[Loaded], T], make: Callable[[], bytes]) -> T:
        if self.file.path is None:  # no other process has this copy
            return parse(Loaded(make()))
        what = f"index {self.shard}"
        return load_or_make(self.cache, self.entry, name, parse, lambda _: make(), what)

    def _scan(self) -> Members:
        try:
            return self.file.members or scan(self.file.file, self.shard)
        finally:
            # Also in place of the parser's complaint about a file that is half old and half new.
            if self.file.has_changed(self.file.file.fileno()):
                raise ShardChangedError.of(self.shard)
