"""Images: decoded as stored or as one of WebDataset's specs promises, and encoded."""

import io
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from wids.codecs.formats import encode_text

_JPEG_START = b"\xff\xd8\xff"
_COMMON_EXTENSIONS = frozenset({"jpg", "jpeg", "png", "webp", "ppm", "pgm", "pbm", "pnm"})
_NOT_STILL_IMAGES = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF", "IPTC"})
"""Pillow knows these, but cannot decode them, or runs another program to do it."""
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95},
    "WEBP": {"lossless": True, "exact": True},
}


class Spec(NamedTuple):
    container: str
    mode: str | None
    """None keeps the image as it is stored."""
    floats: bool = False


SPECS = {
    "PIL": Spec("pil", None),
    "numpy": Spec("numpy", None),
    "pil": Spec("pil", "RGB"),
    "torch": Spec("torch", "RGB", floats=True),
    **{f"pil{mode.lower()}": Spec("pil", mode) for mode in ("L", "RGB", "RGBA")},
    **{
        f"{prefix}{mode.lower()}{bits}": Spec(prefix or "numpy", mode, floats=not bits)
        for prefix in ("", "torch")
        for mode in ("L", "RGB", "RGBA")
        for bits in ("", "8")
    },
}


@cache
def _all_extensions() -> frozenset[str]:
    return frozenset(
        extension[1:]
        for extension, name in Image.registered_extensions().items()
        if name in Image.OPEN and name not in _NOT_STILL_IMAGES
    )


def is_image_ending(ending: str) -> bool:
    # Asking Pillow imports all of its plugins.
    return ending in _COMMON_EXTENSIONS or f".{ending}" in Image.registered_extensions()


def encode_image(ending: str, value: Any) -> bytes:
    image_format = Image.registered_extensions()[f".{ending}"]
    if image_format not in Image.SAVE:
        return encode_text(value)
    if isinstance(value, np.ndarray):
        if value.dtype not in (np.uint8, np.uint16, np.bool_):
            raise TypeError(f"it takes pixels of uint8, not {value.dtype}")
        value = Image.fromarray(value)
    if not isinstance(value, Image.Image):
        raise TypeError(f"it takes a PIL image, an array or bytes, not {type(value).__name__}")
    buffer = io.BytesIO()
    value.save(buffer, image_format, **_SAVE_OPTIONS.get(image_format, {}))
    return buffer.getvalue()


@dataclass(frozen=True)
class ImageDecoder:
    spec: Spec
    min_size: tuple[int, int] | None = None
    """Width and height."""

    def takes(self, extension: str) -> bool:
        return extension in _COMMON_EXTENSIONS or (
            self.spec.mode is not None and extension in _all_extensions()
        )

    def __call__(self, data: bytes) -> Any:
        container, mode, floats = self.spec
        if container == "pil":
            return self._open(data)
        pixels = self._decode_jpeg(data) if data.startswith(_JPEG_START) else None
        if pixels is None:
            pixels = np.array(self._open(data))
        if floats:
            pixels = np.divide(pixels, 255, dtype=np.float32)
        if container == "numpy":
            return pixels
        from wids.pytorch import require_torch

        channels_first = pixels if mode == "L" else pixels.transpose(2, 0, 1)
        return require_torch().from_numpy(np.ascontiguousarray(channels_first))

    def _open(self, data: bytes) -> Image.Image:
        try:
            image: Image.Image = Image.open(io.BytesIO(data))
        except UnidentifiedImageError:
            raise ValueError(f"it is no image: it begins {data[:24]!r}") from None
        if image.format in _NOT_STILL_IMAGES:
            raise ValueError(f"it holds {image.format} data, not an image")
        if self.min_size:
            image.draft(None, self.min_size)
        # Pillow would leave the pixels for later. In a DataLoader worker, damage would then
        # surface in the thread that pickles the batch, and the loader would wait for ever.
        image.load()
        return image if self.spec.mode is None else _converted(image, self.spec.mode)

    def _decode_jpeg(self, data: bytes) -> NDArray[np.uint8] | None:
        """Decode with libjpeg-turbo alone, or return None where Pillow's pixels would differ."""
        try:
            height, width, colors, _ = simplejpeg.decode_jpeg_header(data)
            mode = self.spec.mode or ("L" if colors == "Gray" else "RGB")
            too_large = height * width > (Image.MAX_IMAGE_PIXELS or np.inf)
            if too_large or colors not in (("Gray",) if mode == "L" else ("Gray", "YCbCr")):
                return None
            scale = 1
            if self.min_size:
                room = min(width // self.min_size[0], height // self.min_size[1])
                scale = next(factor for factor in (8, 4, 2, 1) if factor <= max(room, 1))
            if scale > 1 and min(height, width) < 64:
                return None  # several of the library's scales would round to the same size
            pixels: NDArray[np.uint8] = simplejpeg.decode_jpeg(
                data,
                "GRAY" if mode == "L" else mode,
                fastdct=False,
                fastupsample=False,
                min_height=-(-height // scale) if scale > 1 else 0,
                min_width=-(-width // scale) if scale > 1 else 0,
            )
        except ValueError:
            return None
        return pixels[..., 0] if mode == "L" else pixels


def _converted(image: Image.Image, mode: str) -> Image.Image:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        # Pillow would clip 16-bit grey to white, where it scales 16-bit colour.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # the direct way warns
    return image if image.mode == mode else image.convert(mode)
