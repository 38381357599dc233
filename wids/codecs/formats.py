"""Text, numbers, arrays and tensors, to and from bytes. No decoder here lets data run code."""

import gzip
import io
import json
import operator
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from wids.tar.compression import decompress

_parse_strict_json = msgspec.json.Decoder().decode


def decode_text(data: bytes) -> str:
    text = data.removeprefix(BOM_UTF8).decode()
    return text.replace("\r\n", "\n") if "\r" in text else text


def decode_texts(column: list[bytes]) -> Iterator[str]:
    """One search of the whole column usually shows that the built-in gives the same."""
    joined = b"".join(column)
    is_plain = b"\r" not in joined and BOM_UTF8[:1] not in joined
    return map(bytes.decode if is_plain else decode_text, column)


def encode_text(value: Any) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"it takes a str or bytes, not {type(value).__name__}")
    return value.encode()


def decode_label(data: bytes) -> int:
    return int(data.removeprefix(BOM_UTF8))


def decode_labels(column: list[bytes]) -> Iterator[int]:
    return map(int if b"".join(column).isascii() else decode_label, column)


def encode_label(value: Any) -> bytes:
    return b"%d" % (int(value) if isinstance(value, str) else operator.index(value))


def decode_json(data: bytes) -> Any:
    try:
        return _parse_strict_json(data)
    except msgspec.DecodeError:
        # Several times slower, but it takes all that Python writes, such as NaN.
        return json.loads(data)


def _as_builtin(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"it cannot hold a {type(value).__name__}")
    return value.tolist()


# msgspec is faster, but would write NaN as null.
_to_json = json.JSONEncoder(separators=(",", ":"), default=_as_builtin).encode


def encode_json(value: Any) -> bytes:
    return _to_json(value).encode()


def encode_msgpack(value: Any) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_as_builtin)


def show_json(value: Any) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False, default=repr, skipkeys=True)


def decode_npy(data: bytes) -> Any:
    return np.load(io.BytesIO(data), allow_pickle=False)


def encode_npy(value: Any) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, value, allow_pickle=False)
    return buffer.getvalue()


def show_array(value: Any) -> str:
    return f"{value.dtype} {value.shape}\n{value}"


def decode_torch(data: bytes) -> Any:
    from wids.pytorch import require_torch

    # A tensor saved from a GPU must not start CUDA in a DataLoader worker.
    return require_torch().load(io.BytesIO(data), map_location="cpu", weights_only=True)


def encode_torch(value: Any) -> bytes:
    from wids.pytorch import require_torch

    torch, buffer = require_torch(), io.BytesIO()
    is_tensor = type(value) is torch.Tensor
    # A slice would be saved with all of the tensor that it was cut from.
    torch.save(value.detach().clone() if is_tensor else value, buffer)
    if not is_tensor:
        try:
            decode_torch(buffer.getvalue())
        except Exception as error:
            raise TypeError("it takes tensors and plain containers, which load safely") from error
    return buffer.getvalue()


def decode_safetensors(data: bytes) -> Any:
    try:
        from safetensors.torch import load
    except ImportError as error:
        raise ImportError("install the extras: wids[torch,safetensors]") from error
    return load(data)


def encode_safetensors(value: Any) -> bytes:
    from safetensors.torch import save

    return save(value)


def decode_gzip(data: bytes) -> bytes:
    return b"".join(decompress(io.BytesIO(data), "gzip", len(data)))


def encode_gzip(data: bytes) -> bytes:
    # gzip.compress would record the operating system, in some versions of Python.
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6, mtime=0) as file:
        file.write(data)
    return buffer.getvalue()
