"""`ShardWriter`: samples to numbered shards, and a descriptor for them."""

import json
import os
import re
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from wids import urls
from wids.cache.directory import Cache
from wids.cache.store import Store
from wids.catalog.catalog import Name
from wids.errors import ShardError
from wids.files import atomic_write
from wids.index.rules import Rules
from wids.ref import ShardRef
from wids.remote.credentials import Credentials
from wids.tar.writing import finished_size
from wids.writing.checksums import survey
from wids.writing.create import create_descriptor, read_earlier
from wids.writing.publish import Publisher, listed_entries
from wids.writing.records import Recorder

SHARD_NUMBER = re.compile(r"%0?\d*d")


class ShardWriter:
    """Writes sample dicts to shards named by a pattern such as "out/train-%06d.tar".

    A shard holds up to `maxcount` samples and `maxsize` bytes, and appears only when it is whole.
    `close` adds the descriptor, with any `metadata` as top-level keys. An exception that leaves
    the `with` block discards the unfinished shard, and leaves no descriptor. Use from one thread.
    """

    _file: BinaryIO | None = None

    def __init__(
        self,
        pattern: Name,
        *,
        maxcount: float = 100_000,
        maxsize: float = 3e9,
        start_shard: int = 0,
        descriptor: Name | None = "shardindex.json",
        metadata: Mapping[str, Any] | None = None,
        overwrite: bool = False,
    ) -> None:
        if not (maxcount >= 1 and maxsize >= 1 and start_shard >= 0):
            raise ValueError(
                "maxcount and maxsize must be at least 1, and start_shard at least 0. "
                f"Found {maxcount!r}, {maxsize!r} and {start_shard!r}."
            )
        self._folder, self._pattern = _split_pattern(os.fspath(pattern))
        self._maxcount, self._maxsize, self._start_shard = maxcount, maxsize, start_shard
        self._overwrite = overwrite
        # This fails now, not after the last shard, if JSON cannot hold it.
        self._metadata = json.loads(json.dumps(dict(metadata or {})))
        self._store = Store(Cache(None, None), Credentials(None))
        self._recorder = Recorder()
        self._draft = ExitStack()
        self._count = self._size = 0
        self._closed = False
        self._failure = ""
        self._replaced: dict[str, Any] = {}

        self.shards: list[Path] = []
        """The finished shards."""
        self.total = 0
        """The number of samples written."""
        self.descriptor = None if descriptor is None else self._folder / descriptor
        if self.descriptor is not None and not self.descriptor.exists():
            self._check_not_anothers(self._next_path())
        self._check_free(self._next_path(), "Choose another pattern")
        if self.descriptor is not None:
            self._check_free(self.descriptor, "Name another with --descriptor (descriptor=)")

    def write(self, sample: Mapping[str, Any]) -> None:
        """Add a sample. One that is refused with a `SampleError` leaves the writer as it was."""
        if self._closed:
            self._check_not_failed()
            raise ValueError("This ShardWriter is closed.")
        record = self._recorder.record(sample)
        try:
            if self._count >= self._maxcount or (
                finished_size(self._size + len(record)) > self._maxsize
            ):
                self._finish_shard()
            (self._file or self._start()).write(record)
        except BaseException as error:
            self._abandon(error)  # the shard may end in half a sample
            raise
        self._count += 1
        self._size += len(record)
        self.total += 1

    def close(self) -> None:
        """Finish the last shard, and write the descriptor. With no samples, nothing is written."""
        if self._closed:
            self._check_not_failed()
            return
        try:
            self._finish_shard()
        except BaseException as error:
            self._abandon(error)
            raise
        self._closed = True
        if self.descriptor is not None and self.shards:
            create_descriptor(self.shards, self.descriptor, metadata=self._metadata)
            self._remove_leftovers(self.descriptor)

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        elif not self._closed:
            self._abandon(error)

    def __del__(self) -> None:
        if self._file is not None:
            warnings.warn(
                f"A ShardWriter was never closed, so its last {self._count} samples are not in "
                f"{self._folder}. Use it in a `with` block.",
                stacklevel=1,
            )

    def _next_path(self) -> Path:
        return self._folder / (self._pattern % (self._start_shard + len(self.shards)))

    def _check_free(self, path: Path, remedy: str) -> None:
        if not self._overwrite and os.path.lexists(path):
            raise FileExistsError(
                f"{urls.redact(str(path))} exists. {remedy}, or replace it with --force "
                "(overwrite=True)."
            )

    def _check_not_anothers(self, path: Path) -> None:
        """`overwrite` replaces an earlier run of this dataset, never a neighbour's shards."""
        for other in self._folder.glob("*.json") if path.exists() else ():
            if other.is_file() and json.dumps(path.name).encode() in other.read_bytes():
                raise FileExistsError(
                    f"{urls.redact(str(path))} belongs to {urls.redact(other.name)}. Choose "
                    'another pattern, such as "val-%06d.tar", or delete that descriptor.'
                )

    def _check_not_failed(self) -> None:
        """A loop that skips whatever fails must not take a full disk for one bad sample."""
        if self._failure:
            raise ShardError(
                f"{urls.redact(str(self._next_path()))} was given up after {self._failure}, and "
                "its samples are lost. Write them again with a new ShardWriter."
            )

    def _start(self) -> BinaryIO:
        self._file = self._draft.enter_context(atomic_write(self._next_path()))
        return self._file

    def _finish_shard(self) -> None:
        if self._file is None:
            return
        path = self._next_path()
        self._file.write(bytes(finished_size(self._size) - self._size))
        self._check_free(path, "Choose another pattern")
        if self._overwrite and self.descriptor is not None and not self.shards:
            # From here on it would describe a mix of old and new shards.
            self._replaced = read_earlier(Publisher(str(self.descriptor), self._store), True)
            self.descriptor.unlink(missing_ok=True)
        self._draft.close()
        self._file, self._count, self._size = None, 0, 0
        self.shards.append(path)
        if self.descriptor is not None:
            # Now, while it is in memory. The cache keeps the result for `close`.
            survey(ShardRef(str(path)), store=self._store, rules=Rules(), md5=True)

    def _abandon(self, error: BaseException) -> None:
        self._file, self._closed, self._failure = None, True, repr(error)
        self._draft.__exit__(type(error), error, error.__traceback__)

    def _remove_leftovers(self, descriptor: Path) -> None:
        """Delete the last shards of a longer run that this one replaced. Globs would match them."""
        publisher = Publisher(str(descriptor), self._store)
        publisher.remove_unused_indexes(self._replaced)
        names = (str(entry["url"]) for entry in listed_entries(self._replaced))
        earlier = {urls.join(publisher.base_of(self._replaced), name) for name in names}
        number = self._start_shard + len(self.shards)
        while str(path := self._folder / (self._pattern % number)) in earlier:
            path.unlink(missing_ok=True)
            number += 1
        if self._overwrite and path.exists():
            warnings.warn(
                f"{urls.redact(str(path))} is not of this run, but a glob would match it. Delete "
                f"it and any after it, or read {urls.redact(descriptor.name)}.",
                stacklevel=1,
            )


def local_output(output: Name) -> str:
    if not urls.is_local(name := os.fspath(output)):
        raise ValueError(
            f"{urls.redact(name)} is not a local path. Write shards locally, and upload them."
        )
    return urls.local_path(name)


def _split_pattern(pattern: str) -> tuple[Path, str]:
    shown = urls.redact(pattern)
    folder, name = os.path.split(urls.absolute(local_output(pattern)))
    if len(SHARD_NUMBER.findall(name)) != 1 or name.replace("%%", "").count("%") != 1:
        raise ValueError(f'The file name in {shown} needs one number, as in "train-%06d.tar".')
    if urls.is_named_like_tar(name) and not name.lower().endswith(".tar"):
        raise ValueError(
            f'{shown} names compressed shards, which cannot be read at random. End it in ".tar", '
            'and compress single fields instead, as in "json.gz".'
        )
    return Path(folder), name
