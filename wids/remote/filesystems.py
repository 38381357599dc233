"""Files on S3, GCS, the Hugging Face Hub, or any other fsspec back end."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import fsspec

from wids import urls
from wids.errors import DownloadError
from wids.process import per_process
from wids.remote.origin import (
    MAX_CONNECTIONS,
    Body,
    Origin,
    PassingError,
    UnreachableError,
    Version,
    run,
)

_CHUNK_BYTES = 16 << 20
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"}
_TAG_KEYS = (
    *("ETag", "etag", "generation", "blob_id", "xet_hash"),
    *("LastModified", "last_modified", "mtime", "modify", "created"),
)

_file_systems = per_process(dict[str, Any])


class FsspecOrigin(Origin):
    def connect(self) -> None:
        """Import the back end and set it up. Some do network I/O on the loop for that."""
        scheme = urls.scheme(self.url)
        key = repr((self.url if urls.is_chained(self.url) else urls.root(self.url), self.options))
        options = {**self.options, "skip_instance_cache": True}
        if _EXTRAS.get(scheme) == "s3":
            pool = {"max_pool_connections": MAX_CONNECTIONS}
            options["config_kwargs"] = pool | options.get("config_kwargs", {})
        with self._faults():
            try:
                if key not in _file_systems():
                    _file_systems()[key] = fsspec.core.url_to_fs(self.url, **options)[0]
            except ImportError as error:
                remedy = f"Install the extra: wids[{_EXTRAS[scheme]}]." if scheme in _EXTRAS else ""
                raise DownloadError(f"{self.describe(error)} {remedy}".strip()) from None
            self._fs = _file_systems()[key]
            self._path = (
                fsspec.core.url_to_fs(self.url, **options)[1]
                if urls.is_chained(self.url)
                else self._fs._strip_protocol(self.url)
            )

    def version(self) -> Version:
        self.counts["requests"] += 1
        with self._faults():
            if urls.scheme(self.url) == "hf":
                # Any other fresh look lists the whole folder, or leaves out the hashes.
                info = self._fs.info(self._path, refresh=True, expand_info=True)
            else:
                self._fs.invalidate_cache(self._path)
                info = self._fs.info(self._path)
            if info["type"] == "directory":
                raise FileNotFoundError(self._path)
        return Version(
            info["size"], next((str(info[key]) for key in _TAG_KEYS if info.get(key)), "")
        )

    @contextmanager
    def open(self, offset: int = 0, known: Version | None = None) -> Iterator[Body]:
        version = self.version()
        offset = offset if version == known and version.tag else 0
        yield Body(version, offset, self._chunks(offset, version))

    async def read_range(self, start: int, end: int) -> tuple[bytes, int | None]:
        self.counts["requests"] += 1
        with self._faults():
            if self._fs.async_impl:
                data = await self._fs._cat_file(self._path, start=start, end=end)
            else:
                options = {"cache_type": "none"} if urls.scheme(self.url) == "hf" else {}
                data = await asyncio.to_thread(self._fs.cat_file, self._path, start, end, **options)
        self.counts["bytes"] += len(data)
        return data, None

    def glob(self) -> list[str]:
        with self._faults():
            self._fs.invalidate_cache()
            files = self._fs.glob(self._path, detail=True)
        # Keep the URL's own beginning: some back ends leave the host out of their paths.
        start = self.url.removesuffix(self._path.lstrip("/"))
        return [start + path.lstrip("/") for path, info in files.items() if info["type"] == "file"]

    def write(self, data: bytes) -> None:
        with self._faults():
            if not self._fs.async_impl:  # on an object store, this would make a bucket
                self._fs.makedirs(self._fs._parent(self._path), exist_ok=True)
            self._fs.pipe_file(self._path, data)

    def _chunks(self, offset: int, version: Version) -> Iterator[bytes]:
        if self._fs.async_impl and version.size is not None:
            for start in range(offset, version.size, _CHUNK_BYTES):
                yield run(self.read_range(start, min(start + _CHUNK_BYTES, version.size)))[0]
        else:
            # Read on this thread: a pool's threads would hold up the program's exit.
            with self._faults(), self._fs.open(self._path, "rb") as file:
                self.counts["requests"] += 1
                file.seek(offset)
                while chunk := file.read(_CHUNK_BYTES):
                    self.counts["bytes"] += len(chunk)
                    yield chunk
        # Each chunk is a request of its own, so they could come from two versions.
        if self.version() != version:
            raise PassingError(f"{self.label} changed during its download.")

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except DownloadError:
            raise
        except Exception as error:
            if status := _status_of(error):
                raise self.status_error(status, str(error)) from None
            credentials = "Credential" in type(error).__name__
            if credentials or isinstance(error, ValueError | TypeError | NotImplementedError):
                raise DownloadError(f"{self.describe(error)} Check storage_options.") from None
            raise UnreachableError(self.describe(error)) from None


def _status_of(error: Exception) -> int | None:
    """The HTTP status behind a back end's error. Each back end keeps it somewhere else."""
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    if isinstance(response, dict):  # botocore
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:  # huggingface_hub, gcsfs
        status = getattr(response, "status_code", None) or getattr(error, "code", None)
    if isinstance(status, int) and status >= 400:
        return status
    if isinstance(error, PermissionError) or str(error).startswith("Forbidden"):
        return 403
    return 404 if isinstance(error, FileNotFoundError) else None
