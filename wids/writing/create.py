"""`create_descriptor`: from shards to a descriptor with counts, checksums and indexes."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from wids import urls
from wids.catalog import descriptor
from wids.catalog.bad_shards import is_skipping
from wids.catalog.catalog import Name, Shards
from wids.catalog.entries import ShardEntry
from wids.errors import DescriptorError
from wids.fields import FieldNames
from wids.index.rules import CHOICES, Rules
from wids.ref import ShardRef
from wids.rows.given import HasRows, catalog_of
from wids.writing import links
from wids.writing.nesting import MIXTURE_KEYS, ShardRun, lay_out, mixture_of
from wids.writing.publish import (
    COLUMNS,
    MEASURED,
    Publisher,
    columns_of,
    listed_entries,
    set_columns,
)

_STRUCTURE = ("__kind__", "wids_version", "shardlist", "datasets", "base", COLUMNS, *CHOICES)
"""Top-level keys that say how to read the shards, and so never pass to another descriptor."""
_HOW_TO_REPLACE = "Choose another output, or replace it with --force (overwrite=True)."


def create_descriptor(
    shards: Shards | HasRows,
    output: Name,
    *,
    executor: Executor | None = None,
    md5: bool = True,
    table: FieldNames | None = None,
    name: str | None = None,
    info: str | None = None,
    base: Name | None = None,
    metadata: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    bad_shards: str = "error",
    duplicates: str = "error",
    key_dot: str = "first",
    cache_dir: Name | None = None,
    cache_size: float | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Write a descriptor for `shards` at `output`, and return it as a dict. See `widsindex create`.

    The descriptor lists each shard with its count, size and checksum, and the shards' indexes go
    into `.wids/` beside it. Each shard is read once, and a second run skips those that have not
    changed.

    Args:
        shards: Whatever `ShardListDataset` takes, or a dataset.
        output: A path or URL. An existing descriptor is updated if that loses nothing.
        executor: Runs the work on each shard. The default is a pool of threads.
        md5: If false, read only the tar headers and record no checksums. Remote shards are then
            counted by other tools' files beside them, where there are any.
        table: Columns to publish, as for `ds.table`. The default is those that the existing
            `output`, or else the source, publishes.
        name, info: The dataset's name and description.
        base: The URL of the folder where readers will find the shards.
        metadata: More top-level keys for the descriptor.
        overwrite: Replace an existing `output`, whatever it holds.
        bad_shards: "error" raises one `ShardError` that names all bad shards, and writes no
            descriptor. "skip" leaves them out.
        duplicates, key_dot, cache_dir, cache_size, storage_options: As for `ShardListDataset`. The
            first two are recorded, so that readers need not pass them.
    """
    skip_bad = is_skipping(bad_shards)
    catalog, store, asked = catalog_of(
        shards,
        Rules(duplicates, key_dot),
        cache_dir=cache_dir,
        cache_size=cache_size,
        storage_options=storage_options,
    )
    if asked.rename or (isinstance(shards, HasRows) and shards.sample_rows.selected is not None):
        raise ValueError(
            "A descriptor lists whole shards, so it cannot record a view or rename=. Copy the "
            "samples into shards of their own with ShardWriter."
        )
    publisher = Publisher(os.fspath(output), store)
    base = os.fspath(base or "")
    refs = [replace(ref, url=urls.absolute(ref.url)) for ref in catalog]
    names = iter(_names_for(refs, publisher, urls.absolute(base)))

    earlier = read_earlier(publisher, overwrite)
    inherited = {} if overwrite else grouping_of(earlier)
    runs = [
        ShardRun(
            part,
            [entry | {"url": next(names)} for entry in part.entries],
            ShardRef("", grouping=inherited | part.grouping).rules(asked).recorded(),
        )
        for part in catalog.parts
    ]
    entries = [entry for run in runs for entry in run.entries]
    groupings = (run.grouping for run in runs for _ in run.entries)
    refs = [replace(ref, grouping=grouping) for ref, grouping in zip(refs, groupings, strict=True)]

    spec = {"name": name_after(refs[0].url)}
    if earlier and not overwrite:
        is_mixture = any(len(part.names) > 1 for part in catalog.parts)
        _take_over(earlier, entries, refs, publisher, is_mixture)
        spec |= notes_of(earlier)
        if is_mixture:
            spec.pop("weight", None)  # that of its own list, among its datasets
    spec |= notes_of(catalog.spec) | notes_of(metadata or {})
    spec |= {key: value for key, value in [("name", name), ("info", info)] if value is not None}
    if not spec["name"]:
        del spec["name"]
    if base:
        spec["base"] = links.base_name(publisher.folder, base)
    if table is None:
        own = [] if overwrite else columns_of(earlier)
        table = list(map(str, own or columns_of(catalog.spec)))
    set_columns(spec, table)

    bases = [urls.absolute(base)] * len(refs)
    skipped = publisher.measure(
        entries,
        refs,
        bases,
        md5=md5,
        columns=columns_of(spec),
        executor=executor,
        skip_bad=skip_bad,
        hints=True,
    )
    numbers = itertools.count()
    for run in runs:
        run.entries[:] = [entry for entry in run.entries if next(numbers) not in skipped]
    written = publisher.write(spec | lay_out(runs))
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
    if _is_written_out(earlier):
        return earlier
    if overwrite:
        return {}
    raise DescriptorError(
        f"{publisher.label} exists, and is not a plain list of shards. {_HOW_TO_REPLACE}"
    )


