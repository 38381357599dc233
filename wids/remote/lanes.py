"""A limited number of requests in flight.

A *lane* is a coroutine that takes requests from a queue and makes them one after another. It stops
when the host fails it. So a silent host costs one timeout however many requests there are, and a
struggling host gets fewer at once.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from wids.errors import DownloadError
from wids.process import per_process
from wids.remote.host import max_connections
from wids.remote.origin import DamagedError, PassingError

T = TypeVar("T")

connections = per_process(lambda: asyncio.Semaphore(max_connections()))
"""Each request in flight holds one of these."""


async def in_lanes(
    attempt: Callable[[T], Awaitable[None]], queue: deque[T], lanes: int
) -> list[tuple[T, DownloadError]]:
    """Attempt each item once, and return the failures. Items that no lane reached stay queued."""
    failed = []

    async def lane() -> None:
        async with connections():
            while queue:
                try:
                    await attempt(item := queue.popleft())
                except DownloadError as error:
                    failed.append((item, error))
                    if is_fault_of_host(error):
                        return

    await asyncio.gather(*(lane() for _ in range(lanes)))
    return failed


def is_fault_of_host(error: DownloadError) -> bool:
    return isinstance(error, PassingError) and not isinstance(error, DamagedError)
