"""The files of a writer's output, on a local disk or wherever fsspec can write."""

import glob
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO, Protocol

from wids import limits, urls
from wids.cache.store import Store
from wids.files import atomic_write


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

    def close(self) -> None: ...


def files_at(url: str, store: Store) -> Files:
    if urls.is_local(url):
        return _LocalFiles()
    if urls.scheme(url) in ("pipe", *urls.HTTP_SCHEMES) or urls.is_chained(url):
        raise ValueError(
            f"{urls.redact(url)} cannot be written. Name a local path, or a URL that fsspec can "
            "write, such as s3://bucket/train-%06d.tar."
        )
    store.credentials.trust([url])
    return _RemoteFiles(store)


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

    def close(self) -> None:
        pass


class _RemoteFiles:
    """Drafts are local temporary files, so that they can be indexed, and sent again."""

    def __init__(self, store: Store) -> None:
        self._remote = store.remote
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def exists(self, url: str) -> bool:
        return urls.file_name(url) in self._matches(glob.escape(url))

    def names_in(self, folder: str) -> list[str]:
        return self._matches(f"{glob.escape(folder.rstrip('/'))}/*")

    def read(self, url: str) -> bytes:
        return self._remote.read(url, limits.MAX_DESCRIPTOR_BYTES)

    def delete(self, url: str) -> None:
        self._remote.ask(url, lambda origin: origin.delete())

    @contextmanager
    def draft(self, url: str) -> Iterator[BinaryIO]:
        self.close()
        self._scratch = tempfile.TemporaryDirectory(prefix="wids-")
        path = self.local_copy(url)
        with open(path, "xb") as file:
            yield file
        self._remote.ask(url, lambda origin: origin.upload(path))

    def local_copy(self, url: str) -> str:
        return os.path.join(self._scratch.name, urls.file_name(url)) if self._scratch else url

    def close(self) -> None:
        if self._scratch is not None:
            self._scratch.cleanup()
            self._scratch = None

    def _matches(self, pattern: str) -> list[str]:
        # A listing says "none" at once, where a read of a missing file is tried again.
        return list(map(urls.file_name, self._remote.ask(pattern, lambda origin: origin.glob())))
