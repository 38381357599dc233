"""Images, decoded as stored or as one of WebDataset's specs promises."""

import io
import warnings
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from wids.codecs import depth
from wids.member_file import MemberFile

# It is a dependency wherever it has wheels. Elsewhere Pillow decodes every JPEG.
HAS_SIMPLEJPEG = find_spec("simplejpeg") is not None
if HAS_SIMPLEJPEG:
    import simplejpeg

JPEG_START = b"\xff\xd8\xff"
_COMMON_EXTENSIONS = frozenset({"jpg", "jpeg", "png", "webp", "ppm", "pgm", "pbm", "pnm"})
_NOT_STILL_IMAGES = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF", "IPTC"})
"""Pillow knows these, but cannot decode them, or runs another program to do it."""
_ANIMATED_FORMATS = frozenset({"GIF", "PNG", "WEBP", "AVIF", "FLI"})
_PAGED_FORMATS = frozenset({"TIFF", "DCX", "IM", "SPIDER"})
"""In the other formats with frames, such as a phone's MPO, the first is the whole picture."""
_TIFF_THUMBNAIL_OR_MASK = 0b101
_CHOOSE_PAGES = 'Say which you want: decode(..., pages="all") or pages="first"'

PAGES = ("one", "first", "all")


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
def readable_extensions() -> frozenset[str]:
    return frozenset(
        extension[1:]
        for extension, name in Image.registered_extensions().items()
        if name in Image.OPEN and name not in _NOT_STILL_IMAGES
    )


def is_image_extension(extension: str) -> bool:
    # Asking Pillow imports all of its plugins.
    return extension in _COMMON_EXTENSIONS or f".{extension}" in Image.registered_extensions()


@dataclass(frozen=True)
class ImageDecoder:
    spec: Spec
    min_size: tuple[int, int] | None = None
    """Width and height."""
    exif: bool = False
    pages: str = "one"

    def takes(self, extension: str) -> bool:
        return extension in _COMMON_EXTENSIONS or (
            self.spec.mode is not None and extension in readable_extensions()
        )

    def __call__(self, data: bytes) -> Any:
        if self.pages == "all":
            return self._all_pages(data)
        is_pil = self.spec.container == "pil"
        skips_pillow = HAS_SIMPLEJPEG and not is_pil and data.startswith(JPEG_START)
        pixels = self._decode_jpeg(data) if skips_pillow else None
        if pixels is None:
            image = open_image(data)
            if image.format == "JPEG":  # it has one page, of 8 bits
                pixels = self._fitted(self._loaded(image))
            else:
                if self.pages == "one":
                    _check_single(image, data)
                pixels = self._page(image, data)
        return pixels if is_pil else self.in_container(pixels)

    def convert(self, image: Image.Image) -> Any:
        """An image that is decoded already, in this spec."""
        pixels = self._fitted(self._loaded(image.copy()) if self.exif else image)
        return pixels if self.spec.container == "pil" else self.in_container(pixels)

    def _all_pages(self, data: bytes) -> Any:
        image, pages = open_image(data), []
        for number in page_numbers(data):
            if number:
                image.seek(number)
            pages.append(self._page(image, data).copy())
            if len(pages) * image.width * image.height > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):
                raise ValueError("its pages together exceed PIL.Image.MAX_IMAGE_PIXELS")
        if self.spec.container == "pil":
            return pages
        if len(forms := {(page.shape, page.dtype.name) for page in pages}) > 1:
            raise ValueError(
                f"its pages differ, as in {sorted(forms)[:2]}, so no one array holds them. "
                'A PIL spec such as "pil" gives a list'
            )
        return self.in_container(np.stack(pages))

    def _page(self, image: Image.Image, data: bytes) -> Any:
        """The current page: a PIL image, or for the other containers an array."""
        container, mode, floats = self.spec
        if image.format == "TIFF":
            depth.check_readable(image)
        if (floats or not mode) and depth.is_cut_to_8_bits(image, data):
            reopen = partial(open_image, data, image.tell())
            if container != "pil" and (deep := depth.color_pixels(reopen, self._loaded)):
                return deep.as_floats(mode) if mode else deep.values
            if container == "numpy" and not mode:
                raise ValueError(
                    f"Pillow reads only the top 8 bits of this {image.format} image. Ask for "
                    'those with decode("rgb8"), or pass another reader in decoders='
                )
            remedy = 'transformations="numpy" keeps' if container == "pil" else "decoders= can keep"
            warnings.warn(
                f"A {image.format} image has more than 8 bits a channel, and Pillow holds only the "
                f'top 8. {remedy} them all, and decode("pil") asks for 8.',
                stacklevel=1,
            )
        return self._fitted(self._loaded(image))

    def _loaded(self, image: Image.Image) -> Image.Image:
        if self.min_size:
            is_on_its_side = self.exif and orientation_of(image) > 4
            image.draft(None, self.min_size[::-1] if is_on_its_side else self.min_size)
        # Pillow would leave the pixels for later. In a DataLoader worker, damage would then
        # surface in the thread that pickles the batch, and the loader would wait for ever.
        image.load()
        if self.exif and orientation_of(image) != 1:
            return ImageOps.exif_transpose(image) or image
        return image

    def _fitted(self, image: Image.Image) -> Any:
        container, mode, floats = self.spec
        if mode and image.mode != mode:
            if image.mode in depth.DEEP_MODES:
                if floats:
                    return depth.grey_pixels(image).as_floats(mode)
                image = Image.fromarray(depth.grey_pixels(image).as_8_bits())
            elif image.mode == "P" and "transparency" in image.info:
                image = image.convert("RGBA")  # the direct way warns
            elif image.mode == "LAB":
                image = image.convert("RGB")  # the only way that Pillow has
            image = image if image.mode == mode else image.convert(mode)
        if container == "pil":
            return image
        return np.array(image) if mode else depth.as_array(image)

    def in_container(self, pixels: Any) -> Any:
        container, mode, floats = self.spec
        if floats and pixels.dtype == np.uint8:
            pixels = np.divide(pixels, 255, dtype=np.float32)
        if container == "numpy":
            return pixels
        from wids.pytorch import require_torch

        channels_first = pixels if mode == "L" else pixels.swapaxes(-1, -2).swapaxes(-2, -3)
        return require_torch().from_numpy(np.ascontiguousarray(channels_first))

    def _decode_jpeg(self, data: bytes) -> NDArray[np.uint8] | None:
        """Decode with libjpeg-turbo alone, or return None where Pillow's pixels would differ."""
        try:
            height, width, colors, _ = simplejpeg.decode_jpeg_header(data)
            mode = self.spec.mode or ("L" if colors == "Gray" else "RGB")
            same_as_pillow = ("Gray",) if mode == "L" else ("Gray", "YCbCr")
            if is_too_large(width, height) or colors not in same_as_pillow:
                return None
            if self.exif and orientation_of(open_image(data)) != 1:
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


