"""`ShardWriter`: samples to numbered shards, and a descriptor for them."""

import os
import warnings
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

from wids import urls
from wids.cache.directory import Cache
from wids.cache.store import Store
from wids.catalog.catalog import Name
from wids.errors import ShardError, WidsError
from wids.remote.credentials import Credentials
from wids.rows.shards import open_rows
from wids.tar.writing import finished_size
from wids.writing.description import Description
from wids.writing.output import files_at
from wids.writing.pattern import ShardPattern
from wids.writing.records import Recorder


class ShardWriter:
    """Writes sample dicts to numbered tar shards, and then a descriptor for them.

        with ShardWriter("out/train-%06d.tar") as writer:
            writer.write({"__key__": "0001", "jpg": image, "cls": 3})

    Each value is encoded according to its field's file extension. A shard appears only when it is
    complete, and `close` writes the descriptor. An exception that leaves the `with` block discards
    the unfinished shard and leaves no descriptor; with `append`, the dataset stays as it was. Use a
    writer from one thread.

    Args:
        pattern: A path or URL with a place for the shard's number, such as "%06d".
        maxcount, maxsize: The most samples, and the most bytes, in one shard.
        start_shard: The first shard's number.
        descriptor: The descriptor's name, relative to the shards' folder. None writes none.
        metadata: More top-level keys for the descriptor.
        overwrite: Replace the shards and the descriptor of an earlier run.
        append: Add shards to an existing dataset.
        storage_options: fsspec's options for a remote `pattern`.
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
        append: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not (maxcount >= 1 and maxsize >= 1 and start_shard >= 0):
            raise ValueError(
                "maxcount and maxsize must be at least 1, and start_shard at least 0. "
                f"Found {maxcount!r}, {maxsize!r} and {start_shard!r}."
            )
        if append and overwrite:
            raise ValueError(
                "append keeps the dataset and overwrite replaces it. Pass one of them."
            )
        store = Store(Cache(None, None), Credentials(storage_options))
        self._files = files_at(os.fspath(pattern), store, grouped=True)
        self._pattern = ShardPattern.parse(os.fspath(pattern))
        self._maxcount, self._maxsize, self._first_number = maxcount, maxsize, start_shard
        self._overwrite, self._append = overwrite, append
        self._recorder = Recorder()
        self._draft = ExitStack()
        self._count = self._size = 0
        self._closed = self._is_extending = False
        self._failure = ""

        self.shards: list[Any] = []
        """The finished shards: a `Path` each, or a URL."""
        self.total = 0
        """The number of samples written."""
        self.descriptor: Any = None
        self._description = None
        if descriptor is not None:
            url = urls.absolute(urls.join(self._pattern.folder, os.fspath(descriptor)))
            self._description = Description(url, self._pattern, store, metadata or {})
            self.descriptor = _as_given_out(url)
        if append:
            self._prepare_to_append(storage_options)
        else:
            self._check_start()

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
            self._files.flush()
        except BaseException as error:
            self._abandon(error)
            raise
        self._closed = True
        self._files.close()
        if self._description is not None and self.shards:
            if not (self._overwrite or self._is_extending):
                self._check_no_descriptor(self._description)  # another writer may have made it
            self._description.write()
            if self._overwrite:
                self._description.remove_leftovers(self._first_number + len(self.shards))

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
                f"{urls.redact(self._pattern.folder)}. Use it in a `with` block.",
                stacklevel=1,
            )

    def _next_url(self) -> str:
        return self._pattern.url(self._first_number + len(self.shards))

    def _check_start(self) -> None:
        description = self._description
        if description is not None and not description.exists():
            description.check_not_anothers(self._next_url())
            before = self._pattern.url(self._first_number - 1)
            if self._first_number and self._files.exists(before):
                description.warn_unlisted(before)
        if not self._overwrite:
            self._check_free(self._next_url())
            if description is not None:
                self._check_no_descriptor(description)

    def _prepare_to_append(self, storage_options: Mapping[str, Any] | None) -> None:
        """Number the new shards after all that exist, and learn the keys that are taken."""
        pattern, description = self._pattern, self._description
        present = map(pattern.beside, self._files.names_in(pattern.folder))
        numbers = {url: pattern.number_of(url) for url in present}
        listed = []
        if description is not None and description.exists():
            listed, self._is_extending = description.extend(), True
            for shard in open_rows(description.url, storage_options=storage_options).each_shard():
                self._recorder.reserve(shard.all_keys())
        names = set(map(urls.file_name, listed))
        unlisted = [
            url
            for url, number in numbers.items()
            if number is not None and urls.file_name(url) not in names
        ]
        if description is not None and unlisted:
            if not listed:
                raise FileExistsError(
                    f"{urls.redact(min(unlisted))} exists, but {urls.redact(description.url)} does "
                    "not. Name the dataset's own descriptor (descriptor=), or first make one with "
                    "`widsindex create`."
                )
            description.warn_unlisted(min(unlisted))
        # A listed shard may be missing here, or lie under the descriptor's base.
        taken = [*numbers.values(), *(pattern.number_of(pattern.beside(name)) for name in names)]
        following = (number + 1 for number in taken if number is not None)
        self._first_number = max([self._first_number, *following])

    def _check_free(self, url: str) -> None:
        if not self._files.exists(url):
            return
        if self._append:
            raise FileExistsError(f"Another writer has made {urls.redact(url)}. Append in turn.")
        raise _in_the_way(url, "choose another pattern")

    def _check_no_descriptor(self, description: Description) -> None:
        if description.exists():
            raise _in_the_way(description.url, "name another with --descriptor (descriptor=)")

    def _check_not_failed(self) -> None:
        """A loop that skips whatever fails must not take a full disk for one bad sample."""
        if self._failure:
            raise ShardError(
                f"{urls.redact(self._next_url())} was given up after {self._failure}, and "
                "its samples are lost. Write them again with a new ShardWriter."
            )

    def _start(self) -> BinaryIO:
        self._file = self._draft.enter_context(self._files.draft(self._next_url()))
        return self._file

    def _finish_shard(self) -> None:
        if self._file is None:
            return
        url, count = self._next_url(), self._count
        self._file.write(bytes(finished_size(self._size) - self._size))
        if not self._overwrite:
            self._check_free(url)
        elif self._description is not None and not self.shards:
            self._description.withdraw(self._first_number)
        self._draft.close()
        self._file, self._count, self._size = None, 0, 0
        self.shards.append(_as_given_out(url))
        if self._description is not None:
            self._description.add(url, self._files.local_copy(url), count)

    def _abandon(self, error: BaseException) -> None:
        self._file, self._closed, self._failure = None, True, repr(error)
        self._draft.__exit__(type(error), error, error.__traceback__)
        self._files.close()
        # The error that ended the run matters more. The next append points out what is left.
        with suppress(OSError, WidsError):
            while self._append and self.shards:
                self._files.delete(os.fspath(self.shards[-1]))
                self.shards.pop()
            self._files.flush()


def _in_the_way(url: str, alternative: str) -> FileExistsError:
    return FileExistsError(
        f"{urls.redact(url)} exists. Add to the dataset with ShardWriter(append=True), "
        f"{alternative}, or replace it with --force (overwrite=True)."
    )


def _as_given_out(url: str) -> Path | str:
    return Path(url) if urls.is_local(url) else url
