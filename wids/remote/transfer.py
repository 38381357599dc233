"""Receiving one whole file, resuming it after faults."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from wids.forking import delay_fork
from wids.remote.origin import Origin, PassingError, Version
from wids.remote.retry import Retry

T = TypeVar("T")


class Sink(Protocol):
    """Where a transfer's bytes go."""

    @property
    def size(self) -> int:
        """The bytes written since `begin`."""

    def begin(self, size: int | None) -> None:
        """Forget what was written, and expect a file of this size."""

    def write(self, chunk: bytes) -> None: ...


@delay_fork()
def transfer(origin: Origin, sink: Sink, finish: Callable[[Version], T]) -> T:
    """Write one version of a file to `sink`, and return what `finish` makes of it.

    A `DamagedError` from `sink` or `finish` starts the transfer again, a few times.
    """
    resumable: Version | None = None

    def attempt() -> T:
        nonlocal resumable
        with origin.open(sink.size, resumable) as body:
            if not body.offset:
                resumable = None
                sink.begin(body.version.size)
            resumable = version = body.version
            for chunk in body.chunks:
                sink.write(chunk)
        if version.size is not None and sink.size != version.size:
            raise PassingError(f"{origin.label}: {sink.size} of {version.size} bytes came.")
        resumable = None
        return finish(version)

    result = Retry(origin).persist(attempt, lambda: sink.size)
    origin.counts["downloads"] += 1
    return result
