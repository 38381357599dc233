"""Files over HTTP(S).

Requests go straight to the aiohttp session of fsspec's file system, because fsspec's own calls
hide the status: they pass off a whole file as a range, and a 500 as a missing file.
"""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import aiohttp
from fsspec.asyn import get_loop
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from wids import limits, urls
from wids.errors import DownloadError
from wids.process import per_process
from wids.remote.origin import (
    Body,
    DamagedError,
    NoRangesError,
    Origin,
    PassingError,
    UnreachableError,
    Version,
    run,
    stall_seconds,
)

_MAX_RETRY_AFTER_SECONDS = 120
_ROUTE_OPTIONS = ("proxy", "proxy_auth", "proxy_headers", "ssl")
"""These say how to reach any host. All other options may be credentials for one."""

_file_systems = per_process(dict[str, HTTPFileSystem])


class _ListingError(Exception):
    """Carries a fault past fsspec's walk, which takes any OSError for an empty folder."""


class _FileSystem(HTTPFileSystem):  # type: ignore[misc]
    async def _ls(self, *arguments: Any, **options: Any) -> Any:
        try:
            return await super()._ls(*arguments, **options)
        except FileNotFoundError:
            raise
        except OSError as error:
            raise _ListingError from error


class HttpOrigin(Origin):
    def version(self) -> Version:
        # Presigned URLs refuse HEAD.
        with self._response({"Range": "bytes=0-0"}) as response:
            if response.status == 206:
                run(response.content.read(1))  # so that the connection can serve again
            return _version_of(response)

    @contextmanager
    def open(self, offset: int = 0, known: Version | None = None) -> Iterator[Body]:
        if offset and known and known.tag:
            with self._response({"Range": f"bytes={offset}-"}) as response:
                version, start = _version_of(response), _start_of(response)
                if response.status == 200 or (version, start) == (known, offset):
                    yield Body(version, start, self._chunks(response))
                    return
        with self._response({}) as response:
            if response.status != 200:
                raise self.status_error(response.status, response.reason or "")
            yield Body(_version_of(response), 0, self._chunks(response))

    async def read_range(self, start: int, end: int) -> tuple[bytes, int | None]:
        with self._faults():
            async with await self._get({"Range": f"bytes={start}-{end - 1}"}) as response:
                if response.status == 200:
                    raise NoRangesError(f"{self.label}: the server ignores range requests.")
                if response.status == 416 or _start_of(response) != start:
                    raise DamagedError(f"{self.label}: the server has no bytes {start} to {end}.")
                size = _version_of(response).size
                if size is not None and size < end:
                    return b"", size
                data = await response.content.readexactly(end - start)
                self.counts["bytes"] += len(data)
                return data, size

    def glob(self) -> list[str]:
        with self._faults():
            # fsspec would carry our headers along a redirect to another host.
            options = {**self.options, "allow_redirects": not self.options}
            options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
            try:
                files = _file_system(options).glob(self.url, detail=True)
            except _ListingError as error:
                raise UnreachableError(self.describe(error.__cause__ or error)) from None
            except aiohttp.ClientResponseError as error:
                raise self.status_error(error.status, error.message) from None
        return [url for url, info in files.items() if info["type"] == "file"]

    @contextmanager
    def _response(self, headers: dict[str, str]) -> Iterator[aiohttp.ClientResponse]:
        with self._faults():
            response = run(self._get(headers))
            try:
                yield response
            finally:
                get_loop().call_soon_threadsafe(response.release)

    def _chunks(self, response: aiohttp.ClientResponse) -> Iterator[bytes]:
        while chunk := run(_read_some(response)):
            self.counts["bytes"] += len(chunk)
            yield chunk

    async def _get(self, headers: dict[str, str]) -> aiohttp.ClientResponse:
        """Follow redirects ourselves, since aiohttp carries custom headers to any host."""
        url = first = _verbatim(self.url)
        for _ in range(limits.MAX_REDIRECTS + 1):
            options = self.options
            if not _same_party(first, url):
                options = {key: options[key] for key in _ROUTE_OPTIONS if key in options}
            file_system = _file_system(options)
            arguments = {**file_system.kwargs, "allow_redirects": False}
            arguments["headers"] = {
                **(arguments.get("headers") or {}),
                "Accept-Encoding": "identity",
                **headers,
            }
            self.counts["requests"] += 1
            session: aiohttp.ClientSession = await file_system.set_session()
            response = await session.get(url, **arguments)
            if response.status in (200, 206, 416):
                return response
            response.release()
            if (
                response.status not in (301, 302, 303, 307, 308)
                or "Location" not in response.headers
            ):
                raise self._refusal(response)
            url = url.join(_verbatim(response.headers["Location"]))
        raise DownloadError(
            f"{self.label}: more than {limits.MAX_REDIRECTS} redirects. Check the URL."
        )

    def _refusal(self, response: aiohttp.ClientResponse) -> DownloadError:
        error = self.status_error(response.status, response.reason or "")
        wait = response.headers.get("Retry-After", "")
        if isinstance(error, PassingError) and wait.isdecimal():
            error.wait_seconds = min(float(wait), _MAX_RETRY_AFTER_SECONDS)
        return error

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientSSLError, aiohttp.NonHttpUrlClientError, ValueError) as error:
            raise DownloadError(f"{self.describe(error)} Check the URL.") from None
        except TypeError as error:
            raise DownloadError(f"{self.describe(error)} Check storage_options.") from None
        except (aiohttp.ClientConnectorError, asyncio.TimeoutError) as error:
            raise UnreachableError(self.describe(error)) from None
        except (aiohttp.ClientError, EOFError) as error:
            raise PassingError(self.describe(error)) from None


