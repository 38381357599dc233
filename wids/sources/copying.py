"""Copying many spans of an arena into `bytes` objects."""

from functools import cache
from typing import Any

import numpy as np

from wids.arena import Arena
from wids.index.grouping import Ints

_MIN_SPANS = 128
_MAX_MEAN_BYTES = 4096
_PART_BITS = 30
_INLINE_BYTES = 12


def copy_spans(arena: Arena, starts: Ints, sizes: Ints) -> list[bytes]:
    """For many small spans, Arrow makes the objects in half the time that slicing takes.

    Each span must start at a multiple of 16 bytes, as every member does.
    """
    most = min(_MAX_MEAN_BYTES * len(sizes), 1 << _PART_BITS)
    if len(sizes) >= _MIN_SPANS and np.add.reduce(sizes) <= most:
        return _copy_with_arrow(arena, starts, sizes)
    memory, bounds = arena.memory, zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
    return [memory[start:end] for start, end in bounds]


def _copy_with_arrow(arena: Arena, starts: Ints, sizes: Ints) -> list[bytes]:
    """Describe the spans as a `binary_view` array, and ask for its values.

    A view has 16 bytes: the size, then either up to 12 bytes of data, or four bytes of it with a
    buffer's number and an offset. Taking those first bytes also has the processor fetch all the
    spans at once, where a loop would wait for memory at each.
    """
    import pyarrow

    # Taken four bytes in, each span's first bytes land behind its view's size.
    room = np.empty(4 * len(sizes) + 4, np.int32)
    arena.words.view("V16").take(starts >> 4, out=room[1:-3].view("V16"), mode="clip")
    room[:-4:4] = sizes
    places = (starts & (1 << _PART_BITS) - 1) << 32 | starts >> _PART_BITS
    np.putmask(room.view(np.int64)[1:-2:2], sizes > _INLINE_BYTES, places)
    buffers = [None, pyarrow.py_buffer(room), *_parts(arena)[: (arena.end >> _PART_BITS) + 1]]
    array = pyarrow.Array.from_buffers(pyarrow.binary_view(), len(sizes), buffers, 0)
    values: list[bytes] = array.to_pylist()
    return values


@cache
def _parts(arena: Arena) -> list[Any]:
    """A view's offset has 32 bits, so a buffer begins at each GiB."""
    import pyarrow

    whole = pyarrow.py_buffer(arena.memory)
    return [whole.slice(start) for start in range(0, len(whole), 1 << _PART_BITS)]
