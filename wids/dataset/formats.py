"""The default decoders for everything but images. None of them lets data run code."""

import io
import json
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from wids.tar.compression import decompress

Convert = Callable[[bytes], Any]

_parse_strict_json = msgspec.json.Decoder().decode


def decode_text(data: bytes) -> str:
    text = data.removeprefix(BOM_UTF8).decode()
    return text.replace("\r\n", "\n") if "\r" in text else text


def decode_label(data: bytes) -> int:
    return int(data.removeprefix(BOM_UTF8))


def decode_json(data: bytes) -> Any:
    try:
        return _parse_strict_json(data)
    except msgspec.DecodeError:
        # Several times slower, but it takes all that Python writes, such as NaN.
        return json.loads(data)


def decode_npy(data: bytes) -> Any:
    return np.load(io.BytesIO(data), allow_pickle=False)


def decode_torch(data: bytes) -> Any:
    from wids.pytorch import require_torch

    # A tensor saved from a GPU must not start CUDA in a DataLoader worker.
    return require_torch().load(io.BytesIO(data), map_location="cpu", weights_only=True)


def decode_safetensors(data: bytes) -> Any:
    try:
        from safetensors.torch import load
    except ImportError as error:
        raise ImportError("install the extras: wids[torch,safetensors]") from error
    return load(data)


def gunzip(data: bytes) -> bytes:
    return b"".join(decompress(io.BytesIO(data), "gzip", len(data)))


DECODERS: dict[str, Convert] = {
    "txt": decode_text,
    "text": decode_text,
    "cls": decode_label,
    "cls2": decode_label,
    "json": decode_json,
    "npy": decode_npy,
    "mp": msgspec.msgpack.decode,
    "pt": decode_torch,
    "pth": decode_torch,
    "safetensors": decode_safetensors,
}

SHORTCUTS: dict[Convert, Convert] = {decode_label: int, decode_json: _parse_strict_json}
"""Built-ins that give the same value wherever they succeed, without the cost of a Python call."""
