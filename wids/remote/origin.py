"""What every source of remote bytes offers, and the ways in which it fails."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Coroutine, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

from wids import urls
from wids.errors import DownloadError, ShardError

T = TypeVar("T")

MAX_CONNECTIONS = 64


class PassingError(DownloadError):
    """A fault that another attempt may not meet."""

    wait_seconds = 0.0
    """How long the server asked us to stay away."""


class UnreachableError(PassingError):
    """No answer came at all."""


class DamagedError(PassingError):
    """All the bytes came, and they are not the right ones."""


class DamagedShardError(DamagedError, ShardError):
    """The bytes are not the shard that was expected. The transfer or the shard may be to blame."""


class MissingError(DownloadError):
    """The origin has nothing by this name."""


class NoRangesError(DownloadError):
    """The origin serves whole files only."""


class Version(NamedTuple):
    """One state of a remote file."""

    size: int | None
    tag: str
    """An ETag, a date or the like; empty if the origin gives none."""


class Body(NamedTuple):
    version: Version
    offset: int
    chunks: Iterator[bytes]


class Origin(ABC):
    """One remote file. Each call makes one attempt, and fails with a `DownloadError`."""

    def __init__(self, url: str, options: dict[str, Any], hint: str, counts: Counter[str]) -> None:
        self.url = url
        self.options = options
        self.label = urls.redact(url)
        self.counts = counts
        self._refusal_hint = hint

    def connect(self) -> None:  # noqa: B027 (most origins need nothing)
        """Prepare for the calls below. Never call this on the event loop."""

    @abstractmethod
    def version(self) -> Version: ...

    @abstractmethod
    def open(self, offset: int = 0, known: Version | None = None) -> AbstractContextManager[Body]:
        """Stream from `offset` if the file is still `known` and that can be done, else from 0."""

    def read(self, most_bytes: int) -> bytes:
        """The whole file, or a little more than `most_bytes` of it."""
        data = bytearray()
        with self.open() as body:
            for chunk in body.chunks:
                data += chunk
                if len(data) > most_bytes:
                    break
        return bytes(data)

    async def read_range(self, start: int, end: int) -> tuple[bytes, int | None]:
        """Return those bytes, and the size of the file if the reply tells it."""
        raise NoRangesError(f"{self.label} cannot be read by range.")

    def glob(self) -> list[str]:
        """Read the URL as a pattern, and return the files that match."""
        return []

    def write(self, data: bytes) -> None:
        """Store a small file here."""
        raise DownloadError(f"{self.label} cannot be written. Write a local file, and upload it.")

    def status_error(self, status: int, reason: str) -> DownloadError:
        found = f"{self.label}: the server answered {status} {urls.scrub(reason)}".strip() + "."
        if status in (408, 425, 429) or (status >= 500 and status != 501):
            return PassingError(found)
        if status in (404, 410):
            return MissingError(f"{found} Check the URL.")
        return DownloadError(f"{found} {self._refusal_hint}" if status in (401, 403) else found)

    def describe(self, error: BaseException) -> str:
        """Word a library's error. Raise it `from None`: the original shows the URL's secrets."""
        return f"{self.label}: {type(error).__name__}: {urls.scrub(str(error)) or 'no answer'}."


def stall_seconds() -> float:
    """How long a connection may stay silent. A transfer that moves has no time limit."""
    return float(os.environ.get("WIDS_TIMEOUT", 30))


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on fsspec's background loop, which each process has to itself."""
    from fsspec.asyn import get_loop

    future = asyncio.run_coroutine_threadsafe(coroutine, get_loop())
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C
