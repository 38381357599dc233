"""`create_descriptor`: from shards to a descriptor with counts, checksums and indexes."""

import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from wids import urls
from wids.cache.directory import Cache
from wids.cache.store import Store
from wids.catalog import descriptor
from wids.catalog.catalog import Catalog, Name, Shards
from wids.catalog.entries import ShardEntry
from wids.catalog.weights import shares_of
from wids.errors import DescriptorError
from wids.index.rules import CHOICES, Rules
from wids.ref import ShardRef
from wids.remote.credentials import Credentials
from wids.writing import links
from wids.writing.publish import MEASURED, Publisher, listed_entries

_STRUCTURE = ("__kind__", "wids_version", "shardlist", "datasets", "base", *CHOICES)
"""Top-level keys that say how to read the shards, and so never pass to another descriptor."""
_HOW_TO_REPLACE = "Choose another output, or replace it with --force (overwrite=True)."


def create_descriptor(
    shards: Shards,
    output: Name,
    *,
    executor: Executor | None = None,
    md5: bool = True,
    name: str | None = None,
    info: str | None = None,
    base: Name | None = None,
    metadata: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    duplicates: str = "error",
    key_dot: str = "first",
    cache_dir: Name | None = None,
    cache_size: float | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Write a descriptor for `shards`, with their indexes in `.wids/` beside it, and return it.

    Reads each shard once, in threads or on `executor`; with `md5=False`, only a local shard's
    headers. A second run skips the shards that have not changed. If any shard is bad, a
    `ShardError` names them all and no descriptor is written. An existing `output` is brought up
    to date if that loses nothing, and otherwise takes `overwrite=True`.
    """
    store = Store(Cache(cache_dir, cache_size), Credentials(storage_options))
    catalog = Catalog(shards, store)
    publisher = Publisher(os.fspath(output), store)
    grouping = _common_grouping(catalog, Rules(duplicates, key_dot))
    refs = [replace(ref, url=urls.absolute(ref.url), grouping=grouping) for ref in catalog]
    base = os.fspath(base or "")
    entries = _new_entries(catalog, refs, publisher, urls.absolute(base))

    earlier = read_earlier(publisher, overwrite)
    spec = {"name": _name_after(refs[0].url)}
    if earlier and not overwrite:
        _take_over(earlier, entries, refs, publisher)
        spec |= _notes(earlier)
    spec |= _notes(catalog.spec) | _notes(metadata or {}) | grouping
    spec |= {key: value for key, value in [("name", name), ("info", info)] if value is not None}
    if not spec["name"]:
        del spec["name"]
    if base:
        spec["base"] = links.base_name(publisher.folder, base)

    bases = [urls.absolute(base)] * len(refs)
    publisher.measure(entries, refs, bases, md5=md5, executor=executor)
    written = publisher.write(spec | {"shardlist": entries})
    publisher.remove_unused_indexes(earlier)
    publisher.mention_upload(base)
    return written


def read_earlier(publisher: Publisher, overwrite: bool) -> dict[str, Any]:
    """The descriptor that is about to be replaced, if any. Refuses to replace another file."""
    absent: tuple[type[Exception], ...] = ()
    if not urls.is_local(publisher.url):
        from wids.remote.origin import MissingError

        absent = (MissingError,)
    elif not os.path.exists(publisher.url) or not os.path.getsize(publisher.url):
        return {}
    try:
        value = descriptor.read_descriptor(publisher.url, publisher.store)
        earlier = descriptor.as_mapping(value, publisher.label)
    except absent:
        return {}
    except DescriptorError:
        earlier = {}
    listed = earlier.get("shardlist")
    is_plain = isinstance(listed, list) and not earlier.get("datasets")
    if is_plain and all(isinstance(item, dict) and "url" in item for item in listed or ()):
        return earlier
    if overwrite:
        return {}
    raise DescriptorError(
        f"{publisher.label} exists, and is not a plain list of shards. {_HOW_TO_REPLACE}"
    )


def _common_grouping(catalog: Catalog, asked: Rules) -> dict[str, str]:
    first, *others = (
        ShardRef("", grouping=part.grouping).rules(asked).recorded() for part in catalog.parts
    )
    if any(other != first for other in others):
        raise DescriptorError(
            f"The datasets in {catalog.name!r} group their members differently, so one list cannot "
            "hold them. Make a descriptor for each."
        )
    return first


def _new_entries(
    catalog: Catalog, refs: Sequence[ShardRef], publisher: Publisher, base: str
) -> list[ShardEntry]:
    for ref in refs:
        if urls.scheme(ref.url) == "pipe" or urls.is_chained(ref.url):
            raise DescriptorError(
                f"A descriptor may not name a command or a chained URL, such as {ref.label}. "
                "Name the shard by a path or a plain URL."
            )
        if urls.is_local(base or ref.url) and not urls.is_local(publisher.url):
            raise DescriptorError(
                f"{publisher.label} is remote, so it cannot name the local file {ref.label}. "
                "Upload the shards first, or say where they will be with --base (base=)."
            )
    names = links.shard_names([ref.url for ref in refs], publisher.folder, base)
    # Nested weights become each dataset's share of the whole.
    shares = shares_of(catalog.parts, [len(part.entries) for part in catalog.parts])
    weights = (
        {} if share is None else {"dataset": part.names[-1], "weight": share}
        for part, share in zip(catalog.parts, shares, strict=True)
        for _ in range(len(part.entries))
    )
    return [
        entry | {"url": name} | weight
        for entry, name, weight in zip(catalog.entries(), names, weights, strict=True)
    ]


def _take_over(
    earlier: dict[str, Any],
    entries: list[ShardEntry],
    refs: Sequence[ShardRef],
    publisher: Publisher,
) -> None:
    """Keep what users added to the earlier entries, and refuse to drop a shard that exists."""
    base = publisher.base_of(earlier)
    by_name = {entry["url"]: entry for entry in entries}
    by_name |= {ref.url: entry for ref, entry in zip(refs, entries, strict=True)}
    for old in listed_entries(earlier):
        url = urls.join(base, str(old["url"]))
        if entry := by_name.get(url) or by_name.get(str(old["url"])):
            entry |= {key: old[key] for key in old if key not in (*entry, *MEASURED)}
        elif not urls.is_local(url) or os.path.exists(url):
            raise DescriptorError(
                f"{publisher.label} describes other shards, such as {urls.redact(url)}. "
                f"{_HOW_TO_REPLACE}"
            )


def _notes(spec: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in spec.items() if key not in _STRUCTURE}


def _name_after(shard: str) -> str:
    """The words of a shard's file name, or its folder's name if that has only numbers."""
    words = re.split(r"[\W_]+", urls.file_name(shard).partition(".")[0])
    named = [word for word in words if word and not word.isdigit()]
    return "-".join(named) or urls.file_name(urls.parent(shard))
