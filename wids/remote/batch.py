"""Many range requests at once, retried in rounds. A round sends all that remain, over lanes."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from wids.errors import DownloadError
from wids.remote import loop
from wids.remote.host import Host
from wids.remote.lanes import connections, in_lanes, is_fault_of_host
from wids.remote.origin import Origin, Version
from wids.remote.retry import Retry

_FEWEST_LANES = 8

Accept = Callable[[bytes, Version], None]
"""Takes a reply and what it says of the file, or raises `DamagedError` if they are wrong."""
StartedRange = loop.Started[tuple[bytes, Version]]
_Failures = list[tuple[int, DownloadError]]


class RangeRequest(NamedTuple):
    origin: Origin
    start: int
    end: int
    accept: Accept
    started: StartedRange | None = None
    """Its first attempt, if `start_range` has made that ahead of time."""


def start_range(origin: Origin, start: int, end: int) -> StartedRange:
    """Send a request without waiting. Nothing is checked or retried until a batch takes it."""

    async def attempt() -> tuple[bytes, Version]:
        async with connections():
            return await origin.read_range(start, end)

    return loop.Started(attempt())


class Batch:
    def __init__(self, requests: Sequence[RangeRequest]) -> None:
        self._requests = requests
        self._errors: list[DownloadError | None] = [None] * len(requests)
        self._retries: dict[int, Retry] = {}
        self._waiting: dict[Host, deque[int]] = {}
        self._started: dict[int, StartedRange] = {}
        for number, request in enumerate(requests):
            if (queue := self._waiting.get(request.origin.host)) is None:
                queue = self._waiting[request.origin.host] = deque()
            if request.started:
                self._started[number] = request.started
            else:
                queue.append(number)

    @property
    def hosts(self) -> list[Host]:
        return list(self._waiting)

    def read(self, lanes_per_host: int) -> list[DownloadError | None]:
        """Each request's last error, or None."""
        began = time.monotonic()
        self._retry_later(self._take_started(), began)
        while hosts := [host for host, queue in self._waiting.items() if queue]:
            failed = loop.run(self._round(hosts, lanes_per_host), f"a reply from {hosts[0].name}")
            self._retry_later(failed, began)
        return self._errors

    def _take_started(self) -> _Failures:
        failed = []
        try:
            for number, started in self._started.items():
                request = self._requests[number]
                try:
                    request.accept(*started.result(f"a reply from {request.origin.host.name}"))
                except DownloadError as error:
                    failed.append((number, error))
        except BaseException:  # such as Ctrl-C, after which nobody takes the other replies
            for started in self._started.values():
                started.cancel()
            raise
        return failed

    async def _round(self, hosts: list[Host], most_lanes: int) -> _Failures:
        by_host = await asyncio.gather(*(self._serve_host(host, most_lanes) for host in hosts))
        return [failure for failed in by_host for failure in failed]

    async def _serve_host(self, host: Host, most_lanes: int) -> _Failures:
        queue = self._waiting[host]
        back_end_limit = self._requests[queue[0]].origin.most_requests or most_lanes
        lanes = min(len(queue), most_lanes, host.most_requests, back_end_limit)
        failed = await in_lanes(self._attempt, queue, lanes)
        closed = sum(is_fault_of_host(error) for _, error in failed)
        if closed > max(_FEWEST_LANES, lanes // 4):
            host.most_requests = max(_FEWEST_LANES, lanes // 2)
        elif not closed and host.most_requests < most_lanes:
            host.most_requests += _FEWEST_LANES
        return failed

    async def _attempt(self, number: int) -> None:
        origin, start, end, accept, _ = self._requests[number]
        accept(*await origin.read_range(start, end))

    def _retry_later(self, failed: _Failures, began: float) -> None:
        """Queue the requests that deserve another attempt, and make the longest of their pauses."""
        pauses = [self._requeue(number, error, began) for number, error in reversed(failed)]
        if pauses and any(self._waiting.values()):
            seconds, number = max(pauses)
            self._retries[number].sleep(seconds)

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
            while queue and is_fault_of_host(last):
                self._errors[queue.pop()] = last
            return 0.0, number
        queue.appendleft(number)
        return seconds, number
