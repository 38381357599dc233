"""Per-process state, and a thread pool that Ctrl-C can interrupt."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from functools import cache, partial
from typing import Any, TypeVar

from wids import waiting
from wids.forking import allow_fork, delay_fork

T = TypeVar("T")
R = TypeVar("R")

_UNWIND_SECONDS = 0.5
"""How long abandoned jobs get to delete their partial files and end their commands."""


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


def usable_cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def reuse_large_buffers() -> None:
    """Stop glibc from handing each batch's memory back to the kernel, and faulting it in again.

    Freeing one 30 MB block raises glibc's `M_MMAP_THRESHOLD`, so later batches reuse the heap. The
    block is never written to, so it takes no memory.
    """
    bytes(30 << 20)


class ThreadPool(Executor):
    """An executor whose jobs run under `delay_fork`, on daemon threads that end when idle.

    Leaving its `with` block abandons the remaining jobs: see `wids.waiting`. `ThreadPoolExecutor`
    would finish them first, also at exit, and so ignore Ctrl-C for as long as a download takes.
    """

    def __init__(self, threads: int, name: str = "wids-worker") -> None:
        self._threads, self._name = threads, name
        self._jobs: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._running: set[threading.Thread] = set()
        self._lock = threading.Lock()
        self._abandoned = threading.Event()

    def submit(self, job: Callable[..., R], /, *arguments: Any, **options: Any) -> Future[R]:
        future: Future[R] = Future()
        with self._lock:
            self._jobs.append((future, partial(job, *arguments, **options)))
            if len(self._running) < self._threads:
                thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                thread.start()
                self._running.add(thread)
        return future

    def cancel_waiting(self) -> None:
        """Drop the jobs that have not started."""
        with self._lock:
            jobs, self._jobs = self._jobs, deque()
        for future, _ in jobs:
            future.cancel()

    def __exit__(self, *exception: object) -> None:
        self.abandon()

    def abandon(self) -> None:
        """Drop the jobs that have not started, and have the others raise at their next wait."""
        self.cancel_waiting()
        self._abandoned.set()
        deadline = time.monotonic() + _UNWIND_SECONDS
        with allow_fork():
            for thread in self._running.copy():
                thread.join(max(0, deadline - time.monotonic()))

    def _work(self) -> None:
        waiting.this_thread.abandoned = self._abandoned
        while self._run_next_job():
            pass

    @delay_fork()
    def _run_next_job(self) -> bool:
        with self._lock:
            if not self._jobs:
                self._running.discard(threading.current_thread())
                return False
            future, job = self._jobs.popleft()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)
        return True


def in_threads(work: Callable[[T], R], items: Sequence[T], threads: int) -> Iterator[R]:
    """`map` for work that waits on disks or networks. An error or Ctrl-C abandons the rest."""
    if len(items) <= 1:
        yield from map(delay_fork()(work), items)
        return
    with ThreadPool(threads) as pool:
        # Submitting a million items at once would take gigabytes.
        for start in range(0, len(items), 1024):
            futures = deque(pool.submit(work, item) for item in items[start : start + 1024])
            while futures:
                yield waiting.result_of(futures.popleft())
