"""Values to bytes: the mirror of the default decoders."""

import gzip
import io
import json
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import numpy as np

from wids.dataset import formats

Encode = Callable[[Any], bytes]

_STORED = (bytes, bytearray, memoryview, io.BytesIO)
_GZIP_MAGIC = b"\x1f\x8b"
_IMAGE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95},
    "WEBP": {"lossless": True, "exact": True},
}


def encoder_for(field: str) -> Encode:
    """The function from a value of this field to its bytes. Bytes are stored as they are."""
    inner, _, ending = field.lower().rpartition(".")
    if ending == "gz" and inner:
        return partial(_encode_gzip, encoder_for(inner))
    encode = _ENCODERS.get(ending) or partial(_encode_other, ending)

    def encode_unless_stored(value: Any) -> bytes:
        if not isinstance(value, _STORED):
            return encode(value)
        return value.getvalue() if isinstance(value, io.BytesIO) else bytes(value)

    return encode_unless_stored


def _encode_gzip(encode: Encode, value: Any) -> bytes:
    data = encode(value)
    if isinstance(value, _STORED) and data.startswith(_GZIP_MAGIC):
        return data
    # gzip.compress would record the operating system, in some versions of Python.
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6, mtime=0) as file:
        file.write(data)
    return buffer.getvalue()


def _encode_text(value: Any) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"it takes a str or bytes, not {type(value).__name__}")
    return value.encode()


def _encode_label(value: Any) -> bytes:
    return b"%d" % (int(value) if isinstance(value, str) else operator.index(value))


def _as_builtin(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"it cannot hold a {type(value).__name__}")
    return value.tolist()


# msgspec is faster, but would write NaN as null.
_to_json = json.JSONEncoder(separators=(",", ":"), default=_as_builtin).encode


def _encode_npy(value: Any) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, value, allow_pickle=False)
    return buffer.getvalue()


def _encode_torch(value: Any) -> bytes:
    from wids.pytorch import require_torch

    torch, buffer = require_torch(), io.BytesIO()
    is_tensor = type(value) is torch.Tensor
    # A slice would be saved with all of the tensor that it was cut from.
    torch.save(value.detach().clone() if is_tensor else value, buffer)
    if not is_tensor:
        try:
            formats.decode_torch(buffer.getvalue())
        except Exception as error:
            raise TypeError("it takes tensors and plain containers, which load safely") from error
    return buffer.getvalue()


def _encode_safetensors(value: Any) -> bytes:
    from safetensors.torch import save

    return save(value)


def _encode_other(ending: str, value: Any) -> bytes:
    from PIL import Image

    image_format = Image.registered_extensions().get(f".{ending}")
    if image_format is None or image_format not in Image.SAVE:
        return _encode_text(value)
    if isinstance(value, np.ndarray):
        if value.dtype not in (np.uint8, np.uint16, np.bool_):
            raise TypeError(f"it takes pixels of uint8, not {value.dtype}")
        value = Image.fromarray(value)
    if not isinstance(value, Image.Image):
        raise TypeError(f"it takes a PIL image, an array or bytes, not {type(value).__name__}")
    buffer = io.BytesIO()
    value.save(buffer, image_format, **_IMAGE_OPTIONS.get(image_format, {}))
    return buffer.getvalue()


_ENCODERS: dict[str, Encode] = {
    "txt": _encode_text,
    "text": _encode_text,
    "cls": _encode_label,
    "cls2": _encode_label,
    "json": lambda value: _to_json(value).encode(),
    "npy": _encode_npy,
    "mp": partial(msgspec.msgpack.encode, enc_hook=_as_builtin),
    "pt": _encode_torch,
    "pth": _encode_torch,
    "safetensors": _encode_safetensors,
}
