"""Copying many spans of one buffer into `bytes` objects."""

import mmap
from functools import cache
from typing import Any

import numpy as np

from wids.index.grouping import Ints

_MIN_SPANS = 128
_MAX_MEAN_BYTES = 4096
_MAX_SPAN_BYTES = 1 << 30
_PART_BITS = 30
_INLINE_BYTES = 12


def copy_spans(memory: mmap.mmap, starts: Ints, sizes: Ints) -> list[bytes]:
    """For many small spans, Arrow makes the objects in half the time that slicing takes."""
    if len(sizes) >= _MIN_SPANS and sizes.sum() <= min(
        _MAX_MEAN_BYTES * len(sizes), _MAX_SPAN_BYTES
    ):
        return _copy_with_arrow(memory, starts, sizes)
    bounds = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
    return [memory[start:end] for start, end in bounds]


def _copy_with_arrow(memory: mmap.mmap, starts: Ints, sizes: Ints) -> list[bytes]:
    """Describe the spans as a `binary_view` array, and ask for its values.

    A view is four 32-bit integers: the size, then either up to 12 bytes of data, or four bytes of
    it with a buffer's number and an offset. Gathering those first bytes also has the processor
    fetch all the spans at once, where a loop would wait for memory at each.
    """
    import pyarrow

    windows = np.ndarray(len(memory) - 15, "V16", memory, strides=(1,))
    views = windows[starts - 4].view(np.int32).reshape(-1, 4)
    views[:, 0] = sizes
    places = (starts & (1 << _PART_BITS) - 1) << 32 | starts >> _PART_BITS
    np.copyto(views.view(np.int64)[:, 1], places, where=sizes > _INLINE_BYTES)
    buffers = [None, pyarrow.py_buffer(views), *_parts(memory)]
    values: list[bytes] = pyarrow.Array.from_buffers(
        pyarrow.binary_view(), len(sizes), buffers
    ).to_pylist()
    return values


@cache
def _parts(memory: mmap.mmap) -> list[Any]:
    """A view's offset has 32 bits, so a buffer begins at each GiB."""
    import pyarrow

    whole = pyarrow.py_buffer(memory)
    return [whole.slice(start) for start in range(0, len(memory), 1 << _PART_BITS)]
