"""Work that nobody waits for."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from wids.process import ThreadPool

logger = logging.getLogger("wids")


class Background:
    """Runs jobs in order, on threads that never hold up exit. Each process needs its own.

    A job's failure is only logged: the read that needs its result will meet it again, and raise.
    """

    def __init__(self, threads: int) -> None:
        self._threads, self._pool = threads, ThreadPool(threads, "wids-prefetch")
        self._pending: dict[object, object] = {}

    def submit(self, name: object, job: Callable[[], None]) -> None:
        """Queue a job, unless one of that name is waiting or running."""
        claim = object()
        if self._pending.setdefault(name, claim) is claim:
            self._pool.submit(job).add_done_callback(partial(self._finish, name))

    def cancel_waiting(self) -> None:
        self._pool.cancel_waiting()

    def abandon(self) -> None:
        """Also end the running jobs, at their next wait. Later ones run as usual."""
        pool, self._pool = self._pool, ThreadPool(self._threads, "wids-prefetch")
        pool.abandon()

    def _finish(self, name: object, future: Future[None]) -> None:
        del self._pending[name]
        if not future.cancelled() and (error := future.exception()):
            logger.info("Background fetch failed: %s", error)
