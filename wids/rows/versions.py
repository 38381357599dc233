"""Names for the present state of shards. What the cache keeps under one is never stale."""

import os
from collections.abc import Iterable, Sequence
from operator import attrgetter

from xxhash import xxh3_128_hexdigest

from wids import urls
from wids.cache.directory import digest
from wids.files import Stamp
from wids.process import in_threads
from wids.rows.shard_list import ShardList

_QUESTIONS_AT_ONCE = 32
_NO_TAG = digest("")
_STAMP_FIELDS = attrgetter("st_size", "st_ino", "st_mtime_ns", "st_ctime_ns")


def shard_versions(
    rows: ShardList,
    numbers: Sequence[int] | None = None,
    *,
    stamps: dict[str, Stamp | None] | None = None,
) -> list[str]:
    """For each of these shards, or of all, text that changes whenever its samples do.

    It comes from a local file's `Stamp`, which is also noted in `stamps`; or from the descriptor's
    checksum; or from the origin's ETag. Only a shard with none of those is opened.
    """
    refs = list(rows.catalog) if numbers is None else [rows.catalog[number] for number in numbers]
    numbers = range(len(refs)) if numbers is None else numbers
    states: list[object] = []
    for number, ref in zip(numbers, refs, strict=True):
        if (path := rows.store.local_path(ref.url)) is None:
            # Any descriptor can claim a checksum, so what its own files say is kept apart.
            published = urls.without_query(ref.index), urls.without_query(ref.table)
            states.append(ref.md5sum and (ref.md5sum, published))
            continue
        stamp = stamp_of(path)
        states.append((path, stamp and tuple(stamp), ref.index, rows.is_outgrown(number)))
        if stamps is not None:
            stamps[path] = stamp

    def ask_origin(at: int) -> object:
        url = refs[at].url
        version = None if urls.scheme(url) == "pipe" else rows.store.checked_version(url)
        is_tagged = version and version[1] != _NO_TAG
        return (url, version, rows.store.refutation(url)) if is_tagged else None

    filled = [at for at, ref in enumerate(refs) if ref.nsamples]
    unsummed = [at for at in filled if not states[at]]
    for at, state in zip(
        unsummed, in_threads(ask_origin, unsummed, _QUESTIONS_AT_ONCE), strict=True
    ):
        states[at] = state
    # A rename= function has no identity that lasts between runs, but the index holds its answers.
    unknown = [at for at in filled if rows.rules.rename or not states[at]]
    for at, shard in zip(unknown, rows.each_shard([numbers[at] for at in unknown]), strict=True):
        states[at] = states[at] or shard.ref.url, xxh3_128_hexdigest(shard.index.buffer)

    rules = repr((rows.rules.recorded(), rows.rules.codec))
    pairs = zip(states, refs, strict=True)
    return [f"{state!r} {ref.nsamples} {ref.grouping} {rules}" for state, ref in pairs]


def version_of_paths(rows: ShardList) -> str | None:
    """Text that changes whenever any shard does, for little more than a `stat` of each.

    None unless all are named by plain paths. `shard_versions` serves for any, more slowly.
    """
    if rows.rules.rename or rows.store.has_localname:
        return None
    outgrown = list(filter(rows.is_outgrown, range(len(rows.catalog))))
    states = [repr((rows.catalog.counts.tolist(), outgrown, rows.rules))]
    for part in rows.catalog.parts:
        place, names = part.entries.place, part.entries.names
        folder = rows.store.local_path(place.base or ".")
        if folder is None or place.is_remote or ":" in names or "~" in names:
            return None
        paths = [name if name[:1] == "/" else f"{folder}/{name}" for name in names.split("\0")]
        try:
            stamps = list(map(_STAMP_FIELDS, map(os.stat, paths)))
        except (OSError, ValueError):
            return None
        states.append(repr((folder, part.entries.digest(), part.grouping, stamps)))
    return joint_version(states)


def joint_version(versions: Iterable[str]) -> str:
    return xxh3_128_hexdigest("\0".join(versions).encode())


def stamp_of(path: str) -> Stamp | None:
    try:
        return Stamp.of(path)
    except (OSError, ValueError):
        return None  # opening it says why
