"""Whatever the user named, as one numbered list of shards."""

import bisect
import copy
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from wids import limits, urls
from wids.cache.store import Store
from wids.catalog import descriptor, naming
from wids.catalog.bad_shards import HOW_TO_SKIP, is_bad_shard, is_in_doubt, report_skipped
from wids.catalog.descriptor import Part
from wids.catalog.entries import (
    PUBLISHED,
    TABLE,
    UNCOUNTED,
    ShardEntries,
    ShardEntry,
    checked_md5sum,
)
from wids.catalog.lists import split_names
from wids.catalog.place import Place
from wids.catalog.weights import shares_of
from wids.errors import DescriptorError, ShardError, WidsError
from wids.layout import Component, Layout
from wids.process import in_threads, usable_cores
from wids.progress import ProgressBar
from wids.ref import ShardRef

Name = str | os.PathLike[str]
Shards = Name | IO[str] | IO[bytes] | Mapping[str, Any] | Iterable[Any]

_THREADS = 8


class Catalog:
    """Reads descriptors and expands patterns, and opens no shard. Counts may be `UNCOUNTED`."""

    def __init__(
        self,
        shards: Shards,
        store: Store,
        *,
        base: Name | None = None,
        name: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        base = urls.absolute(os.fspath(base or ""))
        spec, place = _read(shards, store, base)
        spec |= options or {}
        if base:
            place = replace(place, base=base, base_is_fixed=True)
        self.name = str(name or spec.get("name") or _stem(place.file))
        self.parts = descriptor.flatten(spec, place, self.name, store)
        if not self.parts:
            raise DescriptorError(f"{place.label} names no shard.")
        self.spec = {key: value for key, value in spec.items() if key != "shardlist"}
        """The descriptor's other keys."""
        # Someone else's descriptor must not lift the cache's limit.
        self.keep = spec.get("keep") is True and not place.is_remote
        self.counts = np.concatenate([part.entries.counts for part in self.parts])
        if self.counts.sum(dtype=float) > limits.MAX_SAMPLES:
            raise DescriptorError(f"{place.label} counts over {limits.MAX_SAMPLES} samples.")
        self._part_starts = _starts_of(self.parts)
        self._counted_by: NDArray[np.object_] | None = None

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, number: int) -> ShardRef:
        part, entry = self._find(number)
        return _as_ref(entry, part, "" if self._counted_by is None else self._counted_by[number])

    def __iter__(self) -> Iterator[ShardRef]:
        hints = itertools.repeat("") if self._counted_by is None else self._counted_by
        return (
            _as_ref(entry, part, by) for (part, entry), by in zip(self._all(), hints, strict=False)
        )

    def entry(self, number: int) -> ShardEntry:
        """A shard's dict as the descriptor has it, with URLs resolved and the count filled in."""
        return self._find(number)[1]

    def entries(self) -> list[ShardEntry]:
        return [entry for _, entry in self._all()]

    def only(self, number: int) -> "Catalog":
        """A catalog of one of these shards, under the same rules of trust."""
        alone, (part, entry) = copy.copy(self), self._find(number)
        alone.parts = [replace(part, entries=ShardEntries([entry], part.entries.place))]
        alone.counts, alone._part_starts, alone.spec = self.counts[[number]], [0, 1], {}
        alone._counted_by = None if self._counted_by is None else self._counted_by[[number]]
        return alone

    def set_count(self, number: int, count: int, counted_by: str) -> None:
        """`counted_by` is as in `ShardRef`."""
        if self._counted_by is None:
            self._counted_by = np.full(len(self), "", object)
        self.counts[number], self._counted_by[number] = count, counted_by

    def hints(self) -> list[str]:
        """The names of the hints that counts were taken from, as in `ShardRef.counted_by`."""
        return [] if self._counted_by is None else sorted(set(self._counted_by) - {""})

    def count_missing(self, store: Store, count: Callable[[int], int], skip_bad: bool) -> None:
        """Call `count` with the number of each shard that has no count, in parallel.

        `skip_bad` removes the shards that prove bad. It also calls `count` on each local shard
        whose entry gives no `filesize`, or another than the file has.
        """

        def attempt(number: int) -> int | WidsError:
            try:
                return count(number)
            except WidsError as error:
                if not is_bad_shard(error) or len(self) == 1:
                    raise
                if not skip_bad:
                    raise type(error)(f"{error} {HOW_TO_SKIP}") from error.__cause__
                return error

        is_due = self.counts == UNCOUNTED
        if skip_bad:
            is_due |= np.array([is_in_doubt(ref, store) for ref in self])
        if not (due := np.flatnonzero(is_due).tolist()):
            return
        # More threads than cores only wait for the GIL, unless they wait on a network.
        is_remote = store.local_path(self[due[0]].url) is None
        threads = _THREADS if is_remote else min(_THREADS, usable_cores())
        bad = set()
        with ProgressBar("Indexing", len(due), "shard") as bar:
            for number, found in zip(due, in_threads(attempt, due, threads), strict=True):
                if isinstance(found, WidsError):
                    report_skipped(found)
                    bad.add(number)
                else:
                    self.counts[number] = found
                bar.update()
        if bad:
            self._remove(bad)

    def names_urls(self) -> bool:
        """Whether any shard may be remote. It looks at no entry by itself."""
        lists = (part.entries for part in self.parts)
        return any(
            not urls.is_local(each.place.base) or "://" in each.names or urls.PIPE in each.names
            for each in lists
        )

    def layout(self) -> Layout:
        # File names and counts, without folders, hosts or signatures: those change when data moves.
        fingerprint = xxh3_128(self.counts.astype("<i8").tobytes())
        for part in self.parts:
            names = part.entries.names + "\0"
            fingerprint.update(_file_names(names).encode(errors="surrogatepass"))
        spans = itertools.starmap(range, itertools.pairwise(self._part_starts))
        sizes = np.add.reduceat(self.counts, self._part_starts[:-1]).tolist()
        shares = shares_of(self.parts, sizes)
        components = map(Component, (part.names for part in self.parts), spans, shares)
        return Layout(
            self.counts, tuple(components), None, fingerprint.hexdigest(), self.names_urls()
        )

    def _remove(self, numbers: set[int]) -> None:
        if len(numbers) == len(self):
            raise ShardError(f"Every shard of {self.name!r} is bad. Check the path.")
        parts = []
        for part, start in zip(self.parts, self._part_starts, strict=False):
            if kept := [e for number, e in enumerate(part.entries, start) if number not in numbers]:
                parts.append(replace(part, entries=ShardEntries(kept, part.entries.place)))
        self.parts, self.counts = parts, np.delete(self.counts, list(numbers))
        self._part_starts = _starts_of(parts)
        if self._counted_by is not None:
            self._counted_by = np.delete(self._counted_by, list(numbers))

    def _find(self, number: int) -> tuple[Part, ShardEntry]:
        at = bisect.bisect_right(self._part_starts, number) - 1
        part = self.parts[at]
        return part, self._completed(part.entries[number - self._part_starts[at]], part, number)

    def _all(self) -> Iterator[tuple[Part, ShardEntry]]:
        for part, start in zip(self.parts, self._part_starts, strict=False):
            for number, entry in enumerate(part.entries, start):
                yield part, self._completed(entry, part, number)

    def _completed(self, entry: ShardEntry, part: Part, number: int) -> ShardEntry:
        if self.counts[number] != UNCOUNTED:
            entry["nsamples"] = int(self.counts[number])
        if len(part.names) > 1:
            entry["dataset"] = part.names[-1]
        return entry


