"""Copying and hashing many spans of one buffer."""

import mmap
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from wids.ints import Ints
from wids.tar.header import BLOCK

_MIN_SPANS = 128
_MAX_MEAN_BYTES = 4096
_PART_BITS = 30
_OFFSET_MASK = (1 << _PART_BITS) - 1 << 32
_INLINE_BYTES = 12
_after_header = itemgetter(slice(BLOCK, None))
_VIEW = np.dtype("V16")


class Memory(NamedTuple):
    """Members with their headers. Each starts at a multiple of 512 bytes, as in its tar."""

    buffer: mmap.mmap | bytes
    words: NDArray[np.uint64]
    """The same bytes."""
    end: int
    """No member lies beyond this, and a block of the buffer is left after it."""


def copy_spans(memory: Memory, starts: Ints, sizes: Ints) -> list[bytes]:
    if are_many_and_small(sizes):
        values: list[bytes] = view_spans(memory, starts, sizes).to_pylist()
        return values
    buffer, bounds = memory.buffer, zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
    return [buffer[start:end] for start, end in bounds]


def copy_and_hash(
    memory: Memory, starts: Ints, sizes: Ints
) -> tuple[list[bytes], NDArray[np.uint64]]:
    """Members' bytes, and the hash of each with the header before it."""
    if are_many_and_small(sizes):
        hashed = copy_spans(memory, starts - BLOCK, sizes + BLOCK)
        found = np.fromiter(map(xxh3_64_intdigest, hashed), np.uint64, len(sizes))
        return list(map(_after_header, hashed)), found
    # Each is hashed right after it is copied, while it is still in the CPU's cache.
    buffer, view, values, hashes = memory.buffer, memoryview(memory.buffer), [], []
    for start, end in zip(starts.tolist(), (starts + sizes).tolist(), strict=True):
        values.append(buffer[start:end])
        hashes.append(xxh3_64_intdigest(view[start - BLOCK : end]))
    return values, np.array(hashes, np.uint64)


def are_many_and_small(sizes: Ints, largest: int = 0) -> bool:
    """For those, Arrow makes the `bytes` objects in half the time that slicing takes.

    If the caller knows that none is above `largest`, that may spare adding them up.
    """
    count = len(sizes)
    most = min(_MAX_MEAN_BYTES * count, 1 << _PART_BITS)
    return count >= _MIN_SPANS and (0 < largest * count <= most or np.add.reduce(sizes) <= most)


def view_spans(memory: Memory, starts: Ints, sizes: Ints) -> Any:
    """Describe the spans as a `binary_view` array of Arrow, if they `are_many_and_small`.

    A view has 16 bytes: the size, then either up to 12 bytes of data, or four bytes of it with a
    buffer's number and an offset. Taking those first bytes also has the processor fetch all the
    spans at once, where a loop would wait for memory at each.
    """
    import pyarrow

    # Taken four bytes in, each span's first bytes land behind its view's size.
    views = np.empty(4 * len(sizes) + 4, np.int32)
    memory.words.view(_VIEW).take(starts >> 4, out=views[1:-3].view(_VIEW), mode="clip")
    views[:-4:4] = sizes
    # An offset has 32 bits, so a buffer begins at each GiB.
    places = starts << 32 & _OFFSET_MASK | starts >> _PART_BITS
    np.putmask(views.view(np.int64)[1:-2:2], sizes > _INLINE_BYTES, places)
    make_parts = _parts if isinstance(memory.buffer, mmap.mmap) else _parts.__wrapped__
    buffers = [None, pyarrow.py_buffer(views), *make_parts(memory.buffer, memory.end >> _PART_BITS)]
    return pyarrow.Array.from_buffers(pyarrow.binary_view(), len(sizes), buffers, 0)


@lru_cache(1)
def _parts(buffer: mmap.mmap | bytes, last: int) -> list[Any]:
    import pyarrow

    whole = pyarrow.py_buffer(buffer)
    return [whole.slice(number << _PART_BITS) for number in range(last + 1)]