def _is_written_out(spec: Any) -> bool:
    """Whether this has the form that `create_descriptor` writes: whole entries, and no links."""
    if not isinstance(spec, dict) or not ("shardlist" in spec or spec.get("datasets")):
        return False
    listed, nested = spec.get("shardlist", []), spec.get("datasets") or []
    return (
        isinstance(listed, list)
        and all(isinstance(item, dict) and "url" in item for item in listed)
        and isinstance(nested, list)
        and all(_is_written_out(each) and "base" not in each for each in nested)
    )


def grouping_of(spec: Mapping[str, Any]) -> dict[str, str]:
    return {option: spec[option] for option in CHOICES if spec.get(option)}


def _names_for(refs: Sequence[ShardRef], publisher: Publisher, base: str) -> list[str]:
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
    return links.shard_names([ref.url for ref in refs], publisher.folder, base)


def _take_over(
    earlier: dict[str, Any],
    entries: list[ShardEntry],
    refs: Sequence[ShardRef],
    publisher: Publisher,
    is_mixture: bool,
) -> None:
    """Keep what users added to the earlier entries, and refuse to lose a shard or a mixture."""
    renewed = (*MEASURED, *MIXTURE_KEYS) if is_mixture else MEASURED
    base = publisher.base_of(earlier)
    by_name = {entry["url"]: entry for entry in entries}
    by_name |= {ref.url: entry for ref, entry in zip(refs, entries, strict=True)}
    for old in listed_entries(earlier):
        url = urls.join(base, str(old["url"]))
        if entry := by_name.get(url) or by_name.get(str(old["url"])):
            entry |= {key: old[key] for key in old if key not in (*entry, *renewed)}
        elif not urls.is_local(url) or os.path.exists(url):
            raise DescriptorError(
                f"{publisher.label} describes other shards, such as {urls.redact(url)}. "
                f"{_HOW_TO_REPLACE}"
            )
    mixture = mixture_of(listed_entries(earlier))
    is_weighted = any(name for name, _ in mixture) and any(w is not None for _, w in mixture)
    would_change = earlier.get("datasets") or (is_weighted and mixture != mixture_of(entries))
    if would_change and not is_mixture:
        raise DescriptorError(
            f"{publisher.label} mixes datasets, and a plain list of these shards would not mix "
            f"them alike. To count its shards again, use `widsindex update --recount`. "
            f"{_HOW_TO_REPLACE}"
        )


def notes_of(spec: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in spec.items() if key not in _STRUCTURE}


def name_after(shard: str) -> str:
    """The words of a shard's file name, or its folder's name if that has only numbers."""
    words = re.split(r"[\W_]+", urls.file_name(shard).partition(".")[0])
    named = [word for word in words if word and not word.isdigit()]
    return "-".join(named) or urls.file_name(urls.parent(shard))
