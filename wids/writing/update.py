"""`update_descriptor`: editing and repairing a descriptor in place."""

import itertools
import logging
import os
import posixpath
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

from wids import urls
from wids.cache.directory import Cache
from wids.cache.store import Store
from wids.catalog import descriptor
from wids.catalog.catalog import Name
from wids.catalog.entries import PUBLISHED, ShardEntry
from wids.catalog.place import Place
from wids.errors import DescriptorError
from wids.fields import FieldNames
from wids.index.rules import CHOICES, Rules
from wids.ref import ShardRef
from wids.remote.credentials import Credentials
from wids.writing import links
from wids.writing.publish import (
    MEASURED,
    Publisher,
    columns_of,
    index_name,
    inline_datasets,
    listed_entries,
    set_columns,
)

logger = logging.getLogger("wids.commands")


def update_descriptor(
    path: Name,
    *,
    name: str | None = None,
    info: str | None = None,
    keep: bool | None = None,
    base: Name | None = None,
    rebase: bool = False,
    directory: str | None = None,
    recount: bool = False,
    md5: bool = True,
    table: FieldNames | None = None,
    executor: Executor | None = None,
    duplicates: str | None = None,
    key_dot: str | None = None,
    cache_dir: Name | None = None,
    cache_size: float | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Edit or repair the descriptor at `path`, and return it as a dict. See `widsindex update`.

    The file is replaced atomically. Unknown keys and the order of the shards stay. None leaves a
    setting as it is, and "" removes it.

    Args:
        name, info: The dataset's name and description.
        keep: Whether its downloaded shards are exempt from eviction.
        base: The URL of the folder where readers will find the shards.
        rebase: Move the shards' common folder out of their URLs and into `base`.
        directory: Replace the folder in each shard's URL with this one.
        recount: Read the shards again, and record the counts, sizes, checksums and indexes that
            they have now. Giving `table`, `duplicates` or `key_dot` does so too.
        md5, table, executor, duplicates, key_dot, cache_dir, cache_size, storage_options: As for
            `create_descriptor`.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"update_descriptor takes a descriptor's path or URL, not {type(path).__name__}. To "
            "describe a dataset or a list of shards, use create_descriptor. To store a view's "
            "samples, copy them with ShardWriter."
        )
    if rebase and base is not None:
        raise ValueError("rebase works out the base, so it cannot be given as well.")
    Rules(duplicates or "error", key_dot or "first")  # refuses a wrong choice
    store = Store(Cache(cache_dir, cache_size), Credentials(storage_options))
    publisher = Publisher(os.fspath(path), store)
    spec = descriptor.as_mapping(descriptor.read_descriptor(publisher.url, store), publisher.label)
    for dataset in inline_datasets(spec):
        if isinstance(listed := dataset.get("shardlist"), list):
            dataset["shardlist"] = [_as_entry(item) for item in listed]
    earlier = {"shardlist": [dict(entry) for entry in listed_entries(spec)]}

    if base:
        base = links.base_name(publisher.folder, os.fspath(base))
    grouping = {"duplicates": duplicates, "key_dot": key_dot}
    for key, value in {"name": name, "info": info, "keep": keep, "base": base, **grouping}.items():
        if value == "" or (key in CHOICES and value == CHOICES[key][0]):
            spec.pop(key, None)
        elif value is not None:
            spec[key] = value
    if table is not None:
        set_columns(spec, table)
    refs, bases = _locate(spec, publisher)
    if rebase:
        _rebase(spec, refs, publisher)
    if rebase or base is not None:
        _follow_base(spec, publisher)
    if directory is not None:
        for entry in listed_entries(spec):
            entry["url"] = posixpath.join(
                urls.without_password(directory), _last_part(entry["url"])
            )
    if recount or duplicates or key_dot or table is not None:
        refs, bases = _locate(spec, publisher)
        publisher.measure(
            listed_entries(spec), refs, bases, md5=md5, columns=columns_of(spec), executor=executor
        )
        _mention_linked(spec)

    written = publisher.write(spec)
    publisher.remove_unused_indexes(earlier)
    if base or rebase or recount or table:
        publisher.mention_upload(str(spec.get("base") or ""))
    return written


def _as_entry(item: Any) -> Any:
    if isinstance(item, str):
        return {"url": item}
    is_pair = isinstance(item, list) and len(item) == 2
    return {"url": item[0], "nsamples": item[1]} if is_pair else item


def _locate(spec: dict[str, Any], publisher: Publisher) -> tuple[list[ShardRef], list[str]]:
    """Check the descriptor, and say where each of its own shards is, and under which base."""
    parts = descriptor.flatten(_own_shards(spec), Place.of_file(publisher.url), "", publisher.store)
    refs = [ShardRef(e["url"], grouping=part.grouping) for part in parts for e in part.entries]
    return refs, [part.entries.place.base for part in parts for _ in range(len(part.entries))]


def _own_shards(spec: dict[str, Any]) -> dict[str, Any]:
    """A copy without linked descriptors, and without the numbers that may be up for repair."""
    own = dict(spec)
    if isinstance(listed := spec.get("shardlist"), list):
        own["shardlist"] = [
            {key: item[key] for key in item if key not in MEASURED}
            if isinstance(item, dict)
            else item
            for item in listed
        ]
    if isinstance(nested := spec.get("datasets"), list):
        inline = (each for each in nested if isinstance(each, dict) and not each.get("source_url"))
        own["datasets"] = [_own_shards(dataset) for dataset in inline]
    return own


def _rebase(spec: dict[str, Any], refs: list[ShardRef], publisher: Publisher) -> None:
    folders = sorted({urls.parent(ref.url) for ref in refs})
    if len(folders) != 1 or spec.get("datasets"):
        found = "nested datasets" if spec.get("datasets") else f"{len(folders)} folders of shards"
        raise DescriptorError(
            f"{publisher.label} has {found}, so no one base fits. Set one with --base."
        )
    old_base = publisher.base_of(spec)
    base = spec["base"] = urls.without_password(folders[0])
    for entry, ref in zip(listed_entries(spec), refs, strict=True):
        entry["url"] = links.name_from(base, ref.url)
        for key in filter(entry.get, PUBLISHED):
            entry[key] = links.name_from(base, urls.join(old_base, str(entry[key])))


def _follow_base(spec: dict[str, Any], publisher: Publisher) -> None:
    """Name the indexes that lie beside the descriptor as `create` would under the new base."""
    folder = links.index_folder_name(publisher.folder, publisher.base_of(spec))
    for entry, key in itertools.product(spec.get("shardlist") or (), PUBLISHED):
        name = index_name(entry, key)
        if os.path.isfile(os.path.join(publisher.folder, links.INDEX_FOLDER, name)):
            entry[key] = f"{folder}/{name}"


def _last_part(url: str) -> str:
    """The file name as the URL spells it, with any query."""
    path = urls.without_query(url)
    return posixpath.basename(path) + url[len(path) :]


def _mention_linked(spec: dict[str, Any]) -> None:
    references: list[str | ShardEntry] = [
        each for dataset in inline_datasets(spec) for each in dataset.get("datasets") or ()
    ]
    for reference in references:
        link = reference.get("source_url") if isinstance(reference, dict) else reference
        if link:
            logger.warning("%s is a file of its own: recount it too.", urls.redact(str(link)))
