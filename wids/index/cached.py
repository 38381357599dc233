"""Finding a shard's index in the cache, or making it and leaving it there."""

from contextlib import suppress
from typing import BinaryIO, Protocol

from xxhash import xxh3_128_hexdigest

from wids.errors import ShardError
from wids.files import Buffer, Stamp
from wids.index import container
from wids.index.container import DamagedIndexError
from wids.index.grouping import group
from wids.index.listing import pack_listing, unpack_listing
from wids.index.rules import Rules
from wids.index.stored import About, ShardIndex, pack_index
from wids.tar.members import Members
from wids.tar.scan import scan


class Shelf(Protocol):
    """Where the files derived from one shard are kept. It may forget any of them."""

    def load(self, name: str) -> Buffer:
        """Return the file, or nothing."""

    def save(self, name: str, data: bytes) -> Buffer:
        """Return the stored file mapped, or `data` itself if it cannot be stored."""


def load_index(file: BinaryIO, stamp: str, shelf: Shelf, rules: Rules, shard: str) -> ShardIndex:
    """Return the index of `file`. A stored one serves only if it has the same `stamp`."""
    members = None
    name = f"v{container.VERSION}-{rules.key_dot}-{rules.duplicates}"
    if rules.rename is not None:
        # A function has no identity that lasts between runs, but its answers do.
        members = rules.renamed(_load_listing(file, stamp, shelf, shard), shard)
        name += f"-{xxh3_128_hexdigest(members.names)}"
    with suppress(DamagedIndexError):
        index = ShardIndex(shelf.load(f"{name}.idx"))
        if index.about.stamp == stamp and index.about.grouping == rules.recorded():
            return index
    members = members or _scan_unchanged(file, shard)
    about = About(Stamp.of(file.fileno()).size, rules.recorded(), stamp, ended=members.ended)
    packed = pack_index(group(members, rules, shard), about, shard)
    return ShardIndex(shelf.save(f"{name}.idx", packed))


def _load_listing(file: BinaryIO, stamp: str, shelf: Shelf, shard: str) -> Members:
    name = f"v{container.VERSION}.list"
    with suppress(DamagedIndexError):
        return unpack_listing(shelf.load(name), stamp)
    members = _scan_unchanged(file, shard)
    shelf.save(name, pack_listing(members, stamp))
    return members


def _scan_unchanged(file: BinaryIO, shard: str) -> Members:
    before = Stamp.of(file.fileno())
    members = scan(file, shard)
    if Stamp.of(file.fileno()).size != before.size:
        raise ShardError(f"{shard} changed while it was being indexed. Wait until it is written.")
    return members
