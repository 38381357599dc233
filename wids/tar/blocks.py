"""Looking at many tar blocks at once: which of them may be headers, and what their bytes sum to."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wids.ints import Ints
from wids.tar.header import BLOCK

_MAGIC_AT, _CHECKSUM_AT = 257, 148
_USTAR = int.from_bytes(b"usta", "little")


class Headers(NamedTuple):
    blocks: bytes
    rows: Ints
    """Each header's place in `blocks`, counted in blocks."""
    sums: NDArray[np.uint16]
    """What each one's checksum should be. One that overflows is left to the complete parser."""

    @classmethod
    def at(cls, blocks: bytes, rows: Ints) -> "Headers":
        # Few and long calls, since on a second thread each one has to wait for the GIL.
        headers = column(blocks, 0, f"V{BLOCK}").take(rows).view(np.uint8).reshape(-1, BLOCK)
        headers[:, _CHECKSUM_AT : _CHECKSUM_AT + 8].view(np.uint64)[:] = 0x2020202020202020
        return cls(blocks, rows, np.add.reduce(headers, axis=1, dtype=np.uint16))

    @classmethod
    def by_magic(cls, blocks: bytes) -> "Headers":
        """The blocks that say "ustar". A member's data may too, and v7 headers do not."""
        return cls.at(blocks, (column(blocks, _MAGIC_AT, "<u4") == _USTAR).nonzero()[0])

    def take(self, which: NDArray[np.bool_] | slice) -> "Headers":
        return Headers(self.blocks, self.rows[which], self.sums[which])


def column(blocks: bytes, at: int, dtype: str) -> NDArray[Any]:
    """A view of the same field in every whole block."""
    count = len(blocks) // BLOCK
    return np.ndarray(count, dtype, blocks, at if count else 0, (BLOCK,))


def copy_parts(blocks: bytes, rows: Ints, at: int, size: int) -> NDArray[np.void]:
    """`size` bytes from `at` in each of these blocks. `size` must divide a block evenly.

    Bytes that lie whole blocks apart compete for the same few sets of the CPU's caches, so they are
    copied together before they are looked at.
    """
    count = max(0, len(blocks) - at) // size
    return np.frombuffer(blocks, f"V{size}", count, at if count else 0).take(rows * (BLOCK // size))
