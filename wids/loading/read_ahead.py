"""Running jobs on threads, a bounded number ahead of whoever takes their results in order."""

import atexit
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from wids.process import ThreadPool, per_process
from wids.waiting import result_of

T = TypeVar("T")

_SPARE_JOBS = 2
"""So that a thread which finishes out of turn finds more work."""
_EXIT_SECONDS = 5

_unfinished: Callable[[], dict[Future[Any], ThreadPool]] = per_process(dict)


def read_ahead(
    jobs: Iterator[Callable[[], T]], threads: int
) -> Generator[tuple[T, bool], None, None]:
    """Yield each job's result, and whether it is the last. Closing this abandons the other jobs.

    An error arrives in its turn, whether a job raised it or `jobs` did.
    """
    futures: deque[Future[T]] = deque()
    unfinished, parent = _unfinished(), os.getpid()

    def submit(count: int) -> None:
        nonlocal jobs
        try:
            while count and (job := next(jobs, None)):
                futures.append(future := pool.submit(job))
                unfinished[future] = pool
                future.add_done_callback(unfinished.pop)
                count -= 1
        except Exception as error:
            jobs = iter(())
            futures.append(Future())
            futures[-1].set_exception(error)

    with ThreadPool(threads, "wids-loader") as pool:
        submit(threads + _SPARE_JOBS)
        while futures:
            if os.getpid() != parent:
                raise RuntimeError(
                    "This pass over a Loader began before a fork, and its threads stayed in the "
                    "parent process. Begin a new loop over the loader in the child."
                )
            result = futures[0].result() if futures[0].done() else result_of(futures[0])
            futures.popleft()
            submit(1)
            yield result, not futures


@atexit.register
def _finish() -> None:
    """Python ends a daemon thread by unwinding it, which aborts the process if it is in torch."""
    unfinished = _unfinished().copy()
    for pool in set(unfinished.values()):
        pool.abandon()
    wait([future for future in unfinished if future.running()], _EXIT_SECONDS)
