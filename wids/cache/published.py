"""The indexes that descriptors name: fetched once, checked, and kept in the cache."""

from typing import Literal

from wids import limits, urls
from wids.cache.entry import CacheEntry
from wids.cache.indexes import load_or_make
from wids.cache.store import Store
from wids.errors import DownloadError
from wids.files import open_regular
from wids.index.container import DamagedIndexError
from wids.index.rules import GROUPING_VERSION, Rules
from wids.index.spelling import find_halves
from wids.index.stored import ShardIndex
from wids.ref import ShardRef

Fetch = Literal["patiently", "quickly", "no"]

_FILE_NAME = f"v1-{GROUPING_VERSION}-published.idx"


class UnansweredError(DownloadError):
    """The origin of an index gave no answer, and nobody wanted to wait for one."""


def published_index(
    store: Store, ref: ShardRef, rules: Rules, *, fetch: Fetch = "patiently"
) -> ShardIndex:
    """Raises a `WidsError` if it is missing, damaged, or not of this shard and grouping.

    A shard that is already here can do without it, so `fetch` can say not to wait for its origin.
    """
    return load_or_make(
        store.cache,
        _entry(store, ref),
        _FILE_NAME,
        lambda loaded: _checked(ShardIndex(*loaded), ref, rules),
        lambda _: fetch_published(store, ref, rules, fetch=fetch),
        f"fetch the index of {ref.label}",
    )


def fetch_published(
    store: Store, ref: ShardRef, rules: Rules, *, fetch: Fetch = "patiently"
) -> bytes:
    """Read the index from where it is published, and check it."""
    data = read_published(store, ref.index, fetch)
    try:
        index = _checked(ShardIndex(data), ref, rules)
        index.check_foreign()
        _check_whole(index)
    except DamagedIndexError as error:
        raise DamagedIndexError(
            f"{urls.redact(ref.index)} cannot serve {ref.label}: {error}. {ref.REPAIR}"
        ) from None
    return data


def read_published(store: Store, url: str, fetch: Fetch = "patiently") -> bytes:
    """The bytes of an index or a table that a descriptor names."""
    label = urls.redact(url)
    if (path := urls.path_if_local(url)) is not None:
        try:
            with open_regular(path) as file:
                data: bytes | None = file.read()
        except OSError as error:
            raise DownloadError(f"{label} cannot be read: {error.strerror}.") from error
    else:
        ask = store.remote.ask if fetch == "patiently" else store.remote.ask_if_reachable
        data = (
            None if fetch == "no" else ask(url, lambda origin: origin.read(limits.MAX_INDEX_BYTES))
        )
    if data is None:
        raise UnansweredError(f"{label} cannot be reached.")
    return data


def forget_published(store: Store, ref: ShardRef) -> None:
    _entry(store, ref).delete()


def _entry(store: Store, ref: ShardRef) -> CacheEntry:
    # A name that holds the content's hash means the same under every signature.
    url = urls.without_query(ref.index) if urls.is_named_by_hash(ref.index) else ref.index
    return store.cache.index_entry(f"published {url}")


def _check_whole(index: ShardIndex) -> None:
    shapes = [{field.name for field in shape} for shape in index.shapes()]
    is_split = index.about.grouping.get("duplicates") == "split"
    if halves := find_halves(index.keys, index.rows[:, 1], shapes, is_split):
        one, other = (key.decode(errors="surrogateescape") for key in halves)
        raise DamagedIndexError(
            f"it counts {one!r} and {other!r} apart, as wids 1.0.0 did, but they are one sample"
        )


def _checked(index: ShardIndex, ref: ShardRef, rules: Rules) -> ShardIndex:
    about = index.about
    for what, found, wanted in [
        ("nsamples", index.count, ref.nsamples),
        ("filesize", about.shard_bytes, ref.filesize),
        ("md5sum", about.md5sum, (ref.md5sum or None) if about.md5sum else None),
        ("grouping", about.grouping, ref.rules(rules).recorded()),
    ]:
        if wanted not in (None, found):
            raise DamagedIndexError(f"its {what} is {found}, where {wanted} is expected")
    return index
