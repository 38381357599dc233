"""Arrays and tensors, to and from bytes. Data runs no code here without `allow_pickle`."""

import io
import math
import pickle
import struct
import zipfile
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wids import limits
from wids.codecs.formats import require_extra

_FIRST_SAFE_TORCH = "2.10"
"""Before it, `weights_only` can be bypassed: GHSA-53q9-r3pm-6pq6 and GHSA-63cw-57p8-fm3p."""
_IF_TRUSTED = "If you trust the data, pass decode(allow_pickle=True)"

_NPY_MAGIC, _NPY_START_BYTES = b"\x93NUMPY\x01\x00", 10  # version 1, then the header's length

_TENBIN_CHUNK = struct.Struct("<8sq")  # magic, length
_TENBIN_MAGIC, _TENBIN_ALIGNMENT = b"~TenBin~", 64
_TENBIN_TYPES = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")


def decode_npy(data: bytes, allow_pickle: bool = False) -> Any:
    end = _NPY_START_BYTES + int.from_bytes(data[8:_NPY_START_BYTES], "little")
    if layout := data.startswith(_NPY_MAGIC) and _npy_layout(data[:end]):
        shape, dtype, size = layout
        if len(data) == end + size:
            return np.ndarray(shape, dtype, data, end).copy()
    return np.load(io.BytesIO(data), allow_pickle=allow_pickle)


@lru_cache(1024)
def _npy_layout(header: bytes) -> tuple[tuple[int, ...], np.dtype[Any], int] | None:
    """The shape, type and bytes of a plain array. `np.load` spends its time on the header."""
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(io.BytesIO(header[8:]))
    is_plain = not is_fortran and dtype.kind in "biufc" and min(shape, default=0) >= 0
    return (shape, dtype, math.prod(shape) * dtype.itemsize) if is_plain else None


def encode_npy(value: Any) -> bytes:
    if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
        raise TypeError("it cannot hold a mask. Store .filled() and .mask as two fields")
    buffer = io.BytesIO()
    np.save(buffer, value, allow_pickle=False)
    return buffer.getvalue()


def show_array(value: Any) -> str:
    return f"{value.dtype} {value.shape}\n{value}"


def decode_npz(data: bytes, allow_pickle: bool = False) -> dict[str, Any]:
    with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=allow_pickle) as archive:
        members = archive.zip.infolist() if archive.zip else []
        limits.check_expansion(sum(member.file_size for member in members), len(data))
        return dict(archive)


def encode_npz(value: Any) -> bytes:
    if not (isinstance(value, Mapping) and all(isinstance(name, str) for name in value)):
        raise TypeError(f"it takes a dict of named arrays, not {type(value).__name__}")
    buffer = io.BytesIO()
    # np.savez takes the names as keyword arguments, so it fails on one called "file".
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in value.items():
            member = zipfile.ZipInfo(f"{name}.npy")  # dated 1980, not now
            archive.writestr(member, encode_npy(array), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def decode_tenbin(data: bytes) -> list[NDArray[Any]]:
    """WebDataset's list of arrays: for each, a chunk of type, name and shape, and one of values."""
    chunks = list(_tenbin_chunks(data))
    arrays = []
    for header, values in zip(chunks[::2], chunks[1::2], strict=True):
        code, _, rank = struct.unpack_from("<8s8sq", header)
        if (kind := code.rstrip(b"\0").decode()) not in _TENBIN_TYPES:
            raise ValueError(f"it holds an array of the unknown type {kind!r}")
        shape = struct.unpack_from(f"<{rank}q", header, 24)
        arrays.append(np.frombuffer(values, f"<{kind}").reshape(shape).copy())
    return arrays


def _tenbin_chunks(data: bytes) -> Iterator[memoryview]:
    offset = 0
    while offset < len(data):
        magic, size = _TENBIN_CHUNK.unpack_from(data, offset)
        offset += _TENBIN_CHUNK.size
        if magic != _TENBIN_MAGIC or not 0 <= size <= len(data) - offset:
            raise ValueError(f"it is cut, or no tenbin data, at byte {offset - _TENBIN_CHUNK.size}")
        yield memoryview(data)[offset : offset + size]
        offset += size + -size % _TENBIN_ALIGNMENT


def encode_tenbin(value: Any) -> bytes:
    parts: list[bytes] = []
    for array in map(np.asarray, value if isinstance(value, list | tuple) else [value]):
        if (kind := array.dtype.str[1:]) not in _TENBIN_TYPES:
            raise TypeError(f"it takes arrays of integers or floats, not of {array.dtype}")
        header = struct.pack(f"<8s8xq{array.ndim}q", kind.encode(), array.ndim, *array.shape)
        for chunk in (header, array.astype(f"<{kind}", copy=False).tobytes()):
            padding = bytes(-len(chunk) % _TENBIN_ALIGNMENT)
            parts += _TENBIN_CHUNK.pack(_TENBIN_MAGIC, len(chunk)), chunk, padding
    return b"".join(parts)


def decode_torch(data: bytes, allow_pickle: bool = False) -> Any:
    from wids.pytorch import require_torch

    torch = require_torch()
    if not (allow_pickle or _loads_safely(torch)):
        raise ValueError(
            f"torch {torch.__version__} lets a file run code even with weights_only. Install "
            f"torch {_FIRST_SAFE_TORCH} or later. {_IF_TRUSTED}"
        )
    try:
        # A tensor saved from a GPU must not start CUDA in a DataLoader worker.
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=not allow_pickle)
    except pickle.UnpicklingError as error:
        if allow_pickle:
            raise
        # Torch's own message advises arguments that nobody can pass from here.
        raise ValueError(
            f"it is damaged, or holds more than tensors and plain containers. {_IF_TRUSTED}"
        ) from error


def encode_torch(value: Any) -> bytes:
    from wids.pytorch import require_torch

    torch, buffer = require_torch(), io.BytesIO()
    is_tensor = type(value) is torch.Tensor
    # A slice would be saved with all of the tensor that it was cut from.
    torch.save(value.detach().clone() if is_tensor else value, buffer)
    if not is_tensor and _loads_safely(torch):
        try:
            decode_torch(buffer.getvalue())
        except Exception as error:
            raise TypeError("it takes tensors and plain containers, which load safely") from error
    return buffer.getvalue()


def _loads_safely(torch: Any) -> bool:
    return bool(torch.torch_version.TorchVersion(torch.__version__) >= _FIRST_SAFE_TORCH)


def decode_safetensors(data: bytes) -> Any:
    return require_extra("safetensors.torch", "torch,safetensors").load(data)


def encode_safetensors(value: Any) -> bytes:
    return bytes(require_extra("safetensors.torch", "torch,safetensors").save(value))