def is_too_large(width: int, height: int) -> bool:
    """Whether Pillow would warn of a decompression bomb, or refuse one."""
    return width * height > (Image.MAX_IMAGE_PIXELS or np.inf)


def open_image(data: bytes | memoryview | MemberFile, page: int = 0) -> Image.Image:
    """Read the header, and leave the pixels for `load`."""
    file: Any = data if isinstance(data, MemberFile) else io.BytesIO(data)
    try:
        image: Image.Image = Image.open(file)
    except UnidentifiedImageError:
        file.seek(0)
        start = file.read(24)
        raise ValueError(f"it is no image that Pillow reads: it begins {start!r}") from None
    if image.format in _NOT_STILL_IMAGES:
        raise ValueError(f"it holds {image.format} data, not an image")
    if page:
        image.seek(page)
    return image


def has_pages(image: Image.Image) -> bool:
    """Whether more pages or frames follow, not counting a phone's depth map or the like."""
    can_have = image.format in _PAGED_FORMATS or image.format in _ANIMATED_FORMATS
    return can_have and getattr(image, "is_animated", False)


def page_numbers(data: bytes) -> list[int]:
    """The frames that are pictures of their own: a TIFF's thumbnails and masks are not."""
    image: Any = open_image(data)
    numbers = [0]
    for number in range(1, image.n_frames if has_pages(image) else 1):
        if image.format == "TIFF":
            image.seek(number)
            if image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _TIFF_THUMBNAIL_OR_MASK:
                continue
        numbers.append(number)
    return numbers


def _check_single(image: Image.Image, data: bytes) -> None:
    if not has_pages(image):
        return
    if image.format in _ANIMATED_FORMATS:
        # Crawled photos have a few of these among them, and the first frame is what viewers show.
        message = f"Only the first frame of an animated {image.format} is decoded. {_CHOOSE_PAGES}."
        warnings.warn(message, stacklevel=1)
    elif (count := len(page_numbers(data))) > 1:
        raise ValueError(f"it has {count} pages. {_CHOOSE_PAGES}")


def orientation_of(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return int(orientation) if orientation and orientation in range(1, 9) else 1
