"""The codec for each file extension. Reading, writing and previews all look here."""

import io
import pickle
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec

from wids.codecs import arrays, arrow, audio, formats, measures
from wids.codecs.image_encoding import encode_image
from wids.codecs.images import ImageDecoder, is_image_extension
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
    measure: measures.Measure | None = None
    """Reads sizes or durations from the header, for `table`."""
    decode_arrow: Callable[[Any], Any] | None = None
    """Decodes a whole `binary` array to a list or an array, or else returns None."""


RAW = Codec(None)

_TEXT = Codec(
    formats.decode_text,
    formats.encode_text,
    formats.decode_texts,
    str,
    decode_arrow=arrow.decode_texts,
)
_LABEL = Codec(
    formats.decode_label,
    formats.encode_label,
    formats.decode_labels,
    str,
    decode_arrow=arrow.decode_labels,
)
# Previews leave out tensors, because torch takes seconds to import.
_TORCH = Codec(arrays.decode_torch, arrays.encode_torch)

CODECS: dict[str, Codec] = {
    "txt": _TEXT,
    "text": _TEXT,
    "cls": _LABEL,
    "cls2": _LABEL,
    "json": Codec(
        formats.decode_json, formats.encode_json, formats.decode_jsons, formats.show_json
    ),
    "mp": Codec(msgspec.msgpack.decode, formats.encode_msgpack, show=formats.show_json),
    "npy": Codec(arrays.decode_npy, arrays.encode_npy, None, arrays.show_array, measures.ARRAY),
    "pt": _TORCH,
    "pth": _TORCH,
    "safetensors": Codec(arrays.decode_safetensors, arrays.encode_safetensors),
}
"""Images are not listed: Pillow says which extensions it knows."""


def _text_or(encode: Encode, value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else encode(value)


# People also give names such as "id", "msg" and "image" to plain text, so a str stays text there.
JPEG_ALIASES = ("img", "image")
_NUMBER = _LABEL._replace(encode=partial(_text_or, formats.encode_label))
_JPEG = Codec(None, partial(_text_or, partial(encode_image, "jpg")), measure=measures.IMAGE)

ON_REQUEST: dict[str, Codec] = {
    **dict.fromkeys(("transcript", "html", "htm"), _TEXT),
    **dict.fromkeys(("class", "count", "index", "inx", "id"), _NUMBER),
    "jsn": CODECS["json"],
    "msgpack": CODECS["mp"],
    "msg": CODECS["mp"]._replace(encode=partial(_text_or, formats.encode_msgpack)),
    "cbor": Codec(formats.decode_cbor, formats.encode_cbor),
    "npz": Codec(arrays.decode_npz, arrays.encode_npz),
    **dict.fromkeys(("ten", "tb", "tenbin"), Codec(arrays.decode_tenbin, arrays.encode_tenbin)),
    **{
        extension: Codec(
            audio.decode_audio, partial(audio.encode_audio, extension), measure=measures.AUDIO
        )
        for extension in audio.FORMATS
    },
}
"""Always written, but read only where `decode(also=)` names them."""

PICKLES = dict.fromkeys(("pkl", "pickle", "pyd"), Codec(pickle.loads, formats.encode_pickle))

_WRITE_ONLY = dict.fromkeys(JPEG_ALIASES, _JPEG) | {
    extension: Codec(None, codec.encode, measure=codec.measure)
    for extension, codec in (ON_REQUEST | PICKLES).items()
}
_MEASURE_ONLY = {extension: Codec(None, measure=each) for extension, each in measures.MEDIA.items()}


def allowing_pickle(codec: Codec) -> Codec:
    """The same codec, allowed to unpickle, which can run code from the data."""
    if codec.decode in (arrays.decode_npy, arrays.decode_npz, arrays.decode_torch):
        decode: Any = codec.decode
        return codec._replace(decode=partial(decode, allow_pickle=True))
    return codec


def split_gzip(field: str) -> tuple[str, bool]:
    """A field's name without a final ".gz", and whether it had one after another extension."""
    inner, _, extension = normal(field).rpartition(".")
    return (inner, True) if extension == "gz" and inner else (normal(field), False)


def extension_of(field: str) -> str:
    return normal(field).rpartition(".")[2]


def codec_for(
    field: str, images: ImageDecoder | None = None, own: Mapping[str, Codec] | None = None
) -> Codec:
    """The codec for a field. `own` wins, by its longest extension: "seg.png" before "png"."""
    parts = normal(field).split(".")
    for start in range(len(parts)):
        if own and (codec := own.get(".".join(parts[start:]))):
            return codec
    inner, is_gzip = split_gzip(field)
    if is_gzip:
        return _gzipped(codec_for(inner, images, own))
    extension = parts[-1]
    if codec := CODECS.get(extension) or _WRITE_ONLY.get(extension) or _MEASURE_ONLY.get(extension):
        return codec
    if not is_image_extension(extension):
        return RAW
    decode = images if images and images.takes(extension) else None
    return Codec(decode, partial(encode_image, extension), measure=measures.IMAGE)


def _gzipped(inner: Codec) -> Codec:
    decode = inner.decode or io.BytesIO
    return Codec(
        lambda data: decode(formats.decode_gzip(data)),
        lambda value: formats.encode_gzip(inner.encode(value)),
        show=inner.show,
        measure=inner.measure and measures.gzipped(inner.measure),
    )
