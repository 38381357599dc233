"""Fork safety: a fork first brings the other threads that are in wids to a safe point.

A child inherits every lock as it was, but only the thread that forked. A lock that another thread
held (an import's, OpenSSL's, one of a library's globals) would stay held in the child for ever.
So there is one gate, which `os.register_at_fork` closes:

- Code that may take such locks runs under `delay_fork()`. wids' own threads always do. A call that
  a user's thread can make needs it around slow paths: opening, downloading, a lazy import.
- Code that waits runs under `allow_fork()`, as everything in `wids.waiting` does. Those are the
  safe points, so a fork never waits for a download.
- State that a child must not share, wids' own locks included, comes from `per_process`. A safe
  point may lie inside such a lock, since the child gets a new one.
- `lazy_property` replaces `functools.cached_property`, which before Python 3.12 holds one lock for
  all instances while it computes, across safe points too.

A thread that stays on one instruction for a second is blocked: in a library's socket, on the disk,
or on something that the forking thread holds. It cannot reach a safe point, and is not waited for.
An import that wids began is always waited for, even outside `delay_fork()`.
"""

# The last hook to be registered runs first. Those of concurrent.futures and logging take locks that
# a thread may need on its way to a safe point, so they must be registered before ours.
import concurrent.futures.thread  # noqa: F401
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ContextDecorator, suppress
from types import FrameType
from typing import Any, Generic, TypeVar, overload

# So must filelock's, which would stop a thread halfway through importing huggingface_hub.
with suppress(ImportError):
    import filelock  # noqa: F401

T = TypeVar("T")
logger = logging.getLogger("wids")

_BLOCKED_SECONDS = 1.0
_NOTICE_SECONDS = 10.0
_MAX_DELAY_SECONDS = 120.0
_POLL_SECONDS = 0.001


class _Visit:
    """One thread's time inside the gate, from one safe point to the next."""

    __slots__ = ("depth", "instruction", "since")

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.instruction: object = None
        self.since = 0.0

    def is_blocked(self, frame: FrameType) -> bool:
        if (instruction := (frame.f_code, frame.f_lasti)) != self.instruction:
            self.instruction, self.since = instruction, time.monotonic()
        return time.monotonic() - self.since > _BLOCKED_SECONDS


class _Gate:
    def __init__(self) -> None:
        self.visits: dict[int, _Visit] = {}
        self._closed = threading.Lock()
        self._forking_thread: int | None = None
        self._depth_at_fork = 0

    def enter(self, depth: int) -> None:
        # A thread signs in and then looks at the gate, while a fork closes the gate and then looks
        # at who signed in. So one of the two always sees the other, and entering takes no lock.
        thread = threading.get_ident()
        self.visits[thread] = _Visit(depth)
        while self._closed.locked() and self._forking_thread != thread:
            del self.visits[thread]
            with self._closed:
                pass
            self.visits[thread] = _Visit(depth)

    def leave(self) -> int:
        visit = self.visits.pop(threading.get_ident(), None)
        return visit.depth if visit else 0

    def close(self) -> None:
        # A callback may fork from inside the gate, on two threads at once.
        depth = self.leave()
        self._closed.acquire()
        self._forking_thread, self._depth_at_fork = threading.get_ident(), depth
        if not self._drain(_NOTICE_SECONDS):
            logger.warning("A fork is waiting for threads that are at work in wids.")
            self._drain(_MAX_DELAY_SECONDS - _NOTICE_SECONDS)

    def open_in_parent(self) -> None:
        # Ctrl-C may have ended `close` before it had the lock.
        if self._forking_thread == threading.get_ident():
            self._resume()
            self._closed.release()

    def open_in_child(self) -> None:
        self.visits.clear()
        self._closed = threading.Lock()
        self._resume()

    def _resume(self) -> None:
        if self._depth_at_fork:
            self.visits[threading.get_ident()] = _Visit(self._depth_at_fork)
        self._forking_thread, self._depth_at_fork = None, 0

    def _drain(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._has_busy_threads():
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _has_busy_threads(self) -> bool:
        busy = False
        visits = self.visits.copy()
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        for thread, frame in frames.items():
            running = thread in visits and not visits[thread].is_blocked(frame)
            busy = busy or running or _is_importing_for_wids(frame)
        return busy


def _is_importing_for_wids(frame: FrameType | None) -> bool:
    importing = False
    while frame is not None:
        if importing and str(frame.f_globals.get("__name__")).partition(".")[0] == "wids":
            return True
        importing = importing or frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        frame = frame.f_back
    return False


_gate = _Gate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_gate.close, after_in_parent=_gate.open_in_parent, after_in_child=_gate.open_in_child
    )


class delay_fork(ContextDecorator):
    """Make other threads' forks wait until this block or function ends, or reaches a safe point.

    It nests, and costs about a microsecond. It belongs to the thread, so never yield inside it.
    """

    def __enter__(self) -> None:
        if visit := _gate.visits.get(threading.get_ident()):
            visit.depth += 1
        else:
            _gate.enter(1)

    def __exit__(self, *exception: object) -> None:
        if visit := _gate.visits.get(threading.get_ident()):
            visit.depth -= 1
            if not visit.depth:
                _gate.leave()


class allow_fork:
    """A safe point: a block that waits, or runs a user's code, and holds no lock a child needs."""

    def __enter__(self) -> None:
        self._depth = _gate.leave()

    def __exit__(self, *exception: object) -> None:
        if self._depth:
            _gate.enter(self._depth)


class lazy_property(Generic[T]):
    """`functools.cached_property` with no lock. Threads that race all get the first result."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> "lazy_property[T]": ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> T: ...

    def __get__(self, instance: object, owner: type | None = None) -> "T | lazy_property[T]":
        if instance is None:
            return self
        with delay_fork():
            value: T = vars(instance).setdefault(self._name, self._compute(instance))
        return value
