"""One process's dealings with origins: what it has checked, what it cannot reach, what it moved."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from tenacity import AsyncRetrying, Retrying

from wids import urls
from wids.errors import DownloadError
from wids.remote import retry
from wids.remote.credentials import Credentials
from wids.remote.origin import (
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


class RangeRequest(NamedTuple):
    origin: Origin
    start: int
    end: int
    accept: Callable[[bytes, int | None], None]
    """Takes the reply and the file's stated size, or raises `DamagedError` if they are wrong."""


class Remote:
    def __init__(self, credentials: Credentials, counts: Counter[str]) -> None:
        self._credentials = credentials
        self._counts = counts
        self._offline_until: dict[str, float] = {}

    def origin(self, url: str) -> Origin:
        kind: type[Origin]
        if url.startswith(urls.PIPE):
            from wids.remote.pipe import PipeOrigin as kind
        elif urls.scheme(url) in urls.HTTP_SCHEMES and not urls.is_chained(url):
            from wids.remote.http import HttpOrigin as kind
        else:
            from wids.remote.filesystems import FsspecOrigin as kind
        origin = kind(
            url, self._credentials.for_url(url), self._credentials.hint(url), self._counts
        )
        origin.connect()
        return origin

    def version(self, url: str) -> Version | None:
        """The file's present version, or None if its origin cannot be reached."""
        return self.ask_if_reachable(url, lambda origin: origin.version())

    def ask(self, url: str, question: Callable[[Origin], T]) -> T:
        """Put a question to the origin of `url`, trying again after passing faults."""
        origin = self.origin(url)
        return Retrying(**retry.policy(origin))(question, origin)

    def read(self, url: str, most_bytes: int) -> bytes:
        """A small file, such as an index. Stops soon after `most_bytes`."""
        return self.ask(url, lambda origin: origin.read(most_bytes))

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

    def ask_if_reachable(self, url: str, ask: Callable[[Origin], T]) -> T | None:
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
