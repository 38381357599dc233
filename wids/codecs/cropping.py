"""Decoding with a crop. A sample's images wait as `Uncropped`, so that they can share one box."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wids.codecs import depth
from wids.codecs.crop_seeds import draws_for
from wids.codecs.images import ImageDecoder, Spec, open_image, orientation_of
from wids.codecs.regions import Jpeg, Ppm
from wids.codecs.resizing import (
    Packed,
    resize_array,
    resize_image,
    resize_packed,
    split_box,
    unpack,
)
from wids.crops import Crop, Cut, Size, rescaled
from wids.fields import FieldError, Sample
from wids.waiting import safe_point

Allocate = Callable[[tuple[int, ...], type], NDArray[Any]]
"""Like `np.empty`. A batch answers with one of its rows."""

_TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
"""What makes each EXIF orientation upright: transposing, then mirroring x, then mirroring y."""


@dataclass(frozen=True, slots=True)
class Uncropped:
    source: bytes | Image.Image | NDArray[Any]


class WaitingDecoder(ImageDecoder):
    """Wraps an image's bytes undecoded. The `Cropper` decodes them once it has chosen the box."""

    def __call__(self, data: bytes) -> Uncropped:
        return Uncropped(data)


@dataclass(slots=True)
class _Picture:
    """An image whose upright size is known. A JPEG or PPM is not decoded yet."""

    content: Jpeg | Ppm | Image.Image | NDArray[Any]
    size: Size
    orientation: int = 1


class Cropper:
    """The transform that decodes and crops a sample's `Uncropped` images."""

    def __init__(self, images: ImageDecoder, crop: Crop) -> None:
        if images.min_size or images.pages == "all":
            raise ValueError(
                'crop cannot go with pages="all", nor with min_size: it chooses the scale itself.'
            )
        self._images, self._crop = images, crop
        self._finishing = replace(images, exif=False)
        self._as_pil = replace(images, spec=Spec("pil", images.spec.mode))
        self._as_array = replace(images, spec=images.spec._replace(container="numpy"))

    def __call__(self, sample: Sample) -> Sample:
        waiting = {field: each for field, each in sample.items() if type(each) is Uncropped}
        if not waiting:
            return sample
        return sample | self.crop(waiting, sample.get("__index__"), {})

    def crop(
        self, images: Mapping[str, Uncropped], index: int | None, allocators: Mapping[str, Allocate]
    ) -> dict[str, Any]:
        """One sample's images, by field. The box is drawn on the largest, and scaled to others."""
        safe_point()
        pictures, values = {}, {}
        try:
            for field, image in images.items():
                pictures[field] = self._open(image.source)
            size = max((each.size for each in pictures.values()), key=_by_area)
            cut = self._crop.cut(*size, draws_for(index))
            for field, picture in pictures.items():
                own = cut
                if picture.size != size:
                    own = cut._replace(box=rescaled(cut.box, size, picture.size))
                values[field] = self._render(picture, own, allocators.get(field, np.empty))
        except Exception as error:
            raise FieldError.decoding(field, error) from error
        return values

    def _open(self, source: bytes | Image.Image | NDArray[Any]) -> _Picture:
        if isinstance(source, np.ndarray):
            return _decoded(source)
        if isinstance(source, Image.Image):
            return _decoded(self._as_pil.convert(source))
        mode = self._images.spec.mode
        if mode in ("RGB", None):
            if (jpeg := Jpeg.of(source)) and (mode or not jpeg.is_grey):
                may_turn = self._images.exif and jpeg.may_have_exif()
                turn = orientation_of(open_image(source)) if may_turn else 1
                return _Picture(jpeg, jpeg.size[::-1] if _TURNS[turn][0] else jpeg.size, turn)
            if ppm := Ppm.of(source):
                return _Picture(ppm, ppm.size)
        return self._open_with_pillow(source)

    def _open_with_pillow(self, data: bytes) -> _Picture:
        container, mode, floats = self._images.spec
        if container != "pil" and (floats or not mode):
            image = open_image(data)
            is_deep = image.mode in depth.DEEP_MODES or depth.is_cut_to_8_bits(image, data)
            may_be_signed = image.format == "TIFF" and image.mode == "L"
            if is_deep or may_be_signed:
                return _decoded(self._as_array(data))
        return _decoded(self._as_pil(data))

    def _render(self, picture: _Picture, cut: Cut, allocate: Allocate) -> Any:
        content = picture.content
        if isinstance(content, Jpeg | Ppm):
            transpose, mirror_x, mirror_y = _TURNS[picture.orientation]
            (left, top, right, bottom), size = cut.box, cut.size
            if mirror_x:
                left, right = picture.size[0] - right, picture.size[0] - left
            if mirror_y:
                top, bottom = picture.size[1] - bottom, picture.size[1] - top
            if transpose:
                left, top, right, bottom, size = top, left, bottom, right, size[::-1]
            if not (region := content.region((left, top, right, bottom), size)):
                return self._render(self._open_with_pillow(content.data), cut, allocate)
            pixels = resize_packed(*region, size)
            pixels = pixels.T if transpose else pixels
            steps = -1 if mirror_y else 1, -1 if mirror_x != cut.flip else 1
            return self._from_packed(pixels[:: steps[0], :: steps[1]], allocate)
        if isinstance(content, np.ndarray):
            values = resize_array(content, cut.box, cut.size)
            return self._images.in_container(values[:, ::-1].copy() if cut.flip else values)
        if content.mode == "RGB":
            bounds, inner = split_box(cut.box)
            pixels = resize_packed(content.crop(bounds), inner, cut.size)
            return self._from_packed(pixels[:, ::-1] if cut.flip else pixels, allocate)
        image = resize_image(content, cut.box, cut.size)
        return self._finishing.convert(
            image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if cut.flip else image
        )

    def _from_packed(self, pixels: Packed, allocate: Allocate) -> Any:
        container, _, floats = self._images.spec
        shape = (3, *pixels.shape) if container == "torch" else (*pixels.shape, 3)
        out = (np.empty if floats or container == "pil" else allocate)(shape, np.uint8)
        unpack(pixels, out, channels_first=container == "torch")
        if floats:
            out = np.divide(out, 255, out=allocate(shape, np.float32), dtype=np.float32)
        if container == "torch":
            from wids.pytorch import require_torch

            return require_torch().from_numpy(out)
        return Image.fromarray(out) if container == "pil" else out


def _decoded(pixels: Image.Image | NDArray[Any]) -> _Picture:
    if isinstance(pixels, Image.Image):
        return _Picture(pixels, pixels.size)
    return _Picture(pixels, (pixels.shape[1], pixels.shape[0]))


def _by_area(size: Size) -> tuple[int, int]:
    return size[0] * size[1], size[0]
