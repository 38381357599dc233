"""Keyed shuffles that can be evaluated at any place without storing them.

Checkpoints depend on every bit of these results, so they use wrapping integer arithmetic alone:
NumPy does not promise that its generators stay the same between versions.
"""

from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from wids.ints import Ints

Keys = NDArray[np.uint64]

# The constants of SplitMix64.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)
_HALF = np.uint64(32)
_ROUND_PAIRS = 3


def make_key(*parts: int | str) -> int:
    """Return a 64-bit key. Unlike a sum, it tells seed 0 in epoch 1 from seed 1 in epoch 0."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


def hashes(numbers: Ints, key: int) -> Keys:
    """Return 64 random-looking bits for each number. Different numbers get different bits."""
    bits: Keys = numbers.view(np.uint64) * _GOLDEN + np.uint64(key)
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return bits ^ (bits >> np.uint64(31))


def permute(places: Ints, sizes: Ints, keys: Keys) -> Ints:
    """Send each place through the permutation of `range(size)` that its key names.

    `sizes` and `keys` hold one value for each place, or one for all.
    """
    result = _feistel(places, sizes, keys)
    # The network permutes a slightly larger range. Applying it again leads back inside.
    while len(outside := np.flatnonzero(result >= sizes)):
        result[outside] = _feistel(
            result[outside], sizes.take(outside, mode="clip"), keys.take(outside, mode="clip")
        )
    return result


def _feistel(places: Ints, sizes: Ints, keys: Keys) -> Ints:
    """Permute a grid of about sqrt(size) rows, whose width is a power of two, without division."""
    one = np.uint64(1)
    width_bits = (np.frexp(sizes)[1] >> 1).astype(np.uint64)
    column_mask = (one << width_bits) - one
    height = (sizes.view(np.uint64) + column_mask) >> width_bits
    row = places.view(np.uint64) >> width_bits
    column = places.view(np.uint64) & column_mask
    for _ in range(_ROUND_PAIRS):
        keys = keys + _GOLDEN
        row += _scramble(column + keys) * height >> _HALF
        # A row that is already inside the grid wraps around here, and so loses the comparison.
        np.minimum(row, row - height, out=row)
        column ^= _scramble(row ^ ~keys) & column_mask
    cells: Keys = row << width_bits | column
    return cells.view(np.int64)


def _scramble(bits: Keys) -> Keys:
    """Turn `bits`, in place, into 32 random-looking bits."""
    bits *= _FIRST
    bits ^= bits >> _HALF
    bits *= _SECOND
    bits >>= _HALF
    return bits
