"""Limits and checks for the samplers' arguments."""

import operator
from typing import SupportsIndex

# Positions must stay exact as floats, and their sums must fit in 64 bits.
MAX_SAMPLES = 2**48
MAX_EPOCH = 2**48
MAX_RANKS = 2**24


def integer(name: str, value: SupportsIndex, low: int = 0, high: int = MAX_SAMPLES) -> int:
    """Return `value` as a Python int, or raise an error that names the argument."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}.") from None
    if not low <= number <= high:
        raise ValueError(f"{name} must be from {low:,} to {high:,}, not {number:,}.")
    return number


def checked_seed(seed: int) -> int:
    return integer("seed", seed, -(2**63), 2**64 - 1)
