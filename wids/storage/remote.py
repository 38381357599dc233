"""One process's dealings with origins: what it has checked, what it cannot reach, what it moved."""

import asyncio
import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from tenacity import AsyncRetrying, Retrying

from wids.errors import DownloadError
from wids.index import container
from wids.index.container import DamagedIndexError
from wids.storage import retry, urls
from wids.storage.cache import Cache
from wids.storage.credentials import Credentials
from wids.storage.origin import (
    MAX_CONNECTIONS,
    Origin,
    PassingError,
    UnreachableError,
    Version,
    run,
)

T = TypeVar("T")
logger = logging.getLogger("wids")

_OFFLINE_SECONDS = 60
_COPY_MAGIC, _COPY_NAME = b"WIDSCOPY", "v1.copy"


class RangeRequest(NamedTuple):
    origin: Origin
    start: int
    end: int
    accept: Callable[[bytes, int | None], None]
    """Takes the reply and the file's stated size, or raises `DamagedError` if they are wrong."""


class Remote:
    def __init__(self, cache: Cache, credentials: Credentials, counts: Counter[str]) -> None:
        self._cache = cache
        self._credentials = credentials
        self._counts = counts
        self._offline_until: dict[str, float] = {}

    def origin(self, url: str) -> Origin:
        kind: type[Origin]
        if url.startswith(urls.PIPE):
            from wids.storage.pipe import PipeOrigin as kind
        elif urls.scheme(url) in urls.HTTP_SCHEMES and not urls.is_chained(url):
            from wids.storage.http import HttpOrigin as kind
        else:
            from wids.storage.filesystems import FsspecOrigin as kind
        origin = kind(
            url, self._credentials.for_url(url), self._credentials.hint(url), self._counts
        )
        origin.connect()
        return origin

    def version(self, url: str) -> Version | None:
        """The file's present version, or None if its origin cannot be reached."""
        return self._if_reachable(url, lambda origin: origin.version())

    def peek(self, url: str, size: int) -> bytes:
        """The beginning of a file."""
        return self._remembered(url, "peek", lambda origin: _read(origin, size)[:size])

    def read_whole(self, url: str, most_bytes: int) -> bytes:
        """A small file, such as a descriptor. Stops soon after `most_bytes`."""
        return self._remembered(url, "whole", lambda origin: _read(origin, most_bytes))

    def read_unremembered(self, url: str, most_bytes: int) -> bytes:
        origin = self.origin(url)
        return Retrying(**retry.policy(origin))(_read, origin, most_bytes)

    def glob(self, pattern: str) -> list[str]:
        # Matches are stored without the pattern's beginning, which may hold a password.
        start = urls.root(pattern)

        def find(origin: Origin) -> bytes:
            return json.dumps([url[len(urls.root(url)) :] for url in origin.glob()]).encode()

        return [start + path for path in json.loads(self._remembered(pattern, "glob", find))]

    def read_ranges(self, requests: Sequence[RangeRequest]) -> list[DownloadError | None]:
        """Make all the requests together. Each gives None, or its last error."""

        async def attempt(request: RangeRequest, slots: asyncio.Semaphore) -> None:
            async with slots:
                data, size = await request.origin.read_range(request.start, request.end)
            request.accept(data, size)

        async def persist(request: RangeRequest, slots: asyncio.Semaphore) -> DownloadError | None:
            try:
                await AsyncRetrying(**retry.policy(request.origin))(attempt, request, slots)
            except DownloadError as error:
                return error
            return None

        async def gather() -> list[DownloadError | None]:
            slots = asyncio.Semaphore(MAX_CONNECTIONS)
            return await asyncio.gather(*(persist(request, slots) for request in requests))

        return run(gather())

    def _remembered(self, url: str, question: str, ask: Callable[[Origin], bytes]) -> bytes:
        """Ask the origin. If it cannot be reached, its last answer serves."""
        folder = self._cache.index_folder(f"{question} {url}")
        stored = folder.load(_COPY_NAME)
        try:
            last = stored[container.unpack(_COPY_MAGIC, stored, 1)[0]]
        except DamagedIndexError:
            last, origin = None, self.origin(url)
            answer: bytes | None = Retrying(**retry.policy(origin))(ask, origin)
        else:
            answer = self._if_reachable(url, ask)
        if answer is None:
            return last or b""
        if answer != last:
            folder.save(_COPY_NAME, container.pack(_COPY_MAGIC, [answer]))
        return answer

    def _if_reachable(self, url: str, ask: Callable[[Origin], T]) -> T | None:
        """Ask for what the cache can stand in for, so with less patience than usual."""
        host = urls.host(url)
        if time.monotonic() < self._offline_until.get(host, 0):
            return None
        origin = self.origin(url)
        for retries in (1, 4):
            try:
                return Retrying(**retry.policy(origin, retries=retries))(ask, origin)
            except UnreachableError as error:
                # Spare a thousand shards the same wait.
                self._offline_until[host] = time.monotonic() + _OFFLINE_SECONDS
                logger.warning("Using this host's cached files unchecked: %s", error)
                return None
            except PassingError as error:
                failure = error
        logger.warning("Using the cached copy unchecked: %s", failure)
        return None


def _read(origin: Origin, most_bytes: int) -> bytes:
    data = bytearray()
    with origin.open() as body:
        for chunk in body.chunks:
            data += chunk
            if len(data) > most_bytes:
                break
    return bytes(data)
