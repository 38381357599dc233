"""The codec for each file ending. Reading, writing and previews all look here."""

import io
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec

from wids.codecs import formats
from wids.codecs.images import ImageDecoder, encode_image, is_image_ending
from wids.fields import normal

Decode = Callable[[bytes], Any]
Encode = Callable[[Any], bytes]


class Codec(NamedTuple):
    decode: Decode | None
    """None leaves the bytes raw."""
    encode: Encode = formats.encode_text
    decode_many: Callable[[list[bytes]], Iterator[Any]] | None = None
    """A faster `map(decode, column)`. Like `map`, it must go on after a value that raised."""
    show: Callable[[Any], str] | None = None
    """A decoded value as text, for previews."""


RAW = Codec(None)

_TEXT = Codec(formats.decode_text, formats.encode_text, formats.decode_texts, str)
_LABEL = Codec(formats.decode_label, formats.encode_label, formats.decode_labels, str)
# Previews leave out tensors, because torch takes seconds to import.
_TORCH = Codec(formats.decode_torch, formats.encode_torch)

CODECS: dict[str, Codec] = {
    "txt": _TEXT,
    "text": _TEXT,
    "cls": _LABEL,
    "cls2": _LABEL,
    "json": Codec(formats.decode_json, formats.encode_json, show=formats.show_json),
    "mp": Codec(msgspec.msgpack.decode, formats.encode_msgpack, show=formats.show_json),
    "npy": Codec(formats.decode_npy, formats.encode_npy, show=formats.show_array),
    "pt": _TORCH,
    "pth": _TORCH,
    "safetensors": Codec(formats.decode_safetensors, formats.encode_safetensors),
}
"""Images are not listed: Pillow says which endings it knows."""


def split_gzip(field: str) -> tuple[str, bool]:
    """A field's name without a final ".gz", and whether it had one after another ending."""
    inner, _, ending = normal(field).rpartition(".")
    return (inner, True) if ending == "gz" and inner else (normal(field), False)


def ending_of(field: str) -> str:
    return normal(field).rpartition(".")[2]


def codec_for(
    field: str, images: ImageDecoder | None = None, own: Mapping[str, Codec] | None = None
) -> Codec:
    """The codec for a field. `own` comes first, and its longest ending wins: "seg.png", "png"."""
    parts = normal(field).split(".")
    for start in range(len(parts)):
        if own and (codec := own.get(".".join(parts[start:]))):
            return codec
    inner, is_gzip = split_gzip(field)
    if is_gzip:
        return _gzipped(codec_for(inner, images, own))
    ending = parts[-1]
    if ending in CODECS:
        return CODECS[ending]
    if not is_image_ending(ending):
        return RAW
    return Codec(images if images and images.takes(ending) else None, partial(encode_image, ending))


def _gzipped(inner: Codec) -> Codec:
    decode = inner.decode or io.BytesIO
    return Codec(
        lambda data: decode(formats.decode_gzip(data)),
        lambda value: formats.encode_gzip(inner.encode(value)),
        show=inner.show,
    )
