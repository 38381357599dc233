"""A look at a few remote shards, where counting or indexing them all would take a download.

Each shard that is looked at becomes rows of its own: all of its samples if it can be indexed
quickly, and else its first ones.
"""

import copy
import io
import math
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from wids.cache.directory import Cache
from wids.cache.store import Store
from wids.catalog.catalog import Catalog, Shards
from wids.errors import ShardError
from wids.fields import parse_fields
from wids.hints import counting
from wids.hints.indexes import RemoteIndexes
from wids.hints.leading import leading_members
from wids.ref import ShardRef
from wids.remote.origin import NoRangesError
from wids.rows.doubts import Doubts
from wids.rows.opening import Opener, Options
from wids.rows.pins import KeyPins
from wids.rows.shards import ShardRows, open_rows
from wids.tar.compression import compression_of, decompress
from wids.tar.header import BLOCK, MalformedError, is_header, padded
from wids.tar.offsets import OffsetReader
from wids.tar.scan import scan

_SHARDS_LOOKED_AT = 4
_SMALL_DATASET_BYTES = 64 * 10**6
"""A dataset up to this size is simply downloaded, which makes every figure exact."""
_MAX_HINTS = 1000
_MAX_HOPS = 100
_FIRST_BYTES, _MOST_BYTES = 4 << 20, 32 << 20


class Look(NamedTuple):
    rows: ShardRows
    samples_per_byte: float
    """Per byte of the shard as it is stored, which may be compressed."""
    is_whole: bool


