"""What a descriptor says of one shard: found by reading it once, and remembered in the cache."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from wids import urls
from wids.cache.indexes import scanned_index
from wids.cache.shard_file import ShardFile
from wids.cache.store import Store
from wids.errors import ShardChangedError
from wids.files import Buffer, Stamp, map_file, md5_of
from wids.index import container
from wids.index.container import DamagedIndexError
from wids.index.rules import GROUPING_VERSION, Rules
from wids.ref import ShardRef
from wids.tar.offsets import OffsetReader
from wids.tar.scan import open_shard

if TYPE_CHECKING:
    from wids.tables.columns import ColumnSpec

_MAGIC, _FILE_NAME = b"WIDSSURV", f"v2-{GROUPING_VERSION}-survey.copy"
_FAR_APART_BYTES = 16 << 10


class Survey(NamedTuple):
    nsamples: int
    filesize: int
    md5sum: str
    published_index: bytes
    """Empty for a compressed shard, which cannot be read by range."""
    published_table: bytes
    """Empty unless columns were asked for."""


def survey(
    ref: ShardRef, *, store: Store, rules: Rules, md5: bool, columns: Sequence["ColumnSpec"]
) -> Survey:
    """Describe a shard as it is now. One that is unchanged since last time is not read again."""
    size, ref = ref.filesize, unclaimed(ref)
    # Not the shard's own entry in the cache: that goes when a download is evicted.
    entry = store.cache.index_entry(
        f"survey {store.local_path(ref.url) or ref.url} {ref.rules(rules).recorded()} {md5}"
        + "".join(f" {str(spec)!r}" for spec in columns)
    )
    state = _state_of(ref, store)
    with suppress(DamagedIndexError):
        stored = entry.read(_FILE_NAME)
        made_for, facts, *files = (stored[at] for at in container.unpack(_MAGIC, stored, 4))
        if made_for == state:
            return Survey._make([*json.loads(facts), *files])
    found = _read(ref, size, store, rules, md5, columns)
    if state is not None:
        sections = [state, json.dumps(found[:3]).encode(), *found[3:]]
        store.cache.save(entry, _FILE_NAME, container.pack(_MAGIC, sections))
    return found


def unclaimed(ref: ShardRef) -> ShardRef:
    """The same shard without the count, size and checksum, which may be wrong."""
    return replace(ref, nsamples=None, filesize=None, md5sum="")


def stored_md5(shard: ShardFile, data: Buffer) -> str:
    """The checksum of the shard where it is stored, given a map of the open, plain tar."""
    if not _is_unpacked(shard):
        return md5_of(data)
    if shard.original is None:
        return shard.provenance.md5sum
    with open_shard(shard.original.path or "") as file:
        return md5_of(map_file(file))


def _read(
    ref: ShardRef,
    size: int | None,
    store: Store,
    rules: Rules,
    md5: bool,
    columns: Sequence["ColumnSpec"],
) -> Survey:
    shard = store.open(ref)
    if size == shard.provenance.stored_bytes:
        ref = replace(ref, filesize=size)  # it vouches for a shard with no end marker
    with shard.file as file:
        index, data = scanned_index(store.cache, shard, ref, rules), map_file(file)
        if len(data) != index.about.shard_bytes:
            raise ShardChangedError.of(ref.label)
        md5sum = stored_md5(shard, data) if md5 else ""
        published = table = b""
        if not _is_unpacked(shard):
            # A map is faster, unless it would bring in far more around each header than is used.
            by_reads = not md5 and len(data) > _FAR_APART_BYTES * len(index.spans)
            published = index.published(OffsetReader(file) if by_reads else data, md5sum)
        if columns and index.count:
            from wids.tables.published import pack_table  # it imports pyarrow

            table = pack_table(shard, ref, index, md5sum, columns)
    if shard.has_changed():
        raise ShardChangedError.of(ref.label)
    return Survey(index.count, shard.provenance.stored_bytes, md5sum, published, table)


def _is_unpacked(shard: ShardFile) -> bool:
    return shard.original is not None or shard.provenance.stored_bytes != shard.stamp.size


def _state_of(ref: ShardRef, store: Store) -> bytes | None:
    """Something that changes whenever the shard does, if there is such a thing."""
    if (path := store.local_path(ref.url)) is not None:
        try:
            return repr(Stamp.of(path)).encode()
        except (OSError, ValueError):
            return None  # opening it says why
    version = None if urls.scheme(ref.url) == "pipe" else store.remote.version(ref.url)
    return repr(version).encode() if version and version.tag else None
