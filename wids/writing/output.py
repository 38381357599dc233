"""The files of a writer's output, on a local disk or wherever fsspec can write."""

import glob
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, BinaryIO, Protocol

from wids import limits, urls
from wids.cache.store import Store
from wids.files import atomic_write

if TYPE_CHECKING:
    from wids.remote.origin import Staged

_COMMIT_FILES = 100
"""The Hub advises 50 to 100 files a commit."""
_COMMIT_SECONDS = 600
"""A slow writer commits sooner, since a kill loses what it has not."""


class Files(Protocol):
    def exists(self, url: str) -> bool: ...

    def names_in(self, folder: str) -> list[str]:
        """The names in a folder, which may not exist yet."""

    def read(self, url: str) -> bytes: ...

    def delete(self, url: str) -> None:
        """Delete a file, if it is there."""

    def draft(self, url: str) -> AbstractContextManager[BinaryIO]:
        """A file that appears at `url` when the block ends well, and else not at all."""

    def local_copy(self, url: str) -> str:
        """A path to the bytes of the latest draft, under the same file name."""

    def flush(self) -> None:
        """Make the drafts appear that `files_at(grouped=True)` has held back."""

    def close(self) -> None: ...


def files_at(url: str, store: Store, *, grouped: bool = False) -> Files:
    """If `grouped`, drafts that would take a commit each share one: call `flush` at the end."""
    if urls.is_local(url):
        return _LocalFiles()
    if urls.scheme(url) in ("pipe", *urls.HTTP_SCHEMES) or urls.is_chained(url):
        raise ValueError(
            f"{urls.redact(url)} cannot be written. Name a local path, or a URL that fsspec can "
            "write, such as s3://bucket/train-%06d.tar."
        )
    store.credentials.trust([url])
    return _RemoteFiles(store, grouped)


class _LocalFiles:
    def exists(self, url: str) -> bool:
        return os.path.lexists(url)

    def names_in(self, folder: str) -> list[str]:
        return os.listdir(folder) if os.path.isdir(folder) else []

    def read(self, url: str) -> bytes:
        return Path(url).read_bytes() if os.path.isfile(url) else b""

    def delete(self, url: str) -> None:
        Path(url).unlink(missing_ok=True)

    def draft(self, url: str) -> AbstractContextManager[BinaryIO]:
        return atomic_write(Path(url))

    def local_copy(self, url: str) -> str:
        return url

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass


class _RemoteFiles:
    """Drafts are local temporary files, so that they can be indexed, and sent again."""

    def __init__(self, store: Store, grouped: bool) -> None:
        self._remote, self._grouped = store.remote, grouped
        self._staged: dict[str, Staged] = {}
        self._commit_at = monotonic() + _COMMIT_SECONDS
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def exists(self, url: str) -> bool:
        return urls.file_name(url) in self._matches(glob.escape(url))

    def names_in(self, folder: str) -> list[str]:
        return self._matches(f"{glob.escape(folder.rstrip('/'))}/*")

    def read(self, url: str) -> bytes:
        return self._remote.read(url, limits.MAX_DESCRIPTOR_BYTES)

    def delete(self, url: str) -> None:
        if self._staged.pop(url, None) is None:
            self._remote.ask(url, lambda origin: origin.delete())

    @contextmanager
    def draft(self, url: str) -> Iterator[BinaryIO]:
        self.close()
        self._scratch = tempfile.TemporaryDirectory(prefix="wids-")
        path = self.local_copy(url)
        with open(path, "xb") as file:
            yield file
        if not (self._grouped and self._remote.origin(url).writes_in_commits):
            self._remote.ask(url, lambda origin: origin.upload(path))
            return
        # Before this draft is added, so that a failed commit leaves it out.
        if len(self._staged) >= _COMMIT_FILES or monotonic() > self._commit_at:
            self.flush()
        self._staged[url] = self._remote.ask(url, lambda origin: origin.stage(path))

    def flush(self) -> None:
        if staged := self._staged:
            self._remote.ask(next(iter(staged)), lambda origin: origin.commit(staged))
        self._staged, self._commit_at = {}, monotonic() + _COMMIT_SECONDS

    def local_copy(self, url: str) -> str:
        return os.path.join(self._scratch.name, urls.file_name(url)) if self._scratch else url

    def close(self) -> None:
        if self._scratch is not None:
            self._scratch.cleanup()
            self._scratch = None

    def _matches(self, pattern: str) -> list[str]:
        # A listing says "none" at once, where a read of a missing file is tried again.
        return list(map(urls.file_name, self._remote.ask(pattern, lambda origin: origin.glob())))
