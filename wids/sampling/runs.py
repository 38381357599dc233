"""Runs of consecutive or equal integers, without a Python loop."""

import numpy as np

from wids.ints import Ints


def runs(starts: Ints, counts: Ints) -> Ints:
    """Return `range(start, start + count)` for each pair, end to end."""
    offsets: Ints = (starts - np.cumsum(counts) + counts).repeat(counts)
    return offsets + np.arange(len(offsets))


def run_starts(values: Ints) -> Ints:
    """Return where each run of equal values starts. No value is negative."""
    return np.flatnonzero(np.diff(values, prepend=-1))
