"""Finding values among millions, in flat arrays that workers can share."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from wids.ints import Ints

_HASHED_AT_ONCE = 1 << 15
"""Few enough for the processor's cache."""
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


class Lookup:
    """A sorted array with a 64-bit word for each value: its hash in the high bits, then its row.

    Arrow's own hash tables last for one call, and take four times the memory.
    """

    def __init__(self, values: pa.LargeBinaryArray) -> None:
        self.values = values
        self._row_bits = len(values).bit_length()
        self._words = _sorted_words(values, self._row_bits)

    def repeated(self) -> pa.Array:
        """The values that occur more than once."""
        hashes = self._words >> self._row_bits
        alike = np.flatnonzero(hashes[1:] == hashes[:-1])
        rows = self._words[np.union1d(alike, alike + 1)] & (1 << self._row_bits) - 1
        counts = self.values.take(np.sort(rows)).value_counts()
        return counts.field("values").filter(pc.greater(counts.field("counts"), 1))

    def find(self, wanted: pa.LargeBinaryArray) -> Ints:
        """The row of each value, or -1."""
        found = np.full(len(wanted), -1, np.int64)
        if not len(self._words):
            return found
        # Searching in sorted order reads the words in sequence, which suits the CPU's cache.
        bits = max(self._row_bits, len(wanted).bit_length())
        needles = _sorted_words(wanted, bits)
        places, hashes = needles & (1 << bits) - 1, needles >> bits
        at = self._words.searchsorted(hashes << bits)
        # Hashes collide, so the values decide. Those that differ try the next word.
        while len(places):
            words = self._words.take(at, mode="clip")
            is_alike = (words >> bits == hashes) & (at < len(self._words))
            if not is_alike.all():
                places, hashes, at, words = (x[is_alike] for x in (places, hashes, at, words))
            found[places] = words & (1 << self._row_bits) - 1
            if len(places) == len(wanted):  # spare `wanted` a pass in random order
                is_equal = pc.equal(self.values.take(found), wanted).to_numpy(False)
                is_equal = is_equal if is_equal.all() else is_equal[places]
            else:
                tried = self.values.take(found[places])
                is_equal = pc.equal(tried, wanted.take(places)).to_numpy(False)
            left = np.flatnonzero(~is_equal)
            places, hashes, at = places[left], hashes[left], at[left] + 1
            found[places] = -1
        return found


def _sorted_words(values: pa.LargeBinaryArray, row_bits: int) -> Ints:
    words = np.empty(len(values), np.int64)
    for start in range(0, len(values), _HASHED_AT_ONCE):
        hashes = _hashes(values.slice(start, _HASHED_AT_ONCE))
        hashes = (hashes >> np.uint64(row_bits + 1) << np.uint64(row_bits)).view(np.int64)
        words[start : start + len(hashes)] = hashes | np.arange(start, start + len(hashes))
    if values.null_count:
        words = words[values.is_valid().to_numpy(False)]
    words.sort()
    return words


def _hashes(values: pa.LargeBinaryArray) -> NDArray[np.uint64]:
    """A multiplicative hash, eight bytes a step. A call of xxhash for each is ten times slower."""
    _, offsets, data = values.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(values) + 1, 8 * values.offset)
    padded = b"".join([data[bounds[0] : bounds[-1]] if data else b"", bytes(8)])
    word_at: NDArray[Any] = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    starts, lengths = bounds[:-1] - bounds[0], np.diff(bounds)
    hashes = lengths.astype(np.uint64) * _MULTIPLIER
    unfinished: Any = slice(None)
    while len(lengths):
        mixed = (
            hashes[unfinished] ^ word_at[starts] & _LOW_BYTES[lengths.clip(0, 8)]
        ) * _MULTIPLIER
        hashes[unfinished] = mixed ^ mixed >> np.uint64(32)
        if not (is_longer := lengths > 8).all():
            unfinished = np.arange(len(hashes))[unfinished][is_longer]
            starts, lengths = starts[is_longer], lengths[is_longer]
        starts, lengths = starts + 8, lengths - 8
    return hashes * _MULTIPLIER
