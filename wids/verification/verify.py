"""`verify`: every fault of a dataset, in one pass."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from wids import urls
from wids.catalog.catalog import Name, Shards
from wids.errors import WidsError
from wids.fields import PHOTO_FIELDS
from wids.index.rules import Rename, Rules
from wids.parallel import each_shard
from wids.ref import ShardRef
from wids.rows.given import HasRows, catalog_of
from wids.verification.findings import KINDS, MAX_EXAMPLES, Findings, Report
from wids.verification.inspection import Inspection, inspect, keys_hashing_to

logger = logging.getLogger("wids.commands")

_PLACES_SHOWN = 3


def verify(
    shards: Shards | HasRows,
    *,
    decode: bool = False,
    md5: bool = True,
    executor: Executor | None = None,
    duplicates: str = "error",
    key_dot: str = "first",
    rename: Rename | None = None,
    base: Name | None = None,
    cache_dir: Name | None = None,
    cache_size: float | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Report:
    """Check every shard of a dataset, and return a `Report` of all that is wrong.

    The report prints as text, and is true if nothing would break reading. Only a failure to list
    the shards raises an error, a `DescriptorError` or a `DownloadError`. It takes about 20 bytes of
    memory for each sample.

    Args:
        shards: Whatever `ShardListDataset` takes, or a dataset. For a view, the shards that hold
            its samples are checked whole.
        decode: Also decode every sample.
        md5: Read all of each shard that has an `md5sum`, and compare. If false, only the tar
            headers are read.
        executor: Runs the work on each shard. The default is a pool of threads.
        duplicates, key_dot, rename, base, cache_dir, cache_size, storage_options: As for
            `ShardListDataset`.
    """
    catalog, store, rules = catalog_of(
        shards,
        Rules(duplicates, key_dot, rename),
        base=base,
        cache_dir=cache_dir,
        cache_size=cache_size,
        storage_options=storage_options,
    )
    refs = list(catalog)
    _mention_descriptor(refs[0])
    if isinstance(shards, HasRows) and shards.sample_rows.selected is not None:
        refs = list(compress(refs, shards.sample_rows.layout.lengths.tolist()))
    if not refs:
        return Report(0, 0, [])
    work = partial(inspect, store=store, rules=rules, md5=md5, decode=decode)
    inspections = [Inspection() for _ in refs]
    for number, result in each_shard(work, refs, executor, "Verifying"):
        if isinstance(result, WidsError):
            inspections[number].findings.add("unreadable", [str(result)])
        else:
            inspections[number] = result

    findings = Findings()
    for inspection in inspections:
        for found in inspection.findings.values():
            findings.add(found.kind, found.examples, found.count)
    look_up = partial(keys_hashing_to, store=store, rules=rules)
    _find_repeated_keys(findings, refs, inspections, look_up, executor)
    by_dataset = defaultdict(list)
    for ref, inspection in zip(refs, inspections, strict=True):
        by_dataset[ref.dataset].append((ref, inspection))
    for dataset in by_dataset.values():
        _find_missing_fields(findings, dataset)

    samples = sum(len(inspection.key_hashes) for inspection in inspections)
    return Report(len(refs), samples, [findings[kind] for kind in KINDS if kind in findings])


def _mention_descriptor(ref: ShardRef) -> None:
    beside = urls.join(urls.parent(ref.url), "shardindex.json") if urls.is_local(ref.url) else ""
    if ref.nsamples is None and os.path.exists(beside):
        logger.warning(
            "Without a descriptor, missing shards and damaged data cannot be found. Verify %s too.",
            urls.redact(beside),
        )


def _find_repeated_keys(
    findings: Findings,
    refs: Sequence[ShardRef],
    inspections: Sequence[Inspection],
    look_up: Callable[..., list[str]],
    executor: Executor | None,
) -> None:
    """Count by hash, and go back to a few shards for the keys to show."""
    hashes = np.concatenate([inspection.key_hashes for inspection in inspections])
    hashes.sort()
    repeats = hashes[1:] == hashes[:-1]
    repeats[1:] &= ~repeats[:-1]
    repeated = hashes[1:][repeats]
    if not len(repeated):
        return

    wanted = repeated[:MAX_EXAMPLES]
    holders: defaultdict[int, list[int]] = defaultdict(list)
    for number, inspection in enumerate(inspections):
        for value in inspection.key_hashes[np.isin(inspection.key_hashes, wanted)].tolist():
            holders[value].append(number)
    visited = sorted({number for numbers in holders.values() for number in numbers[:_PLACES_SHOWN]})
    work = partial(look_up, wanted=wanted)
    found = dict(each_shard(work, [refs[number] for number in visited], executor, "Finding keys"))
    places: defaultdict[str, list[str]] = defaultdict(list)
    for at, keys in sorted(found.items()):
        for key in () if isinstance(keys, WidsError) else keys:
            places[key].append(refs[visited[at]].label)
    examples = [
        f"{key!r} is in {', '.join(labels[:_PLACES_SHOWN])}"
        for key, labels in places.items()
        if len(labels) > 1
    ]
    findings.add("repeated-key", examples, len(repeated))


def _find_missing_fields(
    findings: Findings, dataset: Sequence[tuple[ShardRef, Inspection]]
) -> None:
    total = sum(len(inspection.key_hashes) for _, inspection in dataset)
    counts: Counter[str] = Counter()
    for _, inspection in dataset:
        counts.update(inspection.field_counts)
    usual = [name for name, count in counts.items() if total / 2 < count < total]
    if sum(counts[name] for name in PHOTO_FIELDS) == total:
        usual = [name for name in usual if name not in PHOTO_FIELDS]  # each has one or another
    for name in usual:
        examples = []
        for ref, inspection in dataset:
            is_known = name in inspection.field_counts
            keys = inspection.keys_lacking.get(name, []) if is_known else inspection.first_keys
            examples += [f"{ref.label}: {key!r} has no {'.' + name!r}" for key in keys]
        # Leave room for an example of each field.
        share = max(1, MAX_EXAMPLES // len(usual))
        findings.add("missing-field", examples[:share], total - counts[name])
