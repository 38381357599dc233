"""Text, numbers and documents, to and from bytes."""

import gzip
import io
import json
import operator
import pickle
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from itertools import chain
from types import ModuleType
from typing import Any

import msgspec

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
    """Plain digits are a JSON array once joined, which spares a call of `int` for each."""
    if b"".join(column).isdigit():
        with suppress(msgspec.DecodeError):  # a leading zero, or an empty member
            labels: list[int] = _parse_strict_json(b"[%b]" % b",".join(column))
            return iter(labels)
    return map(decode_label, column)


def encode_label(value: Any) -> bytes:
    return b"%d" % (int(value) if isinstance(value, str) else operator.index(value))


def decode_json(data: bytes) -> Any:
    try:
        return _parse_strict_json(data)
    except msgspec.DecodeError:
        # Several times slower, but it takes all that Python writes, such as NaN.
        return json.loads(data)


def decode_jsons(column: list[bytes]) -> Iterator[Any]:
    """A Python call for each value would add a quarter to the time."""
    values: list[Any] = []
    with suppress(Exception):  # `extend` keeps the values before it, and the rest get their turn
        values.extend(map(_parse_strict_json, column))
    return chain(values, map(decode_json, column[len(values) :]))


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


def decode_cbor(data: bytes) -> Any:
    return require_extra("cbor2", "cbor").loads(data)


def encode_cbor(value: Any) -> bytes:
    def encode_other(encoder: Any, other: Any) -> None:
        encoder.encode(_as_builtin(other))

    return bytes(require_extra("cbor2", "cbor").dumps(value, default=encode_other))


def encode_pickle(value: Any) -> bytes:
    return pickle.dumps(value, protocol=4)  # the default changes with the version of Python


def require_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"install the extra: wids[{extra}]") from error


def decode_gzip(data: bytes) -> bytes:
    return b"".join(decompress(io.BytesIO(data), "gzip", len(data)))


def encode_gzip(data: bytes) -> bytes:
    # gzip.compress would record the operating system, in some versions of Python.
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6, mtime=0) as file:
        file.write(data)
    return buffer.getvalue()
