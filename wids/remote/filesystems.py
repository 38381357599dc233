"""Files on fsspec's back ends, and above all on object stores, whose calls are coroutines."""

import asyncio
import os
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import fsspec

from wids import urls
from wids.process import per_process
from wids.remote import libraries, loop
from wids.remote.host import Host, max_connections
from wids.remote.origin import Body, MissingError, Origin, PassingError, Version

_FIRST_CHUNK_BYTES, _LARGEST_CHUNK_BYTES = 1 << 20, 16 << 20
_LISTING_TIMEOUTS = 20
"""A listing is one call, however many pages it has."""
_TAG_KEYS = (
    *("ETag", "etag", "generation", "blob_id", "xet_hash"),
    *("LastModified", "last_modified", "mtime", "modify", "created"),
)

_stores = per_process(dict[str, asyncio.Future[Any]])


class FsspecOrigin(Origin):
    def __init__(self, url: str, options: dict[str, Any], advice: str, host: Host) -> None:
        super().__init__(url, options, advice, host)
        with libraries.faults(self), libraries.importing(self):
            self.back_end = fsspec.get_filesystem_class(urls.scheme(url))
            self.path, from_url = self.split_url()
        self.settings: dict[str, Any] = from_url | options | {"skip_instance_cache": True}

    def split_url(self) -> tuple[str, dict[str, Any]]:
        """The path on the file system, and the settings that the URL holds."""
        return self.back_end._strip_protocol(self.url), self.back_end._get_kwargs_from_urls(
            self.url
        )

    @abstractmethod
    async def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Call one of the file system's methods, trusting none of its earlier listings."""

    @abstractmethod
    async def fetch(self, start: int, end: int) -> bytes:
        """Those bytes, or as many as the file has."""

    @abstractmethod
    def chunks(self, offset: int, size: int | None) -> Iterator[bytes]: ...

    def version(self) -> Version:
        info = self.run(libraries.call(self, self.call("info", self.path)))
        if info["type"] == "directory":
            raise MissingError(f"{self.label} is a folder. Check the URL.")
        tag = next((str(info[key]) for key in _TAG_KEYS if info.get(key)), "")
        return Version(info["size"], tag)

    @contextmanager
    def open(self, offset: int = 0, known: Version | None = None) -> Iterator[Body]:
        version = self.version()
        offset = offset if version == known and version.tag else 0

        def checked_chunks() -> Iterator[bytes]:
            yield from self.chunks(offset, version.size)
            # The chunks are separate requests, so they could come from two versions.
            if not urls.is_immutable(self.url) and self.version() != version:
                raise PassingError(f"{self.label} changed during its download.")

        yield Body(version, offset, checked_chunks())

    def read(self, most_bytes: int) -> bytes:
        # What cannot change needs no look at its version, so a small file takes one request.
        if urls.is_immutable(self.url):
            data = self.run(self.read_range(0, _FIRST_CHUNK_BYTES))[0]
            if len(data) < _FIRST_CHUNK_BYTES:
                return data
        return super().read(most_bytes)

    async def read_range(self, start: int, end: int) -> tuple[bytes, Version]:
        data = await libraries.call(self, self.fetch(start, end), end - start)
        self.counts["bytes"] += len(data)
        return data, Version(None, "")

    def glob(self) -> list[str]:
        timeouts = _LISTING_TIMEOUTS if self.host.has_answered() else 1
        listing = self.call("glob", self.path, detail=True)
        files = self.run(libraries.call(self, listing, 0, timeouts))
        # Keep the URL's own beginning: a back end's paths may start with a bucket, with Azure's
        # container, or after the host.
        start = urls.root(self.url)
        before = len(self.path.strip("/")) - len(self.url[len(start) :].strip("/"))
        found = (path.lstrip("/") for path, info in files.items() if info["type"] == "file")
        return [f"{start}/{path[before:]}" for path in found]

    def delete(self) -> None:
        with suppress(MissingError):
            self.run(libraries.call(self, self.call("rm_file", self.path)))


class StoreOrigin(FsspecOrigin):
    """S3, GCS, Azure, and other back ends with coroutines."""

    def __init__(self, url: str, options: dict[str, Any], advice: str, host: Host) -> None:
        super().__init__(url, options, advice, host)
        if urls.scheme(url) in ("s3", "s3a"):
            pool = {"max_pool_connections": max_connections()}
            self.settings["config_kwargs"] = pool | self.settings.get("config_kwargs", {})
        else:
            self.most_requests = 100  # the size of aiohttp's pool
        # gcsfs defaults to a subclass that opens a gRPC channel, which does not survive a fork.
        # Only zonal buckets need it, and gcsfs' own variable asks for it.
        is_asked_for = os.environ.get("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT")
        if self.back_end.__name__ == "ExtendedGcsFileSystem" and not is_asked_for:
            from gcsfs.core import GCSFileSystem

            self.back_end = GCSFileSystem
        self._key = repr((self.back_end, self.settings))

    async def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        async with self._file_system() as file_system:
            file_system.invalidate_cache()
            return await getattr(file_system, f"_{method}")(*arguments, **options)

    async def fetch(self, start: int, end: int) -> bytes:
        async with self._file_system() as file_system:
            data: bytes = await file_system._cat_file(self.path, start=start, end=end)
        return data

    def write(self, data: bytes) -> None:
        self.run(libraries.call(self, self.call("pipe_file", self.path, data), len(data)))

    def upload(self, path: str) -> None:
        # A store shows an object only once it is complete.
        self.run(
            libraries.call(self, self.call("put_file", path, self.path), os.path.getsize(path))
        )

    def chunks(self, offset: int, size: int | None) -> Iterator[bytes]:
        if size is None:
            whole = self.call("cat_file", self.path, start=offset or None)
            yield self.run(libraries.call(self, whole, 0, _LISTING_TIMEOUTS))
            return
        # Each must come within its time limit, so a slow link needs small ones.
        step = _FIRST_CHUNK_BYTES
        while offset < size:
            yield self.run(self.read_range(offset, min(offset + step, size)))[0]
            offset, step = offset + step, min(4 * step, _LARGEST_CHUNK_BYTES)

    @asynccontextmanager
    async def _file_system(self) -> AsyncIterator[Any]:
        """This process's file system for these settings."""
        if self._key not in _stores():
            # Looking for credentials blocks, and some back ends wait for the loop meanwhile.
            settings = self.settings | {"loop": asyncio.get_running_loop()}
            making = loop.in_thread(lambda: self.back_end(**settings))
            _stores()[self._key] = asyncio.ensure_future(making)
        made = _stores()[self._key]
        try:
            yield made.result() if made.done() else await asyncio.shield(made)
        except Exception as error:
            # A file system that found no credentials never looks again, so make another.
            is_useless = made.exception() or libraries.lacks_credentials(error)
            if is_useless and _stores().get(self._key) is made:
                del _stores()[self._key]
            raise