async def _read_some(response: aiohttp.ClientResponse) -> bytes:
    """Gather a megabyte or a moment's worth, since each trip to the loop has a cost."""
    parts: list[bytes] = []
    size, deadline = 0, time.monotonic() + 0.1
    while not parts or (size < 1 << 20 and time.monotonic() < deadline):
        try:
            parts.append(await response.content.readany())
        except (aiohttp.ClientError, asyncio.TimeoutError):
            if not parts:
                raise
            break  # keep what came: the stream raises again at the next read
        if not parts[-1]:
            break
        size += len(parts[-1])
    return b"".join(parts)


def _verbatim(url: str) -> URL:
    """Quote only what cannot be sent, since requoting breaks signatures."""
    start = urls.root(url) if "://" in url.partition("?")[0] else ""
    rest = re.sub(r"%(?![0-9a-fA-F]{2})", "%25", url[len(start) :])
    rest = quote(rest, safe="%/?#[]@!$&'()*+,;=:~", errors="surrogateescape")
    return URL(str(URL(start)) + rest, encoded=True)


def _same_party(first: URL, other: URL) -> bool:
    return (first.scheme, first.host, first.port) == (other.scheme, other.host, other.port) or (
        first.host == other.host and (first.port, other.port, other.scheme) == (80, 443, "https")
    )


def _content_range(response: aiohttp.ClientResponse) -> tuple[str, str]:
    stated = response.headers.get("Content-Range", "")
    match = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)", stated)
    return (match[1] or "", match[2]) if match else ("", "")


def _start_of(response: aiohttp.ClientResponse) -> int:
    return 0 if response.status == 200 else int(_content_range(response)[0] or -1)


def _version_of(response: aiohttp.ClientResponse) -> Version:
    total = _content_range(response)[1]
    size = response.content_length if response.status == 200 else None
    tag = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
    return Version(int(total) if total.isdigit() else size, tag)


def _file_system(options: dict[str, Any]) -> HTTPFileSystem:
    key = repr((options, stall_seconds()))
    if key not in _file_systems():
        client = {
            "timeout": aiohttp.ClientTimeout(
                sock_connect=stall_seconds(), sock_read=stall_seconds()
            ),
            "trust_env": True,
            **options.get("client_kwargs", {}),
            "auto_decompress": False,
            "raise_for_status": False,
        }
        settings = {**options, "client_kwargs": client, "skip_instance_cache": True}
        _file_systems().setdefault(key, _FileSystem(**settings))
    return _file_systems()[key]