def _starts_of(parts: list[Part]) -> list[int]:
    return [0, *itertools.accumulate(len(part.entries) for part in parts)]


def _read(shards: Shards, store: Store, base: str) -> tuple[dict[str, Any], Place]:
    """Turn any way of naming shards into a descriptor, and trust the hosts that it names."""
    _refuse_dataset(shards)
    store.credentials.trust([base])
    if isinstance(shards, str | os.PathLike):
        shards = split_names(os.fspath(shards), base)
        store.credentials.trust(shards)
        if len(shards) == 1 and naming.is_one_descriptor(url := shards[0], store):
            place = Place.of_file(url)
            return descriptor.as_mapping(descriptor.read_descriptor(url, store), place.label), place
    if hasattr(shards, "read"):
        name = getattr(shards, "name", None)
        place = Place.of_file(name) if isinstance(name, str) else Place("the descriptor", file="")
        value = descriptor.parse_descriptor(shards.read(), place.label)
        return descriptor.as_mapping(value, place.label), place
    if isinstance(shards, Mapping):
        store.credentials.trust(_urls_in(shards))
        return dict(shards), Place("the descriptor")
    if isinstance(shards, bytes) or not isinstance(shards, Iterable):
        raise TypeError(
            f"shards must be a path, a URL, a list or a dict, not {type(shards).__name__}"
        )
    # A set has no order that would last from one run, or one rank, to the next.
    listed = sorted(shards, key=str) if isinstance(shards, set | frozenset) else list(shards)
    return _joined(listed, store, base), Place("the list of shards")


