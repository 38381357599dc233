"""Images to bytes, in a format that holds all of their depth, channels and pages."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wids.codecs.depth import DEEP_MODES
from wids.codecs.formats import encode_text
from wids.codecs.images import has_pages, open_image

_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95},
    "WEBP": {"lossless": True, "exact": True},
}
_LOSSY_FORMATS = ("JPEG", "MPO", "AVIF", "GIF", "ICO", "ICNS")
_EXACT_MODES = {
    "PNG": ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"),
    "WEBP": ("L", "RGB", "RGBA"),
    "PPM": ("1", "L", "RGB"),
}
"""The usual cases, which need not be read back to check them."""


def encode_image(extension: str, value: Any) -> bytes:
    image_format = Image.registered_extensions()[f".{extension}"]
    if image_format not in Image.SAVE:
        return encode_text(value)
    image = value if isinstance(value, Image.Image) else _from_pixels(value, image_format)
    if has_pages(image) and not image.tell():
        raise ValueError(
            "it has several pages or frames. Pass the file's bytes to keep them all, or "
            "image.copy() for the first"
        )
    buffer = io.BytesIO()
    image.save(buffer, image_format, **_SAVE_OPTIONS.get(image_format, {}))
    if _needs_check(image, image_format) and not _looks_alike(image, open_image(buffer.getvalue())):
        raise ValueError(
            f"{image_format} cannot hold these pixels of mode {image.mode}. Convert the image, or "
            'store it as "tiff"'
        )
    return buffer.getvalue()


def pixels_of(value: Any) -> NDArray[Any] | None:
    """An array as it is, or a tensor with its channels moved to the end. None for all else."""
    if isinstance(value, np.ndarray):
        return value
    if not hasattr(value, "permute"):
        return None
    return np.asarray((value.permute(1, 2, 0) if value.ndim == 3 else value).detach().cpu())


def _from_pixels(value: Any, image_format: str) -> Image.Image:
    if (pixels := pixels_of(value)) is None:
        raise TypeError(f"it takes a PIL image, an array or bytes, not {type(value).__name__}")
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    grey_types = ("bool", "uint16", *(("int32", "float32") if image_format == "TIFF" else ()))
    if pixels.dtype != np.uint8 and not (pixels.ndim == 2 and pixels.dtype.name in grey_types):
        raise TypeError(
            f"it takes pixels of uint8, or grey ones of {', '.join(grey_types)}, not "
            f'{pixels.dtype} of shape {pixels.shape}. Convert them, or store them as "npy"'
        )
    return Image.fromarray(pixels)


def _needs_check(image: Image.Image, image_format: str) -> bool:
    """Pillow converts an image to a mode that the format has, and says nothing."""
    if image_format not in Image.OPEN or image_format == "EPS":
        return False
    if image_format in _LOSSY_FORMATS:
        return image.mode in DEEP_MODES
    return image.mode not in _EXACT_MODES.get(image_format, ())


def _looks_alike(image: Image.Image, stored: Image.Image) -> bool:
    if image.mode != stored.mode and image.mode not in DEEP_MODES:
        image, stored = image.convert("RGBA"), stored.convert("RGBA")
    return np.array_equal(np.asarray(image), np.asarray(stored), equal_nan=image.mode == "F")
