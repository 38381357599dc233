"""Where random crops get their random numbers."""

import os
import random
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from itertools import count

from wids.crops import Draw

_WORDS = struct.Struct("<16I")


class _ThisThread(threading.local):
    """The seed is thread-local, since a subclass's `__getitem__` would not pass an argument on."""

    seed: int | None = None
    repeats: dict[object, int]


_this_thread = _ThisThread()


@contextmanager
def seeded_crops(seed: int) -> Iterator[None]:
    """Make this thread's crops depend only on `seed`, the sample, and how often that has come."""
    _this_thread.seed, _this_thread.repeats = seed, {}
    try:
        yield
    finally:
        _this_thread.seed = None


def draws_for(index: int | None) -> Draw:
    """The random numbers for the sample at `index`."""
    if _this_thread.seed is not None:
        repeat = _this_thread.repeats[index] = _this_thread.repeats.get(index, -1) + 1
        return _numbers(f"{_this_thread.seed} {index} {repeat}").__next__
    # A DataLoader seeds `random` anew in each worker and epoch, but alike on all the ranks of a
    # program that gives them one torch seed. Their samples and variables tell those apart.
    ranks = os.environ.get("RANK"), os.environ.get("LOCAL_RANK")
    return _numbers(f"{random.getrandbits(64)} {index} {ranks}").__next__


def _numbers(key: str) -> Iterator[float]:
    """A hash is quicker to start than a `random.Random`, and the same in every Python version."""
    for block in count():
        for word in _WORDS.unpack(blake2b(f"{key} {block}".encode()).digest()):
            yield word / 2**32
