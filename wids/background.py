"""Work that nobody waits for."""

import logging
import threading
from collections import deque
from collections.abc import Callable

logger = logging.getLogger("wids")


class Background:
    """Runs jobs in order on daemon threads, which never hold up exit and end when idle.

    A job's failure is only logged: the read that needs its result will meet it again, and raise.
    """

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._jobs: deque[tuple[object, Callable[[], None]]] = deque()
        self._pending: set[object] = set()
        self._lock = threading.Lock()
        self._running = 0

    def submit(self, name: object, job: Callable[[], None]) -> None:
        """Queue a job, unless one of that name is waiting or running."""
        with self._lock:
            if name in self._pending:
                return
            self._pending.add(name)
            self._jobs.append((name, job))
            if self._running < self._threads:
                threading.Thread(target=self._work, name="wids-prefetch", daemon=True).start()
                self._running += 1

    def cancel_waiting(self) -> None:
        with self._lock:
            self._pending.difference_update(name for name, _ in self._jobs)
            self._jobs.clear()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._jobs:
                    self._running -= 1
                    return
                name, job = self._jobs.popleft()
            try:
                job()
            except Exception as error:
                logger.info("Background fetch failed: %s", error)
            with self._lock:
                self._pending.discard(name)
