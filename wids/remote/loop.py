"""The event loop that carries a process's requests, and the time limit on each of them."""

import asyncio
import os
import selectors
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from wids import waiting
from wids.errors import counted
from wids.forking import allow_fork, delay_fork
from wids.process import ThreadPool, per_process

T = TypeVar("T")

MIN_BYTES_PER_SECOND = 1000
_MAX_BLOCKING_CALLS = 256

# A forked child shares its parent's epoll set, so by closing an inherited connection it would make
# the parent deaf to it. poll() keeps no state in the kernel.
if sys.platform == "win32":
    _Selector = selectors.SelectSelector
else:
    _Selector = selectors.PollSelector


class _ForkableSelector(_Selector):
    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        with allow_fork():
            return super().select(timeout)


class _Loop(asyncio.SelectorEventLoop):
    """Lets forks happen only between its callbacks, and never holds up exit."""

    def __init__(self) -> None:
        super().__init__(_ForkableSelector())
        self._blocking_calls = ThreadPool(_MAX_BLOCKING_CALLS)
        self._process = os.getpid()

    # At a forked child's exit, libraries' finalizers would wait for a loop that has no thread.
    def is_running(self) -> bool:
        return super().is_running() and self._process == os.getpid()

    def is_closed(self) -> bool:
        return super().is_closed() or self._process != os.getpid()

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., T], *arguments: Any
    ) -> asyncio.Future[T]:
        return super().run_in_executor(executor or self._blocking_calls, func, *arguments)


_loops = per_process(list[_Loop])
_starting = per_process(threading.Lock)


def event_loop() -> asyncio.AbstractEventLoop:
    """This process's loop, which runs on a thread of its own from the first call on."""
    with _starting():
        if not _loops():
            loop = _Loop()
            serve = delay_fork()(loop.run_forever)
            threading.Thread(target=serve, name="wids-requests", daemon=True).start()
            _loops().append(loop)
    return _loops()[0]


class Started(Generic[T]):
    """A coroutine that runs on the loop, and limits its own time. Of no use in a forked child."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._loop = event_loop()
        self._future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def result(self, what: str) -> T:
        """Wait for it as for `what`."""
        try:
            return waiting.result_of(self._future, what)
        finally:
            self._future.cancel()  # after Ctrl-C

    def cancel(self) -> None:
        """Takes no lock, so a finalizer may call it."""
        self._loop.call_soon_threadsafe(self._future.cancel)


def run(coroutine: Coroutine[Any, Any, T], what: str) -> T:
    """Run a coroutine on the loop, and wait for it as for `what`. It must limit its own time."""
    return Started(coroutine).result(what)


async def in_thread(call: Callable[..., T], *arguments: Any) -> T:
    """Make a blocking call. Once cancelled, nobody waits for its thread, not even exit."""
    return await asyncio.get_running_loop().run_in_executor(None, call, *arguments)


class Pace:
    """The time by which a transfer must have made progress. One that keeps up has no limit."""

    def __init__(self, seconds: float, now: float) -> None:
        self.seconds = seconds
        self.restart(now)

    def restart(self, now: float) -> None:
        self.due, self._bytes = now + self.seconds, 0

    def moved(self, size: int, now: float) -> None:
        self._bytes += size
        if self._bytes >= self.seconds * MIN_BYTES_PER_SECOND:
            self.restart(now)

    def complaint(self) -> str:
        found = f"only {counted(self._bytes, 'byte')} came" if self._bytes else "nothing came"
        return f"{found} in {self.seconds:g} s (WIDS_TIMEOUT)"


class Watchdog:
    """Inside a task, raises `asyncio.TimeoutError` from a block that falls behind its `Pace`."""

    def __init__(self, seconds: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._pace = Pace(seconds, self._loop.time())
        self._expired = False

    def moved(self, size: int) -> None:
        self._pace.moved(size, self._loop.time())

    def __enter__(self) -> "Watchdog":
        self._timer = self._loop.call_at(self._pace.due, self._check, asyncio.current_task())
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._timer.cancel()
        if self._expired and kind is asyncio.CancelledError:
            if sys.version_info >= (3, 11) and (task := asyncio.current_task()):
                task.uncancel()
            raise asyncio.TimeoutError(self._pace.complaint()) from None

    def _check(self, task: Any) -> None:
        if self._pace.due > self._timer.when():
            self._timer = self._loop.call_at(self._pace.due, self._check, task)
        else:
            self._expired = True
            task.cancel()
