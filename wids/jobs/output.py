"""The folder that jobs write their shards into, and its descriptor."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from wids import urls
from wids.cache.indexes import scanned_index
from wids.cache.store import Store
from wids.catalog.entries import ShardEntry
from wids.dataset import ShardListDataset
from wids.errors import SampleError, ShardError
from wids.fields import is_field
from wids.index.rules import Rules
from wids.jobs.origin import raw_samples
from wids.ref import ShardRef
from wids.remote.credentials import Credentials
from wids.rows.rows import Rows
from wids.tar.header import BLOCK
from wids.tar.writing import finished_size, header
from wids.writing import links
from wids.writing.output import Files, files_at
from wids.writing.publish import Publisher

Members = tuple[str, Mapping[str, bytes]]
"""A key, and the bytes of each field. Fields have their dots."""

_DRAFT = re.compile(r"\.[0-9a-f]{32}\.tmp")


class Output:
    """It pickles, so a job can write from any machine that reaches the folder."""

    def __init__(
        self, source: Rows, folder: str, descriptor: str, storage_options: Mapping[str, Any] | None
    ) -> None:
        whole = source.whole
        self.folder = urls.absolute(folder)
        self.descriptor = self.url_of(descriptor)
        if storage_options is None:  # else the output would go to another endpoint than the input's
            storage_options = whole.store.credentials.for_url(self.folder)
        self._storage_options = storage_options
        self._store = Store(whole.store.cache, Credentials(storage_options))
        self._store.credentials.trust([self.folder])
        # Keys that hold dots read back only under the rule that they were read with.
        has_dots = any(ref.rules(whole.rules).key_dot == "last" for ref in whole.catalog)
        self._grouping = {"key_dot": "last"} if has_dots else {}

    def files(self) -> Files:
        return files_at(self.folder, self._store)

    @contextmanager
    def writing(self, url: str) -> Iterator[Files]:
        """`files`, with errors that name the file."""
        try:
            with closing(self.files()) as files:
                yield files
        except OSError as error:
            reason = error.strerror or error
            raise ShardError(f"{urls.redact(url)} cannot be written: {reason}.") from error

    def url_of(self, name: str) -> str:
        return urls.join(self.folder, f"./{name}")

    def urls_present(self) -> set[str]:
        return set(map(self.url_of, self.files().names_in(self.folder)))

    def write_shard(self, url: str, samples: Iterable[Members]) -> ShardEntry:
        """Write a shard that appears whole or not at all, and its index."""
        keys: list[str] = []
        with self.writing(url) as files:
            with files.draft(url) as file:
                for key, fields in samples:
                    self._check_names(url, key, fields)
                    keys.append(key)
                    for field, data in fields.items():
                        name = (key + field).encode(errors="surrogateescape")
                        file.writelines([header(name, len(data)), data, bytes(-len(data) % BLOCK)])
                _check_distinct(url, keys)
                file.write(bytes(finished_size(file.tell()) - file.tell()))
            return self.entry_of(url, files.local_copy(url))

    def keys_in(self, url: str) -> list[str]:
        ref, rules = ShardRef(url, grouping=self._grouping), Rules()
        with (shard := self._store.open(ref)).file:
            index = scanned_index(self._store.cache, shard, ref, rules)
        return rules.codec.decode_all(index.keys, ref.label)

    def first_fields(self, url: str, samples: int, count: int) -> list[dict[str, bytes]]:
        """The fields of the first `count` samples of a shard that has this many `samples`."""
        rows = self._open([(url, samples)], **self._grouping).sample_rows
        return [
            {name: data for name, data in sample.items() if is_field(name)}
            for sample in raw_samples(rows, np.arange(count))
        ]

    def entry_of(self, url: str, readable: str) -> ShardEntry:
        """Publish the index of the shard at `url`, whose bytes are also at `readable`."""
        entry: ShardEntry = {"url": links.name_from(self.folder, url)}
        publisher = Publisher(self.descriptor, self._store)
        ref = ShardRef(readable, grouping=self._grouping)
        publisher.measure([entry], [ref], [""], md5=True, executor=None, columns=())
        publisher.upload()
        return entry

    def finish(self, entries: Sequence[ShardEntry]) -> ShardListDataset[Any]:
        """Write the descriptor, which says that all shards are there, and open it."""
        spec = {"name": urls.file_name(self.folder.rstrip("/")), **self._grouping}
        Publisher(self.descriptor, self._store).write(spec | {"shardlist": list(entries)})
        return self._open(self.descriptor)

    def _open(self, shards: Any, **options: Any) -> ShardListDataset[Any]:
        cache = self._store.cache
        return ShardListDataset(
            shards,
            cache_dir=cache.directory,
            cache_size=cache.space.limit,
            storage_options=self._storage_options,
            **options,
        )

    def delete_drafts(self) -> None:
        """Delete the unfinished files that killed runs have left."""
        files = self.files()
        for name in filter(_DRAFT.fullmatch, files.names_in(self.folder)):
            files.delete(self.url_of(name))

    def _check_names(self, url: str, key: str, fields: Iterable[str]) -> None:
        if not fields:
            reason = "it has no field, so it would leave nothing in the shard. Leave it out"
        elif self._grouping and any("." in field[1:] for field in fields):
            reason = f'under key_dot="last", a field has one dot. Rename those of {list(fields)}'
        else:
            return
        raise SampleError(f"{urls.redact(url)} cannot take the sample {key!r}: {reason}.")


def _check_distinct(url: str, keys: list[str]) -> None:
    if len(set(keys)) < len(keys):
        ((key, count),) = Counter(keys).most_common(1)
        raise ShardError(
            f"{urls.redact(url)} was not written: {count} of its samples have the key {key!r}, and "
            "would read back as one. Select each key once, or give them new keys with ShardWriter."
        )
