"""Keeping the bytes of a value that was read and not changed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from wids.codecs import depth, formats, table
from wids.codecs.audio import decode_audio
from wids.codecs.encoder import RAW_TYPES, as_bytes, encoder_for
from wids.codecs.image_encoding import pixels_of
from wids.codecs.images import SPECS, ImageDecoder, has_pages, is_image_extension, open_image

_STORED_PIXELS = ImageDecoder(SPECS["numpy"], pages="first")


Rewrite = Callable[[Any, bytes], bytes]


def rewriter_for(field: str) -> Rewrite:
    """The function from a value, and the bytes that it may have come from, to the bytes to store.

    Those are the old ones if they decode, as stored, to just that value. That runs no code.
    """
    inner, is_gzip = table.split_gzip(field)
    encode, holds = encoder_for(field), _comparer_for(table.extension_of(inner))

    def rewrite(value: Any, stored: bytes) -> bytes:
        try:
            data = formats.decode_gzip(stored) if is_gzip else stored
            if as_bytes(value) == data if isinstance(value, RAW_TYPES) else holds(data, value):
                return stored
        except Exception:
            pass  # if the fault lies with the value, encoding it says so
        return encode(value)

    return rewrite


def _comparer_for(extension: str) -> Callable[[bytes, Any], bool]:
    codec = table.CODECS.get(extension) or table.ON_REQUEST.get(extension)
    if codec is None or (decode := codec.decode) is None:
        is_image = extension in table.JPEG_ALIASES or is_image_extension(extension)
        return _holds_image if is_image else lambda data, value: False

    def holds(data: bytes, value: Any) -> bool:
        # `==` would take 1 for True and 1.0, ignore the order of keys, and fail on NaN.
        encoded = codec.encode(value)
        return encoded == data or encoded == codec.encode(decode(data))

    return _holds_audio if decode is decode_audio else holds


def _holds_audio(data: bytes, value: Any) -> bool:
    (samples, rate), (other_samples, other_rate) = decode_audio(data), value
    return rate == other_rate and _same(samples, np.asarray(other_samples))


def _holds_image(data: bytes, value: Any) -> bool:
    stored = open_image(data)
    if isinstance(value, Image.Image):
        return _is_same_image(stored, value, data)
    pixels = pixels_of(value)
    if pixels is None or pixels.shape[1::-1] != stored.size or has_pages(stored):
        return False
    values = _STORED_PIXELS(data)
    if pixels.dtype == np.float32 and values.dtype.kind == "u" and stored.mode != "P":
        values = np.divide(values, np.iinfo(values.dtype).max, dtype=np.float32)
    return _same(values, pixels)


def _is_same_image(stored: Image.Image, image: Image.Image, data: bytes) -> bool:
    if (stored.mode, stored.size) != (image.mode, image.size):
        return False
    # A copy of what Pillow has loaded lacks the file's other pages and lower bits.
    has_more = has_pages(stored) or depth.is_cut_to_8_bits(stored, data)
    if has_more and type(stored) is not type(image):
        return False
    stored.load()
    return (
        stored.info == image.info
        and stored.getpalette() == image.getpalette()
        and stored.tobytes() == image.tobytes()
        and _exif(stored) == _exif(image)
    )


def _exif(image: Image.Image) -> bytes:
    """Edits through `getexif` do not show in `info`."""
    return image.getexif().tobytes() if "exif" in image.info else b""


def _same(stored: Any, value: Any) -> bool:
    return bool(stored.dtype == value.dtype and np.array_equal(stored, value))