def _joined(listed: list[Any], store: Store, base: str) -> dict[str, Any]:
    """One descriptor for a list of entries, and of names of shards and descriptors, in order."""
    store.credentials.trust(_urls_in([item for item in listed if not isinstance(item, str)]))
    datasets: list[dict[str, Any]] = []

    def shardlist() -> list[Any]:
        if not datasets or "shardlist" not in datasets[-1]:
            datasets.append({"shardlist": []})
        entries: list[Any] = datasets[-1]["shardlist"]
        return entries

    for item in listed:
        if not isinstance(item, str | os.PathLike):
            _refuse_dataset(item)
            shardlist().append(item)
            continue
        for name in split_names(os.fspath(item), base):
            store.credentials.trust([name])
            if not naming.names_descriptors(name, store):
                found = naming.expand(urls.join(base, name), store)
                shardlist().extend({"url": url} for url in found)
                continue
            # As for a single descriptor, `base` is where its shards are, not where it is.
            for url in map(urls.absolute, naming.expand(name, store)):
                link = Path(url).as_uri() if base and urls.is_local(url) else url
                datasets.append({"source_url": link, "base": base})
    if len(datasets) == 1 and "shardlist" in datasets[0]:
        return datasets[0]
    return {"datasets": datasets}


def _refuse_dataset(value: Any) -> None:
    """A dataset is iterable, so it would be taken for a list, and read from end to end."""
    if hasattr(value, "sample_rows"):
        raise TypeError(
            "shards must be names, not an open dataset. For some of its samples, use ds.select. To "
            "join datasets, list their descriptors, or use torch.utils.data.ConcatDataset."
        )


def _urls_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for key in ("url", *PUBLISHED, "base", "source_url", "shardlist", "datasets"):
            yield from _urls_in(value.get(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _urls_in(item)


def _as_ref(entry: ShardEntry, part: Part, counted_by: str) -> ShardRef:
    md5sum = entry.get("md5sum")
    return ShardRef(
        entry["url"],
        entry.get("nsamples"),
        entry.get("filesize"),
        checked_md5sum(md5sum, part.entries.place.label) if md5sum else "",
        entry.get("index", ""),
        part.names[-1],
        part.grouping,
        entry.get(TABLE, ""),
        counted_by,
    )


def _stem(url: str | None) -> str:
    return os.path.splitext(urls.file_name(url))[0] if url else "dataset"


def _file_names(names: str) -> str:
    """Of NUL-terminated URLs, only the file names."""
    if "?" in names:
        names = re.sub(r"\?[^\0]*", "", names)
    if "/" not in names:
        return names
    return "\0".join([name.rpartition("/")[2] for name in names.split("\0")])
