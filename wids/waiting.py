"""Waits that say what they wait for, yield to Ctrl-C, and are safe points for a fork.

Ctrl-C reaches only the main thread. When that abandons a `ThreadPool`, the next wait on each of
the pool's threads raises `Abandoned`.
"""

import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from wids.forking import allow_fork

T = TypeVar("T")
logger = logging.getLogger("wids")

FIRST_NOTICE_SECONDS = 10.0
NEXT_NOTICE_SECONDS = 60.0
_POLL_SECONDS = 0.05

this_thread = threading.local()
"""A pool gives it the event `abandoned`, which is set once nobody wants its job's result."""

_last_notices: dict[str, float] = {}


class Abandoned(BaseException):
    """Unwinds a job that nobody waits for, as `KeyboardInterrupt` does on the main thread."""


class Wait:
    """One wait for `what`, logged after ten seconds and then each minute: "Waiting for `what`".

    Threads that wait for the same `what` share their log lines. `detail` is added to them.
    """

    def __init__(self, what: str) -> None:
        self.what = what
        self.detail = ""
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def sleep(self, seconds: float) -> None:
        end = self.seconds + seconds
        while (left := end - self.seconds) > 0:
            with allow_fork():
                time.sleep(min(left, _POLL_SECONDS))
            self.check()

    def for_future(self, future: Future[Any]) -> bool:
        """Wait a moment, and return whether `future` is done."""
        with allow_fork():
            is_done = bool(wait([future], _POLL_SECONDS).done)
        self.check()
        return is_done

    def check(self) -> None:
        """Log the wait if that is due. For loops that do their own blocking."""
        _stop_if_abandoned()
        if not self.what or self.seconds < FIRST_NOTICE_SECONDS:
            return
        now = time.monotonic()
        for what, when in _last_notices.copy().items():
            if now - when >= NEXT_NOTICE_SECONDS:
                _last_notices.pop(what, None)
        if _last_notices.setdefault(self.what, now) is now:
            line = f"Waiting for {self.what} ({self.seconds:.0f} s so far). {self.detail}"
            logger.warning("%s", line.strip())


def wait_until(ready: Callable[[], object], what: str, seconds: float) -> bool:
    """Ask `ready()` every 50 ms. Return whether it came true within `seconds`."""
    waiting = Wait(what)
    while not ready():
        if waiting.seconds >= seconds:
            return False
        waiting.sleep(_POLL_SECONDS)
    return True


def result_of(future: Future[T], what: str = "") -> T:
    """Wait for work that has its own time limit. Leave out `what` if it logs its own waits too."""
    waiting = Wait(what)
    while not waiting.for_future(future):
        pass
    return future.result()


def stall_seconds(default: float = 30) -> float:
    """How long a transfer, or another process's work, may go without progress."""
    return float(os.environ.get("WIDS_TIMEOUT") or default)


def safe_point() -> None:
    """For long loops that never wait: let a fork happen here, and stop if abandoned."""
    with allow_fork():
        _stop_if_abandoned()


def _stop_if_abandoned() -> None:
    if (event := getattr(this_thread, "abandoned", None)) and event.is_set():
        raise Abandoned
