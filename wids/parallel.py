"""Running one job a shard, on this machine or on any executor."""

import itertools
import os
import queue
import signal
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager
from typing import Protocol, TypeVar

from wids.errors import ShardError, WidsError
from wids.forking import allow_fork
from wids.process import ThreadPool, usable_cores
from wids.progress import ProgressBar


class Labelled(Protocol):
    """A shard to read or to write."""

    @property
    def label(self) -> str: ...


R = TypeVar("R")
S = TypeVar("S", bound=Labelled)

_THREADS = 8
_MAX_DEFAULT_PROCESSES = 32
_MAX_SUBMITTED = 4096
"""Enough to keep a cluster busy. A million futures at once would take gigabytes."""


def each_shard(
    work: Callable[[S], R], refs: Sequence[S], executor: Executor | None, label: str
) -> Iterator[tuple[int, R | WidsError]]:
    """Yield each shard's number with its result or its error, as they finish.

    The default is threads, which a script can use without a `__main__` guard.
    """
    finished: queue.SimpleQueue[Future[R | WidsError]] = queue.SimpleQueue()
    running: dict[Future[R | WidsError], int] = {}
    waiting = enumerate(refs)
    with ExitStack() as stack:
        executor = executor or stack.enter_context(ThreadPool(_THREADS))
        stack.callback(lambda: [future.cancel() for future in running])
        bar = stack.enter_context(ProgressBar(label, len(refs), "shard"))
        for _ in refs:
            for number, ref in itertools.islice(waiting, _MAX_SUBMITTED - len(running)):
                future = executor.submit(_attempt, work, ref, uuid.uuid4().hex)
                running[future] = number
                future.add_done_callback(finished.put)
            with allow_fork():
                future = finished.get()
            bar.update()
            yield running.pop(future), future.result()


def _attempt(work: Callable[[S], R], ref: S, _unique: str) -> R | WidsError:
    """Dask answers a call that it has seen before from memory, so no two calls may look alike."""
    try:
        return work(ref)
    except WidsError as error:
        # A traceback would keep the shard's map alive for as long as the error is kept.
        return type(error)(str(error))
    except OSError as error:
        return ShardError(f"{ref.label} cannot be read: {error.strerror or error}.")


@contextmanager
def worker_processes(count: int | None) -> Iterator[Executor]:
    """The command line's executor: by default, a process for each core that may be used."""
    from concurrent.futures import ProcessPoolExecutor

    count = count or min(usable_cores(), _MAX_DEFAULT_PROCESSES)
    pool = ProcessPoolExecutor(count, initializer=_start_worker)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    """Make a worker leave quietly on Ctrl-C, and not outlive a command that was killed."""
    import multiprocessing

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()