class Glance:
    """A context manager. `rows` may have estimated counts, and then must not be read."""

    def __init__(self, samples: int) -> None:
        """It takes at least this many `samples` of a shard, where it can."""
        self._samples = max(1, samples)
        self._scratch = tempfile.TemporaryDirectory(prefix="wids-", ignore_cleanup_errors=True)
        self._looks: dict[int, Look | None] = {}
        self.is_estimate = False
        """Whether the number of samples is an estimate."""

    def __enter__(self) -> "Glance":
        return self

    def __exit__(self, *exception: object) -> None:
        self._scratch.cleanup()

    def open(self, shards: Shards, options: Mapping[str, Any]) -> ShardRows:
        self._fields = parse_fields(options["fields"]) if options.get("fields") else None
        return open_rows(shards, **options, count_remote=self._count)

    def is_needed(self) -> bool:
        """Whether reading the dataset's own rows might download a lot."""
        catalog = self._opener.catalog
        refs = list(filter(self._needs_download, catalog)) if catalog.names_urls() else []
        return self.is_estimate or self._is_large(refs)

    def spread(self) -> list[ShardRows]:
        """The rows of a few shards that lie evenly apart."""
        filled = self._opener.catalog.counts.nonzero()[0].tolist()
        return [look.rows for look in self._look_among(filled)]

    def _look_among(self, numbers: Sequence[int]) -> list[Look]:
        chosen = counting.spread(numbers, _SHARDS_LOOKED_AT)
        due = [number for number in chosen if number not in self._looks]
        self._looks.update(zip(due, counting.for_each(self._look, due), strict=True))
        looks = [self._looks[number] for number in chosen]
        if None in looks and not (self._skip_bad and any(looks)):
            self._look(chosen[looks.index(None)])  # raises the error that `for_each` held back
        return list(filter(None, looks))

    def _count(self, opener: Opener, skip_bad: bool) -> None:
        self._opener, self._skip_bad, catalog = opener, skip_bad, opener.catalog
        refs = {n: ref for n, ref in opener.uncounted_remote().items() if self._needs_download(ref)}
        if not refs:
            return
        indexes = opener.downloads.unpublished
        asked = [n for n in counting.spread(list(refs), _MAX_HINTS) if indexes.applies_to(refs[n])]
        counts = counting.count_shards(
            indexes, [refs[n] for n in asked], skip_bad=skip_bad, hop=False
        )
        hinted = {number: count for number, count in zip(asked, counts, strict=True) if count}
        for number, count in hinted.items():
            catalog.set_count(number, count.samples, count.counted_by)
            del refs[number]
        if refs and len(hinted) == _MAX_HINTS:
            self.is_estimate = True
            catalog.counts[list(refs)] = round(catalog.counts[list(hinted)].mean())
        elif self._is_large(list(refs.values())):
            self._estimate(refs)
        opener.count_remote(skip_bad)

    def _estimate(self, refs: Mapping[int, ShardRef]) -> None:
        """From the samples per byte of a few shards, and the sizes of a few more."""
        catalog, store = self._opener.catalog, self._opener.store
        density = fmean(look.samples_per_byte for look in self._look_among(list(refs)))
        mean_bytes = (counting.total_bytes(store, list(refs.values()))[0] or 0) / len(refs)
        for number, ref in refs.items():
            size, look = store.known_size(ref.url) or mean_bytes, self._looks.get(number)
            catalog.counts[number] = round(size * (look.samples_per_byte if look else density))
            self.is_estimate |= not (look and look.is_whole)

    def _needs_download(self, ref: ShardRef) -> bool:
        store = self._opener.store
        is_published = ref.index and not self._opener.rules.rename
        return not (is_published or store.local_path(ref.url) or store.has_copy(ref))

    def _is_large(self, refs: Sequence[ShardRef]) -> bool:
        size = counting.total_bytes(self._opener.store, refs)[0]
        return (size or 0) > _SMALL_DATASET_BYTES

    def _look(self, number: int) -> Look:
        opener = self._opener
        store, indexes, ref = opener.store, opener.downloads.unpublished, opener.catalog[number]
        if not self._needs_download(ref):
            return Look(self._rows_of(opener.catalog.only(number), store, "auto"), 0, True)
        ref = replace(ref, md5sum="")
        size = store.version(ref.url)[0] or 0
        cached = indexes.find(ref, _MAX_HOPS) if indexes.applies_to(ref) else None
        if cached and cached.is_rangeable:
            rows = self._by_range(number, cached.index.count, store)
            return Look(rows, len(rows) / cached.stored_bytes, True)
        look = self._at_beginning(number, ref, _FIRST_BYTES, size)
        if look is None or (len(look.rows) < self._samples and not look.is_whole):
            look = self._by_hopping(number, ref) or self._at_beginning(
                number, ref, _MOST_BYTES, size
            )
        if look is None:
            raise ShardError(
                f"{ref.label} has no whole sample in its first {_MOST_BYTES} bytes, and cannot be "
                "read by range. To download it, pass --all (max_shards=None) or a --key."
            )
        return look

    def _at_beginning(self, number: int, ref: ShardRef, most_bytes: int, size: int) -> Look | None:
        """Save the first whole samples as a shard of their own."""
        store, rules = self._opener.store, ref.rules(self._opener.rules)
        data = stored = store.remote.read(ref.url, most_bytes)
        is_whole = len(stored) <= most_bytes
        if not is_whole:
            if compression := compression_of(stored[:BLOCK]):
                data = _unpacked(stored, compression)
            reader = OffsetReader(io.BytesIO(data))
            members = leading_members(reader, rules)
            if not len(members.spans):
                if not is_header(data[:BLOCK]):
                    scan(reader.file, ref.label)  # it raises, and says what the file is instead
                return None
            end = padded(int(members.spans[-1, 1]))
            size, data = round(len(stored) * end / len(data)), data[:end] + bytes(2 * BLOCK)
        path = Path(self._scratch.name, f"{number}-{most_bytes}.tar")
        path.write_bytes(data)
        scratch = Store(self._scratch_cache(), store.credentials)
        try:
            catalog = Catalog({"shardlist": [str(path)], **ref.grouping}, scratch, name=ref.dataset)
            opener = Opener(catalog, scratch, self._opener.rules, Options())
            catalog.set_count(0, opener.index_to_count(0).count, "")
        except ShardError as error:
            raise type(error)(str(error).replace(str(path), ref.label)) from None
        rows = self._rows_of(catalog, scratch, "auto")
        return Look(rows, len(rows) / (size or len(stored)), is_whole)

    def _by_hopping(self, number: int, ref: ShardRef) -> Look | None:
        """Index only the first samples, in a cache that no dataset will take that index from."""
        scratch = copy.copy(self._opener.store)
        scratch.cache = self._scratch_cache()
        indexes = RemoteIndexes(scratch, self._opener.rules)
        with suppress(NoRangesError):
            if indexes.applies_to(ref) and (index := indexes.keep_leading(ref, self._samples)):
                rows = self._by_range(number, index.count, scratch)
                return Look(rows, index.count / int(index.spans.max()), False)
        return None

    def _by_range(self, number: int, count: int, store: Store) -> ShardRows:
        catalog = self._opener.catalog.only(number)
        catalog.set_count(0, count, "")
        return self._rows_of(catalog, store, "range")

    def _rows_of(self, catalog: Catalog, store: Store, remote: str) -> ShardRows:
        rules, options = self._opener.rules, Options(remote)
        return ShardRows(
            catalog, store, rules, options, self._fields, None, Doubts(None), KeyPins()
        )

    def _scratch_cache(self) -> Cache:
        return Cache(self._scratch.name, math.inf)


def _unpacked(stored: bytes, compression: str) -> bytes:
    """As much as the beginning of a compressed file gives."""
    data = bytearray()
    with suppress(MalformedError):
        for chunk in decompress(io.BytesIO(stored), compression, len(stored)):
            data += chunk
    return bytes(data)
