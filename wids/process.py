"""Processes and threads."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    """Return a function that gives each process its own `make()`: locks, threads, connections.

    A child never drops what it inherited: collecting the parent's HTTP session would unregister
    sockets that the parent still waits on.
    """
    values: dict[int, T] = {}

    def get() -> T:
        pid = os.getpid()
        return values[pid] if pid in values else values.setdefault(pid, make())

    return get


@cache
def reuse_large_buffers() -> None:
    """Keep glibc from returning each batch's memory, only to fault the next in page by page.

    It stops doing so for blocks up to the largest that it has freed. This one is never touched.
    """
    bytes(30 << 20)


def in_threads(work: Callable[[T], R], items: Sequence[T], threads: int) -> Iterator[R]:
    """`map` for work that waits on disks or networks. An error cancels what has not started."""
    if len(items) <= 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        # Submitting a million items at once would take gigabytes.
        for start in range(0, len(items), 1024):
            yield from pool.map(work, items[start : start + 1024])
