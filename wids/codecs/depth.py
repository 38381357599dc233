"""Pixels of more than 8 bits: getting all of them out of Pillow, and fitting them to a spec."""

import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
AS_STORED = 'decode("numpy", also="all") gives the stored values'

_TIFF_BITS, _TIFF_PLANAR, _TIFF_SAMPLE_FORMAT = 258, 284, 339
_UNSIGNED, _SIGNED = 1, 2
_NATIVE_ORDER = "L" if sys.byteorder == "little" else "B"
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
"""ITU-R 601, as in Pillow's own conversion to grey."""


class DeepPixels(NamedTuple):
    values: NDArray[Any]
    white: int | None
    """None for floats, and for signed or 32-bit integers, whose range no header gives."""

    def as_floats(self, mode: str) -> NDArray[np.float32]:
        """In the channels of `mode`: from 0 to 1, or as stored where the range is unknown."""
        floats = self.values.astype(np.float32)
        if self.white:
            floats /= self.white
        elif self.values.dtype.kind != "f" and (floats != self.values).any():
            raise ValueError(f"its integers are too large for float32. {AS_STORED}")
        planes = np.atleast_3d(floats)
        is_grey, has_alpha = planes.shape[2] < 3, planes.shape[2] % 2 == 0
        if mode == "L":
            return planes[..., 0].copy() if is_grey else planes[..., :3] @ _LUMA
        colors = planes[..., [0, 0, 0] if is_grey else [0, 1, 2]]
        alpha = planes[..., -1:] if has_alpha else np.ones_like(planes[..., :1])
        return np.ascontiguousarray(colors if mode == "RGB" else np.dstack([colors, alpha]))

    def as_8_bits(self) -> NDArray[np.uint8]:
        """Pillow's `convert` would clip to 255, and round floats from 0 to 1 down to black."""
        values = self.values
        if self.white:
            return np.asarray(values >> self.white.bit_length() - 8, np.uint8)
        most = 1 if values.dtype.kind == "f" else 255
        if not 0 <= values.min() <= values.max() <= most:
            raise ValueError(
                f"its {values.dtype} values run from {values.min()} to {values.max()}, and only 0 "
                f'to {most} fit in 8 bits. {AS_STORED}, and so does a float spec such as "l". To '
                "scale them your own way, pass a function in decoders="
            )
        return np.asarray(np.rint(values * (255 // most)), np.uint8)


def as_array(image: Image.Image) -> NDArray[Any]:
    """Pillow's pixels, in a form that torch takes too: native byte order, and True as 1."""
    values = np.array(image)
    if image.mode == "1":
        return values.view(np.uint8) > 0
    if image.format == "TIFF":  # Pillow has no mode for uint32 or int8, and keeps their bits
        kind = image.mode, _tiff_tags(image).get(_TIFF_SAMPLE_FORMAT, [_UNSIGNED])[0]
        values = values.view({("I", _UNSIGNED): "u4", ("L", _SIGNED): "i1"}.get(kind, values.dtype))
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def grey_pixels(image: Image.Image) -> DeepPixels:
    """The pixels of an image whose mode is one of `DEEP_MODES`."""
    white = None
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        white = 4095 if _tiff_tags(image).get(_TIFF_BITS) == (12,) else 65535
    return DeepPixels(as_array(image), white)


def is_cut_to_8_bits(image: Image.Image, data: bytes) -> bool:
    """Whether Pillow will drop bits as it loads `image`. It has no deep mode for colour."""
    if image.mode in DEEP_MODES:
        return False
    match image.format:
        case "PNG":
            return data[24] > 8
        case "TIFF":
            return bool(max(_tiff_tags(image).get(_TIFF_BITS, [1])) > 8)
        case "PPM":
            return _ppm_white(image) > 255
        case "SGI":
            return data[3] > 1
        case "JPEG2000":  # the first component's depth, in the SIZ segment
            return data[data.find(b"\xff\x4f\xff\x51") + 42] & 0x7F > 7
        case "AVIF":  # high_bitdepth, in the av1C box
            return b"av1C" in data and bool(data[data.find(b"av1C") + 6] & 0x40)
    return False


def color_pixels(
    unloaded: Callable[[], Image.Image], load: Callable[[Image.Image], Image.Image]
) -> DeepPixels | None:
    """All 16 bits of an image that `is_cut_to_8_bits`, or None if Pillow cannot reach them.

    Pillow's unpackers keep the high byte of each value. Told the other byte order, they keep the
    low one, so two passes give both.
    """
    image: Any = unloaded()
    codec, _, _, arguments = image.tile[0]
    rawmode = arguments if isinstance(arguments, str) else (arguments or [""])[0]
    white = 65535
    if codec == "ppm":
        rawmode, white = f"{image.mode};16B", _ppm_white(image)

    def unpacked_as(rawmode: str) -> NDArray[Any]:
        image: Any = unloaded()
        image.tile = [_with_rawmode(tile, rawmode) for tile in image.tile]
        return np.array(load(image))

    if rawmode == "LA;16B":  # Pillow has no LA;16L, but the four bytes fit RGBA as they are
        return DeepPixels(unpacked_as("RGBA").view(">u2").astype(np.uint16), white)
    match = re.fullmatch(r"(RGB[AX]?;16)([BLN])", str(rawmode))
    if not match or _tiff_tags(image).get(_TIFF_PLANAR, 1) != 1:
        return None
    other_order = "B" if match[2].replace("N", _NATIVE_ORDER) == "L" else "L"
    high, low = unpacked_as(rawmode), unpacked_as(match[1] + other_order)
    return DeepPixels(high.astype(np.uint16) << 8 | low, white)


def check_readable(image: Any) -> None:
    """Refuse the one layout whose 16-bit values Pillow would take for pairs of 8-bit ones."""
    tags = _tiff_tags(image)
    is_deep_color = image.mode not in DEEP_MODES and max(tags.get(_TIFF_BITS, [1])) > 8
    if is_deep_color and tags.get(_TIFF_PLANAR) == 2 and image.tile[0][0] == "raw":
        raise ValueError(
            "Pillow misreads uncompressed 16-bit colour that is stored plane by plane. Pass "
            "another reader, such as tifffile's, in decoders="
        )


def _tiff_tags(image: Image.Image) -> Any:
    return getattr(image, "tag_v2", {})


def _ppm_white(image: Any) -> int:
    codec, _, _, arguments = image.tile[0]
    return 255 if codec == "raw" or isinstance(arguments, str) else int(arguments[-1])


def _with_rawmode(tile: Any, rawmode: str) -> Any:
    codec, box, offset, arguments = tile
    if codec == "ppm":
        codec, arguments = "raw", rawmode
    arguments = rawmode if isinstance(arguments, str) else (rawmode, *arguments[1:])
    fields = codec, box, offset, arguments
    # Some of Pillow's plugins give plain tuples, and others named ones.
    return getattr(tile, "_make", tuple)(fields)
