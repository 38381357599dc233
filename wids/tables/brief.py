"""Working through local shards on the calling thread, for as long as each is brief.

Such work is nearly all Python, so threads that share it only pass the GIL back and forth. The page
faults need no GIL, and a second thread takes those in one call for several shards.
"""

from collections.abc import Callable, Iterator, Sequence
from time import monotonic
from typing import TypeVar

import numpy as np

from wids import arena
from wids.ints import Ints
from wids.process import ThreadPool, usable_cores

R = TypeVar("R")

_BRIEF_SECONDS = 0.01
_ALLOWED_DELAYS = 10
"""Shards may fall this many times `_BRIEF_SECONDS` behind that pace, so one stall ends nothing."""
_SHARDS_AHEAD = 8


def while_brief(
    work: Callable[[int], R], numbers: Sequence[int], pages_of: Callable[[int], list[Ints]]
) -> Iterator[R]:
    """`map`, but it stops early once the shards prove slow.

    `pages_of` gives places in `arena.SHARDS` that `work` is going to read.
    """
    behind, looked_to, has_second_core = 0.0, 0, usable_cores() > 1
    most_behind = _ALLOWED_DELAYS * _BRIEF_SECONDS
    with ThreadPool(1) as pool:
        for at, number in enumerate(numbers):
            began = monotonic()
            # Few at first, since opening a shard may turn out to mean scanning or unpacking it.
            ahead = min(at, _SHARDS_AHEAD)
            if has_second_core and looked_to <= at + ahead:
                first = max(looked_to, at + 1)
                looked_to = first + ahead
                pages = [part for each in numbers[first:looked_to] for part in pages_of(each)]
                # After a long look, the first shard's `stat` is old. If it was cut since, touching
                # its pages would be a SIGBUS.
                if pages and monotonic() - began <= most_behind:
                    # Backward, so that `work` shares the faults if it catches up.
                    pool.submit(arena.SHARDS.words.take, np.concatenate(pages)[::-1] >> 3)
            yield work(number)
            behind = max(0.0, behind + monotonic() - began - _BRIEF_SECONDS)
            if behind > most_behind:
                return
