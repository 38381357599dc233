"""Running a job for each output shard, here or on an executor."""

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, Generic, NamedTuple, TypeVar

from wids import urls
from wids.errors import WidsError
from wids.ints import Ints
from wids.parallel import each_shard
from wids.progress import ProgressBar


class Job(NamedTuple):
    """One shard to write."""

    url: str
    indices: Ints
    """Its samples, as the whole list of shards counts them."""

    @property
    def label(self) -> str:
        return urls.redact(self.url)


R = TypeVar("R")


def run_jobs(
    work: Callable[[Job], R], jobs: Sequence[Job], executor: Executor | None, label: str
) -> list[R]:
    """The results, in order. With no executor, the calling thread does the work."""
    results: dict[int, R] = {}
    if executor is None:
        with ProgressBar(label, len(jobs), "shard") as bar:
            for number, job in enumerate(jobs):
                results[number] = work(job)
                bar.update()
    else:
        for number, result in each_shard(_OncePerProcess(work), jobs, executor, label):
            if isinstance(result, WidsError):
                raise result
            results[number] = result
    return [results[number] for number in range(len(jobs))]


class _OncePerProcess(Generic[R]):
    """Work that unpickles to one object in each process.

    An executor pickles the work anew for each job. Reusing the first copy keeps its matched joins,
    and any model that the user's function has loaded.
    """

    def __init__(self, work: Callable[[Job], R]) -> None:
        self._work, self._run = work, uuid.uuid4().hex

    def __call__(self, job: Job) -> R:
        return self._work(job)

    def __reduce__(self) -> tuple[Any, ...]:
        return _first_copy, (self._run, vars(self))


_latest_run: dict[str, _OncePerProcess[Any]] = {}


def _first_copy(run: str, state: dict[str, Any]) -> _OncePerProcess[Any]:
    if (kept := _latest_run.get(run)) is None:
        kept = object.__new__(_OncePerProcess)
        vars(kept).update(state)
        _latest_run.clear()
        _latest_run[run] = kept
    return kept
