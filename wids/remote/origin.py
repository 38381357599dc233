"""What every source of remote bytes offers, and the ways in which it fails."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

from wids import urls
from wids.errors import DownloadError, ShardError
from wids.remote import loop
from wids.remote.host import Host

T = TypeVar("T")
Staged = Callable[[], Any]
"""A file that has been sent. It gives the operation by which a commit adds that file."""

_REQUEST_COST_BYTES = 64 << 10
"""What a download moves in the time that one more request costs, among many in flight."""


class PassingError(DownloadError):
    """A temporary fault, such as a 503 or a timeout, which is worth a retry."""

    wait_seconds = 0.0
    """How long the server asked us to stay away."""


class UnreachableError(PassingError):
    """No answer came at all."""


class DamagedError(PassingError):
    """All the bytes came, and they are not the right ones."""


class DamagedShardError(DamagedError, ShardError):
    """The bytes are not the shard that was expected. The transfer or the shard may be to blame."""


class RefusedError(DownloadError):
    """A 400, 401, 403 or 404. It is retried briefly only if the host has answered before."""


class MissingError(RefusedError):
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
    """One remote file. Each call makes one attempt, in bounded time, or raises `DownloadError`.

    Making one uses no network. Threads may share one.
    """

    most_requests: int | None = None
    """How many calls its back end can have in flight, if that has a limit of its own."""
    can_cancel = True
    """Whether cancelling a call frees its connection. A blocking call runs on in its thread."""
    tags_ranges = False
    """Whether `read_range` tells the tag that `version` would."""
    writes_in_commits = False
    """Whether the service limits the number of writes, so that one `commit` should hold many."""

    def __init__(self, url: str, options: dict[str, Any], advice: str, host: Host) -> None:
        self.url = url
        self.options = options
        self.label = urls.redact(url)
        self.host = host
        self.counts = host.counts
        self.refusal_advice = advice

    def request_cost_bytes(self) -> int:
        """What a range request now costs besides its data, as bytes of a download."""
        return _REQUEST_COST_BYTES

    @abstractmethod
    def version(self) -> Version: ...

    @abstractmethod
    def open(self, offset: int = 0, known: Version | None = None) -> AbstractContextManager[Body]:
        """Stream from `offset` if the file is still `known` and that can be done, else from 0."""

    def read(self, most_bytes: int) -> bytes:
        """The whole file, or a little more than `most_bytes` of it."""
        with self.open() as body:
            return first_bytes(body.chunks, most_bytes)

    async def fetch_version(self) -> Version:
        """`version` for asking many origins at once."""
        return await loop.in_thread(self.version)

    async def fetch_whole(self, most_bytes: int) -> bytes:
        """`read` for asking many origins at once."""
        return await loop.in_thread(self.read, most_bytes)

    async def read_range(self, start: int, end: int) -> tuple[bytes, Version]:
        """Return those bytes, and as much of the file's version as the reply tells."""
        raise NoRangesError(f"{self.label} cannot be read by range.")

    def glob(self) -> list[str]:
        """Read the URL as a pattern, and return the files that match."""
        return []

    def write(self, data: bytes) -> None:
        """Store a small file here."""
        raise self._read_only()

    def upload(self, path: str) -> None:
        """Store a local file here, in parts that fit in memory. It appears whole or not at all."""
        raise self._read_only()

    def delete(self) -> None:
        """Delete the file, if it is there."""
        raise self._read_only()

    def stage(self, path: str) -> Staged:
        """Send a local file that appears here at a later `commit`, if `writes_in_commits`."""
        raise NotImplementedError

    def commit(self, files: Mapping[str, bytes | Staged]) -> None:
        """Store small or staged files by URL, all or none, if `writes_in_commits`."""
        raise NotImplementedError

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Wait for one of this origin's coroutines."""
        return loop.run(coroutine, f"a reply from {self.host.name}")

    def status_error(self, status: int, reason: str) -> DownloadError:
        found = (
            f"{self.label}: the server answered {status} {urls.scrub(reason)}".rstrip(". ") + "."
        )
        if status in (408, 421, 425, 429) or (status >= 500 and status not in (501, 505, 511)):
            return PassingError(found)
        if status in (404, 410):
            return MissingError(f"{found} Check the URL.")
        # Object stores answer 400 to an expired token.
        if status in (400, 401, 403):
            return RefusedError(f"{found} {self.refusal_advice}")
        return DownloadError(found)

    def describe(self, error: BaseException) -> str:
        """Describe a library's error. Raise it `from None`: the original shows URL secrets."""
        said = urls.scrub(str(error)).rstrip(".") or "no answer"
        return f"{self.label}: {type(error).__name__}: {said}."

    def _read_only(self) -> DownloadError:
        return DownloadError(f"{self.label} cannot be written. Write a local file, and upload it.")


def first_bytes(chunks: Iterator[bytes], most_bytes: int) -> bytes:
    """Join chunks until they pass `most_bytes`."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > most_bytes:
            break
    return bytes(data)
