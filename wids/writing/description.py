"""The descriptor of one `ShardWriter`: new, in place of an earlier run's, or added to."""

import json
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from wids import urls
from wids.cache.store import Store
from wids.catalog import descriptor
from wids.catalog.catalog import Catalog
from wids.catalog.entries import ShardEntry
from wids.errors import DescriptorError, ShardError
from wids.ref import ShardRef
from wids.writing import links
from wids.writing.create import grouping_of, name_after, notes_of, read_earlier
from wids.writing.output import files_at
from wids.writing.pattern import ShardPattern
from wids.writing.publish import Publisher, columns_of, listed_entries


class Description:
    """Indexes each shard as it is finished, and writes the descriptor last."""

    def __init__(
        self, url: str, pattern: ShardPattern, store: Store, metadata: Mapping[str, Any]
    ) -> None:
        if urls.is_local(pattern.folder) and not urls.is_local(url):
            raise ValueError(f"{urls.redact(url)} is remote, so it cannot name local shards.")
        self.url = url
        self._pattern = pattern
        self._publisher = Publisher(url, store)
        self._files = files_at(url, store)
        self._shard_files = files_at(pattern.folder, store)
        # This fails now, not after the last shard, if JSON cannot hold it.
        self._notes = notes_of(json.loads(json.dumps(dict(metadata))))
        self._entries: list[ShardEntry] = []
        self._extended: dict[str, Any] | None = None
        self._replaced: dict[str, Any] = {}

    def exists(self) -> bool:
        return self._files.exists(self.url)

    def extend(self) -> list[str]:
        """Prepare to add to the existing descriptor, and return the URLs of its shards."""
        self._extended = self._read()
        catalog = Catalog(self.url, self._publisher.store)
        if self._extended.get("datasets") or any(len(part.names) > 1 for part in catalog.parts):
            raise DescriptorError(
                f"{self._publisher.label} mixes datasets, so it is not clear which would get the "
                "new shards. Give them a descriptor of their own (descriptor=), and nest that."
            )
        return [ref.url for ref in catalog]

    def withdraw(self, first_number: int) -> None:
        """Delete the descriptor, which would soon describe a mix of old and new shards.

        The shards that it lists before `first_number` are not replaced, so they stay listed.
        """
        if not self.exists():
            return
        self._replaced = read_earlier(self._publisher, True)
        for url, number in self._replaced_shards():
            if number < first_number:
                self.add(url, url)
        self._files.delete(self.url)

    def add(self, url: str, readable: str, count: int | None = None) -> None:
        """List the shard at `url`, whose bytes are also at `readable`, and write its index."""
        spec = self._extended or {}
        base = self._publisher.base_of(spec) if spec.get("base") else ""
        (name,) = links.shard_names([url], self._publisher.folder, base)
        entry: ShardEntry = {"url": name}
        ref = ShardRef(readable, grouping=grouping_of(spec))
        self._publisher.measure(
            [entry], [ref], [base], md5=True, columns=columns_of(spec), executor=None
        )
        if count not in (None, entry["nsamples"]):
            raise ShardError(
                f"Under the {ref.grouping} of {self._publisher.label}, the {count} samples of "
                f"{urls.redact(url)} would read as {entry['nsamples']}. Give their fields one dot."
            )
        self._entries.append(entry)

    def write(self) -> None:
        if self._extended is not None:
            spec = self._read()  # again, for what has been edited since
            listed = [*spec["shardlist"], *self._entries]
            self._publisher.write(spec | self._notes | {"shardlist": listed})
            self._publisher.mention_upload(str(spec.get("base") or ""))
            return
        name = name_after(urls.join(self._publisher.folder, self._entries[0]["url"]))
        spec = ({"name": name} if name else {}) | self._notes
        self._publisher.write(spec | {"shardlist": self._entries})

    def remove_leftovers(self, next_number: int) -> None:
        """Delete the last shards of a longer run that this one replaced. Globs would match them."""
        self._publisher.remove_unused_indexes(self._replaced)
        earlier = {url for url, _ in self._replaced_shards()}
        while (url := self._pattern.url(next_number)) in earlier:
            self._shard_files.delete(url)
            next_number += 1
        if self._shard_files.exists(url):
            self.warn_unlisted(url)

    def warn_unlisted(self, url: str) -> None:
        warnings.warn(
            f"{urls.redact(url)} is not of this run, nor in {urls.file_name(self._publisher.label)}"
            ", but a glob would match it. Delete it and any like it, or list them all with "
            "`widsindex create`.",
            stacklevel=1,
        )

    def check_not_anothers(self, shard: str) -> None:
        """`overwrite` replaces an earlier run of this dataset, never a neighbour's shards."""
        files, quoted = self._shard_files, json.dumps(urls.file_name(shard)).encode()
        for name in files.names_in(self._pattern.folder) if files.exists(shard) else ():
            if name.endswith(".json") and quoted in files.read(self._pattern.beside(name)):
                raise FileExistsError(
                    f"{urls.redact(shard)} belongs to {urls.redact(name)}. Choose another "
                    'pattern, such as "val-%06d.tar", or delete that descriptor.'
                )

    def _read(self) -> dict[str, Any]:
        value = descriptor.parse_descriptor(self._files.read(self.url), self._publisher.label)
        return descriptor.as_mapping(value, self._publisher.label)

    def _replaced_shards(self) -> Iterator[tuple[str, int]]:
        base = self._publisher.base_of(self._replaced)
        for entry in listed_entries(self._replaced):
            url = urls.join(base, str(entry["url"]))
            if (number := self._pattern.number_of(url)) is not None:
                yield url, number
