"""Resizing a box of an image, with Pillow's antialiased bilinear filter."""

import math
import threading
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wids.crops import Box, Size

Packed = NDArray[np.uint32]
"""RGB pixels of four bytes each, the last unused. SIMD code is fastest on these."""

Bounds = tuple[int, int, int, int]

# It is a dependency wherever it has wheels. Pillow gives the same pixels, in four times as long.
HAS_SIMD = find_spec("cykooz_resizer") is not None
if HAS_SIMD:
    from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions
    from cykooz_resizer.rust_lib import PilImageWrapper, RustResizer

    _BILINEAR = ResizeOptions(ResizeAlg.convolution(FilterType.bilinear), False).rust_options

_STEPS_PER_PIXEL = 1024


def split_box(box: Box) -> tuple[Bounds, Box]:
    """The whole pixels that a box touches, and the box within those."""
    left, top = math.floor(box[0]), math.floor(box[1])
    inner = box[0] - left, box[1] - top, box[2] - left, box[3] - top
    return (left, top, math.ceil(box[2]), math.ceil(box[3])), inner


def over_packed(buffer: Any, size: Size, row_bytes: int = 0) -> Image.Image:
    """An image that shares the memory of packed pixels."""
    # Of the modes that Pillow can share and the resizer knows, only this has no alpha channel.
    return Image.frombuffer("CMYK", size, buffer, "raw", "CMYK", row_bytes, 1)


class _Workspace(threading.local):
    """What a thread keeps from one image to the next, so that it stays in the CPU's cache."""

    size: Size | None = None

    def prepare(self, size: Size) -> None:
        self.size, self.pixels = size, _empty(size[::-1])
        if HAS_SIMD:
            self.resizer = RustResizer()
            self.target = PilImageWrapper(over_packed(self.pixels, size))


_workspace = _Workspace()


def resize_packed(image: Image.Image, box: Box, size: Size) -> Packed:
    """Resize an RGB or `over_packed` image without the GIL. The next call overwrites the result."""
    if _workspace.size != size:
        _workspace.prepare(size)
    if HAS_SIMD:
        # The resizer adds the width to the left edge, and no rounding may push that off the image.
        left, top = (math.floor(edge * _STEPS_PER_PIXEL) / _STEPS_PER_PIXEL for edge in box[:2])
        right, bottom = (math.ceil(edge * _STEPS_PER_PIXEL) / _STEPS_PER_PIXEL for edge in box[2:])
        options = _BILINEAR.set_crop_box(left, top, right - left, bottom - top)
        _workspace.resizer.resize_pil(PilImageWrapper(image), _workspace.target, options)
    else:
        resized = image.resize(size, Image.Resampling.BILINEAR, box)
        _channels(_workspace.pixels)[..., : len(image.mode)] = np.asarray(resized)
    return _workspace.pixels


def unpack(pixels: Packed, out: NDArray[np.uint8], channels_first: bool) -> None:
    """Copy the result of `resize_packed`, or a flipped or transposed view of it, into `out`."""
    if not channels_first:
        # Given all three channels, NumPy would run its inner loop over three bytes at a time.
        for channel in range(3):
            out[..., channel] = _channels(pixels)[..., channel]
        return
    if not pixels.flags.c_contiguous:
        turned, pixels = pixels, _empty(pixels.shape)
        pixels[...] = turned
    # A cast to uint8 keeps each word's first byte, and is vectorised, as a strided copy is not.
    words: Packed = np.ndarray(out.shape, "<u4", pixels.base, 0, (1, *pixels.strides))
    np.copyto(out, words, casting="unsafe")


def resize_image(image: Image.Image, box: Box, size: Size) -> Image.Image:
    """Resize an image of any mode. Pillow picks the nearest pixel for palettes and 1-bit images."""
    if image.mode.startswith("I;16"):  # Pillow's own resize swaps the bytes of big-endian pixels
        values = resize_array(np.asarray(image), box, size)
        return Image.frombytes(image.mode, size, values.tobytes())
    bounds, inner = split_box(box)
    return image.crop(bounds).resize(size, Image.Resampling.BILINEAR, inner)


def resize_array(values: NDArray[Any], box: Box, size: Size) -> NDArray[Any]:
    """Resize pixels of any type and any number of channels."""
    planes = np.atleast_3d(values).transpose(2, 0, 1)
    images = (Image.fromarray(plane.astype(np.float32)) for plane in planes)
    resized = np.dstack([np.asarray(resize_image(image, box, size)) for image in images])
    rounded = resized if values.dtype.kind == "f" else np.rint(resized)
    return rounded.astype(values.dtype).reshape(*size[::-1], *values.shape[2:])


def _empty(shape: tuple[int, ...]) -> Packed:
    """It has a spare word at its end, since `unpack` reads up to two bytes past the last pixel."""
    return np.empty(math.prod(shape) + 1, "<u4")[:-1].reshape(shape)


def _channels(pixels: Packed) -> NDArray[np.uint8]:
    return pixels[..., None].view(np.uint8)
