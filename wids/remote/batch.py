"""Many range requests at once, retried in rounds.

A *lane* is a coroutine that takes requests from a queue and makes them one after another. A round
sends all remaining requests over a fixed number of lanes. A lane stops for the rest of the round
when the host fails it. So a round on a silent host lasts one timeout however many requests there
are, and a struggling host gets fewer at once.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from wids.errors import DownloadError
from wids.process import per_process
from wids.remote import loop
from wids.remote.host import Host, max_connections
from wids.remote.origin import DamagedError, Origin, PassingError, Version
from wids.remote.retry import Retry

_FEWEST_LANES = 8

_connections = per_process(lambda: asyncio.Semaphore(max_connections()))


Accept = Callable[[bytes, Version], None]
"""Takes a reply and what it says of the file, or raises `DamagedError` if they are wrong."""


class RangeRequest(NamedTuple):
    origin: Origin
    start: int
    end: int
    accept: Accept


class Batch:
    def __init__(self, requests: Sequence[RangeRequest]) -> None:
        self._requests = requests
        self._errors: list[DownloadError | None] = [None] * len(requests)
        self._retries: dict[int, Retry] = {}
        self._waiting: dict[Host, deque[int]] = {}
        for number, request in enumerate(requests):
            if (queue := self._waiting.get(request.origin.host)) is None:
                queue = self._waiting[request.origin.host] = deque()
            queue.append(number)

    @property
    def hosts(self) -> list[Host]:
        return list(self._waiting)

    def read(self, lanes_per_host: int) -> list[DownloadError | None]:
        """Each request's last error, or None."""
        began = time.monotonic()
        while hosts := [host for host, queue in self._waiting.items() if queue]:
            failed = loop.run(self._round(hosts, lanes_per_host), f"a reply from {hosts[0].name}")
            pauses = [self._requeue(number, error, began) for number, error in reversed(failed)]
            if pauses and any(self._waiting.values()):
                seconds, number = max(pauses)
                self._retries[number].sleep(seconds)
        return self._errors

    async def _round(self, hosts: list[Host], most_lanes: int) -> list[tuple[int, DownloadError]]:
        failed: list[tuple[int, DownloadError]] = []
        await asyncio.gather(*(self._serve_host(host, most_lanes, failed) for host in hosts))
        return failed

    async def _serve_host(
        self, host: Host, most_lanes: int, failed: list[tuple[int, DownloadError]]
    ) -> None:
        queue = self._waiting[host]
        back_end_limit = self._requests[queue[0]].origin.most_requests or most_lanes
        lanes = min(len(queue), most_lanes, host.most_requests, back_end_limit)
        closed = sum(await asyncio.gather(*(self._lane(queue, failed) for _ in range(lanes))))
        if closed > max(_FEWEST_LANES, lanes // 4):
            host.most_requests = max(_FEWEST_LANES, lanes // 2)
        elif not closed and host.most_requests < most_lanes:
            host.most_requests += _FEWEST_LANES

    async def _lane(self, queue: deque[int], failed: list[tuple[int, DownloadError]]) -> bool:
        """Make requests one after another. Return whether a fault of the host ended that."""
        async with _connections():
            while queue:
                origin, start, end, accept = self._requests[number := queue.popleft()]
                try:
                    accept(*await origin.read_range(start, end))
                except DownloadError as error:
                    failed.append((number, error))
                    if _is_fault_of_host(error):
                        return True
        return False

    def _requeue(self, number: int, error: DownloadError, began: float) -> tuple[float, int]:
        """Put a failed request first in line, or record its error. Return the pause it needs."""
        origin = self._requests[number].origin
        if number not in self._retries:
            self._retries[number] = Retry(origin, began=began)
        queue = self._waiting[origin.host]
        try:
            seconds = self._retries[number].pause_after(error)
        except DownloadError as last:
            self._errors[number] = last
            # The others would each take as long to learn the same.
            while queue and _is_fault_of_host(last):
                self._errors[queue.pop()] = last
            return 0.0, number
        queue.appendleft(number)
        return seconds, number


def _is_fault_of_host(error: DownloadError) -> bool:
    return isinstance(error, PassingError) and not isinstance(error, DamagedError)
