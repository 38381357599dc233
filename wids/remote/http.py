"""Files over HTTP(S).

Requests go straight to aiohttp, because fsspec's own calls hide the status: they pass off a whole
file as a range, and a 500 as a missing file.
"""

import asyncio
import re
import zlib
from collections.abc import Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from wids import limits, urls
from wids.errors import DownloadError, counted
from wids.forking import lazy_property
from wids.remote import http_headers, http_routes, loop
from wids.remote.host import Host
from wids.remote.http_routes import Route
from wids.remote.loop import Watchdog
from wids.remote.origin import (
    Body,
    DamagedError,
    NoRangesError,
    Origin,
    PassingError,
    RefusedError,
    UnreachableError,
    Version,
    first_bytes,
)
from wids.waiting import stall_seconds

Response = aiohttp.ClientResponse

_REDIRECTS = (301, 302, 303, 307, 308)
_FAULTS = (aiohttp.ClientError, asyncio.TimeoutError, OSError, EOFError, ValueError, TypeError)
_PROXY_ADVICE = "Check the proxy and its password: HTTPS_PROXY, HTTP_PROXY and NO_PROXY."


class HttpOrigin(Origin):
    tags_ranges = True

    def __init__(self, url: str, options: dict[str, Any], advice: str, host: Host) -> None:
        super().__init__(url, options, advice, host)
        self.link = url
        """The http(s) URL of the file."""
        self.request_options = options
        self.stall_seconds = stall_seconds()
        self._routes: dict[URL, tuple[URL, Route]] = {}
        self._resumable: Version | None = None

    @lazy_property
    def address(self) -> URL:
        return verbatim(self.link)

    def version(self) -> Version:
        return self.run(self.fetch_version())

    async def fetch_version(self) -> Version:
        # Presigned URLs refuse HEAD.
        response = await self._in_time(self.get({"Range": "bytes=0-0"}))
        try:
            if response.status == 206 and response.content_length == 1:
                await self._read_some(response)  # so that the connection can serve again
            return _version_of(response)
        finally:
            response.release()

    @contextmanager
    def open(self, offset: int = 0, known: Version | None = None) -> Iterator[Body]:
        if offset and known and known == self._resumable:
            with self._response({"Range": f"bytes={offset}-", "If-Range": known.tag}) as response:
                stated = http_headers.content_range(response.headers)
                if response.status == 200:
                    yield self._body(response, 0)
                    return
                if (_version_of(response), stated.start) == (known, offset):
                    yield self._body(response, offset)
                    return
        with self.reply_to(self._whole_file(self.get({}))) as response:
            yield self._body(response, 0)

    def read(self, most_bytes: int) -> bytes:
        return self.run(self.fetch_whole(most_bytes))

    async def fetch_whole(self, most_bytes: int) -> bytes:
        # One request serves, so `get` would gain nothing by remembering a redirect.
        response = await self._in_time(self._whole_file(self.follow("GET", self.address, {})))
        chunks, size = [], 0
        try:
            while size <= most_bytes and (chunk := await self._read_some(response)):
                chunks.append(chunk)
                size += len(chunk)
        finally:
            response.release()
        # A shard is stored as it comes and unpacked later, but these files are used at once.
        if not (coding := http_headers.content_coding(response.headers)):
            return b"".join(chunks)
        try:
            decoded = http_headers.decoded(iter(chunks), coding)
            return await loop.in_thread(first_bytes, decoded, most_bytes)
        except zlib.error as error:
            raise DamagedError(f"{self.label} is not valid {coding}: {error}.") from None
        except LookupError:
            raise DownloadError(
                f"{self.label} came with Content-Encoding {urls.scrub(coding)}. "
                "Serve it plain, or with gzip."
            ) from None

    async def read_range(self, start: int, end: int) -> tuple[bytes, Version]:
        parts: list[bytes] = []
        size = None
        validators = set()
        try:
            with Watchdog(self.stall_seconds) as watchdog:
                # A server may answer with only the first part of a range, or with more around it.
                while start < end:
                    response = await self.get({"Range": f"bytes={start}-{end - 1}"})
                    try:
                        at, last, size = self._stated_range(response, start, end)
                        if size is not None and size < end:
                            return b"", Version(size, "")
                        validators.add(http_headers.validator(response.headers))
                        last = min(last, end)
                        while at < last:
                            if not (chunk := await response.content.readany()):
                                raise EOFError(f"the reply lacks {counted(last - at, 'byte')}")
                            parts.append(chunk[max(0, start - at) : last - at])
                            self.counts["bytes"] += len(parts[-1])
                            at += len(chunk)
                            watchdog.moved(len(chunk))
                        start = last
                    finally:
                        response.release()
        except _FAULTS as error:
            raise self._translate(error) from None
        if len(validators) > 1:
            raise DamagedError(f"{self.label} changed between two parts of a range.")
        return b"".join(parts), Version(size, min(validators, default=""))

    def glob(self) -> list[str]:
        pattern = urls.without_password(self.link)
        with self._faults():
            try:
                found = self.run(
                    http_routes.list_matches(pattern, self.address, self.request_options)
                )
            except http_routes.ListingError as error:
                raise self._translate(error.__cause__ or error) from None
        self.host.note_answer()
        return found

    async def get(self, headers: dict[str, str]) -> Response:
        """The file's 200, 206 or 416."""
        return await self.follow("GET", self.address, headers)

    async def follow(self, method: str, url: URL, headers: dict[str, str]) -> Response:
        """Follow redirects ourselves, since aiohttp carries custom headers to any host."""
        for _ in range(limits.MAX_REDIRECTS + 1):
            response, target = await self.request(method, url, headers)
            if target is None:
                return response
            url = target
        raise self.too_many_redirects()

    async def request(
        self, method: str, url: URL, headers: dict[str, str]
    ) -> tuple[Response, URL | None]:
        """Make one request. Return its reply, and its target if it is a redirect."""
        sent, route = self._routes.get(url) or await self._route_to(url)
        self.counts["requests"] += 1
        response = await route.session.request(
            method, sent, headers=route.headers | headers, **route.arguments
        )
        if response.status in (206, 200, 416):
            self.host.note_answer()
            return response, None
        response.release()
        if response.status not in _REDIRECTS or "Location" not in response.headers:
            raise self.refusal(response)
        return response, url.join(verbatim(response.headers["Location"]))

    def refusal(self, response: Response) -> DownloadError:
        if response.status == 407:
            return RefusedError(f"{self.label}: the proxy answered 407. {_PROXY_ADVICE}")
        error = self.status_error(response.status, response.reason or "")
        if isinstance(error, PassingError):
            error.wait_seconds = http_headers.seconds_to_wait(response.status, response.headers)
        return error

    def too_many_redirects(self) -> DownloadError:
        return DownloadError(
            f"{self.label}: more than {limits.MAX_REDIRECTS} redirects. Check the URL."
        )

    def chunks(self, response: Response) -> Iterator[bytes]:
        return iter(lambda: self.run(self._read_some(response)), b"")

    @contextmanager
    def reply_to(self, request: Coroutine[Any, Any, Response]) -> Iterator[Response]:
        """Wait for a reply's headers, and give its connection back afterwards."""
        response = self.run(self._in_time(request))
        try:
            yield response
        finally:
            loop.event_loop().call_soon_threadsafe(response.release)

    async def _in_time(self, request: Coroutine[Any, Any, Response]) -> Response:
        with self._faults(), Watchdog(self.stall_seconds):
            return await request

    def _response(self, headers: dict[str, str]) -> AbstractContextManager[Response]:
        return self.reply_to(self.get(headers))

    async def _whole_file(self, request: Coroutine[Any, Any, Response]) -> Response:
        if (response := await request).status != 200:
            response.release()
            raise self.status_error(response.status, response.reason or "")
        return response

    def _body(self, response: Response, offset: int) -> Body:
        version = _version_of(response)
        if not offset:
            is_strong = http_headers.has_strong_validator(response.headers)
            self._resumable = version if is_strong else None
        return Body(version, offset, self.chunks(response))

    async def _read_some(self, response: Response) -> bytes:
        """The next bytes, once enough have arrived to show that the minimum rate is kept."""
        parts = []
        lacking = self.stall_seconds * loop.MIN_BYTES_PER_SECOND
        with self._faults(), Watchdog(self.stall_seconds) as watchdog:
            while lacking > 0 and (chunk := await response.content.readany()):
                parts.append(chunk)
                lacking -= len(chunk)
                watchdog.moved(len(chunk))
                self.counts["bytes"] += len(chunk)
        return b"".join(parts)

    def _stated_range(self, response: Response, start: int, end: int) -> http_headers.ContentRange:
        if response.status == 200:
            raise NoRangesError(f"{self.label}: the server ignores range requests.")
        if coding := http_headers.content_coding(response.headers):
            raise NoRangesError(
                f"{self.label}: the server's ranges are of a {urls.scrub(coding)} encoding."
            )
        stated = http_headers.content_range(response.headers)
        if response.status == 416 or not stated.start <= start < stated.end:
            raise DamagedError(f"{self.label}: the server has no bytes {start} to {end}.")
        return stated

    async def _route_to(self, url: URL) -> tuple[URL, Route]:
        """The URL as it is sent, and how. Credentials go to the first URL's own party only."""
        if url.scheme not in urls.HTTP_SCHEMES:
            raise ValueError(f"it redirects to {url}")
        is_ours = same_party(self.address, url)
        options = (
            self.request_options
            if is_ours
            else http_routes.without_credentials(self.request_options)
        )
        login = self.address if is_ours and not url.raw_user else url
        named = url.origin().with_user(login.user).with_password(login.password)
        if (key := (named, repr(options))) not in self.host.routes:
            self.host.routes[key] = await http_routes.route_to(named, options)
        if len(self._routes) > limits.MAX_REDIRECTS:
            self._routes.clear()  # signed targets differ each time
        self._routes[url] = url.with_user(None), self.host.routes[key]
        return self._routes[url]

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except _FAULTS as error:
            raise self._translate(error) from None

    def _translate(self, error: BaseException) -> DownloadError:
        if isinstance(error, aiohttp.ClientHttpProxyError):
            kind = UnreachableError if error.status >= 500 else RefusedError
            return kind(f"{self.label}: the proxy answered {error.status}. {_PROXY_ADVICE}")
        if isinstance(error, aiohttp.ClientResponseError) and not error.__cause__:
            return self.status_error(error.status, error.message)
        found = self.describe(error)
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return RefusedError(
                f"{found} If a private authority signed the server's certificate, set "
                'SSL_CERT_FILE or storage_options={"ssl": ...} to the path of its PEM file.'
            )
        if isinstance(error, aiohttp.ClientProxyConnectionError):
            return UnreachableError(f"{found} {_PROXY_ADVICE}")
        if isinstance(error, aiohttp.ClientConnectorError | asyncio.TimeoutError):
            return UnreachableError(found)
        if isinstance(error, ValueError):
            return DownloadError(f"{found} Check the URL.")
        if isinstance(error, TypeError):
            return DownloadError(f"{found} Check storage_options.")
        return PassingError(found)


def verbatim(url: str) -> URL:
    """Quote only what cannot be sent, since requoting breaks signatures."""
    start = urls.root(url) if "://" in url.partition("?")[0] else ""
    rest = re.sub(r"%(?![0-9a-fA-F]{2})", "%25", url[len(start) :])
    rest = quote(rest, safe="%/?#[]@!$&'()*+,;=:~", errors="surrogateescape")
    return URL(str(URL(start)) + rest, encoded=True)


def same_party(first: URL, other: URL) -> bool:
    return (first.scheme, first.host, first.port) == (other.scheme, other.host, other.port) or (
        first.host == other.host and (first.port, other.port, other.scheme) == (80, 443, "https")
    )


def _version_of(response: Response) -> Version:
    is_whole = response.status == 200
    size = (
        response.content_length if is_whole else http_headers.content_range(response.headers).size
    )
    return Version(size, http_headers.validator(response.headers))
