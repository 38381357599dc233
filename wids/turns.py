"""Threads that run their Python one at a time, and overlap only their long waits.

Every system call and most NumPy calls release the GIL. With a second thread waiting for it, each
becomes a wake-up and a context switch, which cost more than the call.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from wids.process import per_process

_MAX_TURN_SECONDS = 0.005
"""After this, the holder is taken to be blocked on I/O or in C code, and others stop waiting."""


class _Turn:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder: int | None = None
        self._since = 0.0
        self.members: set[int] = set()
        """The threads that are inside `taking_turns`."""

    def take(self) -> None:
        while not self._lock.acquire(timeout=_MAX_TURN_SECONDS):
            if monotonic() > self._since + _MAX_TURN_SECONDS:
                return
        self._holder, self._since = threading.get_ident(), monotonic()

    def give_up(self) -> None:
        if self._holder == threading.get_ident():
            self._holder = None
            self._lock.release()


_turn = per_process(_Turn)


@contextmanager
def taking_turns() -> Iterator[None]:
    """Run while no other thread does, if possible. It is no lock: a wait ends after 5 ms or so."""
    turn = _turn()
    turn.members.add(threading.get_ident())
    try:
        turn.take()
        yield
    finally:
        turn.members.discard(threading.get_ident())
        turn.give_up()


@contextmanager
def out_of_turn() -> Iterator[None]:
    """For one long call that does not hold the GIL. Another thread has its turn meanwhile."""
    turn = _turn()
    turn.give_up()
    yield
    if threading.get_ident() in turn.members:
        turn.take()
