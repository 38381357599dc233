"""Bringing a batch into the processor's cache before Python reads it.

A warm read of a small sample mostly waits for memory, one miss after another. NumPy's gather keeps
many misses in flight, but works on one array, and a batch lies in many maps. So it is given an
array over the whole address space. What it loads is thrown away: no result depends on it.
"""

import mmap
import struct
import sys
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
from numpy.typing import NDArray

from wids.index.stored import SPAN_BYTES, ShardIndex

_MIN_BATCH = 32
_ORIGIN = 8
"""The address of the array's first byte, since NumPy takes no null pointer."""
_INTERFACE = {"data": (_ORIGIN, True), "shape": (sys.maxsize >> 6 & -8,), "typestr": "|u1"}
_BYTES = np.asarray(SimpleNamespace(__array_interface__=_INTERFACE))
_WORDS = _BYTES.view("<i8")
_ADDRESSES = struct.Struct("7q")
_ZERO = np.zeros(1, np.int64)


def _address(buffer: object) -> int:
    return int(np.frombuffer(buffer, np.uint8).ctypes.data) - _ORIGIN  # type: ignore[call-overload]


NOWHERE = _ADDRESSES.pack(0, 0, _address(_ZERO), 0, *[_address(_ZERO) // 8] * 3)
"""For shards that have no map, or records of several sizes."""


def addresses(index: ShardIndex, data: object, first: int, places: Sequence[int]) -> bytes:
    """Where a shard's data and records lie. Valid while both are held, as `Shard` holds them."""
    if not places or not isinstance(data, mmap.mmap):
        return NOWHERE
    records = _address(index.buffer) + index.offsets[1]
    members = places[0], places[len(places) // 2], places[-1]
    starts = [(records + SPAN_BYTES * place) // 8 for place in members]
    stride = index.about.record_bytes // 8
    return _ADDRESSES.pack(first, stride, _address(data), len(data) - 1, *starts)


def preload(addresses: list[bytes], indices: NDArray[np.int64], members: int | None) -> None:
    """Touch each sample's record, and the beginnings of up to three of its members."""
    if len(indices) >= _MIN_BATCH and sys.maxsize > 1 << 32:
        table = np.frombuffer(b"".join(addresses), np.int64).reshape(-1, 7).T
        first, stride, data, last_byte = table[:4]
        starts = _WORDS.take(table[4:][:members] + (indices - first) * stride)
        _BYTES.take(np.minimum(starts, last_byte) + data)
