"""`decode`: the transform that turns a sample's raw fields into values."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from wids.codecs import table
from wids.codecs.cropping import Cropper, Uncropped, WaitingDecoder
from wids.codecs.images import PAGES, SPECS, ImageDecoder, readable_extensions
from wids.codecs.table import Codec, codec_for
from wids.crops import Crop
from wids.fields import FieldError, FieldNames, Sample, parse_fields

_RAW = (io.BytesIO, bytes)
_DECODABLE = (*_RAW, Image.Image, np.ndarray)


class Decoder:
    """A choice of codecs. First in a dataset's transforms, it decodes whole columns.

    With a crop, its codecs leave images `Uncropped`, and `cropper` must follow them.
    """

    def __init__(
        self,
        images: ImageDecoder,
        own: dict[str, Codec],
        also: frozenset[str],
        allow_pickle: bool,
        crop: Crop | None,
    ) -> None:
        self._crop, self.cropper = crop, Cropper(images, crop) if crop else None
        self._image_codec = WaitingDecoder(images.spec) if crop else images
        self._images, self._own, self._also, self._allow_pickle = images, own, also, allow_pickle
        chosen = {
            extension: table.ON_REQUEST.get(extension) or Codec(self._image_codec)
            for extension in also
        }
        if allow_pickle:
            chosen |= table.CODECS | table.PICKLES
            chosen = {
                extension: table.allowing_pickle(codec) for extension, codec in chosen.items()
            }
        self._chosen = chosen | own

    def __repr__(self) -> str:
        return "decode()"

    def __call__(self, sample: Sample) -> Sample:
        decoded = dict(sample)
        for field, value in sample.items():
            if self._crop and type(value).__name__ == "Tensor" and self._holds_images(field):
                raise FieldError(f"field {field!r} is a tensor already. Crop in the first decode")
            if isinstance(value, _DECODABLE) and not field.startswith("__"):
                try:
                    if not isinstance(value, _RAW):
                        decoded[field] = self._converted(field, value)
                    elif convert := self.codec(field).decode:
                        data = value if isinstance(value, bytes) else value.getvalue()
                        decoded[field] = convert(data)
                except Exception as error:
                    raise FieldError.decoding(field, error) from error
        return self.cropper(decoded) if self.cropper else decoded

    def codec(self, field: str) -> Codec:
        return codec_for(field, self._image_codec, self._chosen)

    def merged_with(self, later: "Decoder") -> "Decoder | None":
        """One decoder for both, under the later one's image spec. None if they must run in turn."""
        if self._own:
            return None  # a function of the user's may return bytes for the later one
        if self._crop and later._crop:
            return None
        images = replace(
            later._images,
            min_size=later._images.min_size or self._images.min_size,
            exif=later._images.exif or self._images.exif,
            pages=self._images.pages if later._images.pages == "one" else later._images.pages,
        )
        also = self._also | later._also
        if self._images.spec.mode and not images.spec.mode:
            also |= readable_extensions()
        allow_pickle = self._allow_pickle or later._allow_pickle
        return Decoder(images, later._own, also, allow_pickle, later._crop or self._crop)

    def _holds_images(self, field: str) -> bool:
        return self.codec(table.split_gzip(field)[0]).decode is self._image_codec

    def _converted(self, field: str, value: Any) -> Any:
        """Bring an image that an earlier transform has decoded to this spec."""
        if not self._holds_images(field):
            return value
        if isinstance(value, np.ndarray):
            if not (value.ndim == 2 or (value.ndim == 3 and 2 <= value.shape[2] <= 4)):
                return value
            if not (self._images.spec.mode and value.dtype == np.uint8):
                return Uncropped(value) if self._crop else value
            value = Image.fromarray(value)
        return Uncropped(value) if self._crop else self._images.convert(value)


def split_decoder(transforms: Sequence[Any]) -> tuple[Decoder | None, list[Any]]:
    """The decoders that lead a list of transforms, as one, and the transforms that follow."""
    decoder, rest = None, list(transforms)
    while rest and type(later := rest[0]) is Decoder:
        if (merged := decoder.merged_with(later) if decoder else later) is None:
            break
        decoder, rest = merged, rest[1:]
    return decoder, rest


def decode(
    images: str = "pil",
    *,
    crop: Crop | None = None,
    min_size: int | tuple[int, int] | None = None,
    exif: bool = False,
    pages: str = "one",
    also: FieldNames | None = None,
    allow_pickle: bool = False,
    decoders: Mapping[str, Callable[[bytes], Any]] | None = None,
) -> Decoder:
    """A transform that decodes fields by their extensions, and leaves unknown ones raw.

    `images` is one of WebDataset's specs, such as "rgb8"; "PIL" and "numpy" keep the stored mode.
    `crop` is a `RandomResizedCrop`, `CenterCrop` or `AspectBuckets`. It is chosen before decoding,
    which spares a JPEG most of the work, and all images of a sample get the same one.
    `min_size`, one number or (height, width), lets JPEGs decode at 1/2, 1/4 or 1/8 scale as long
    as they stay that large. `exif` turns images upright. `pages` takes the "first" or "all" of an
    image's pages or frames. `also` names extensions that otherwise stay raw, as in "npz flac", or
    is "all". `decoders` maps extensions to functions of bytes, and comes first. `allow_pickle`
    decodes pickles, which can run any code: use it only on data that you trust.
    """
    if not isinstance(images, str) or images not in SPECS:
        raise ValueError(f"images must be one of {', '.join(SPECS)}, not {images!r}")
    if pages not in PAGES:
        raise ValueError(f"pages must be one of {PAGES}, not {pages!r}")
    if crop is not None and (isinstance(crop, type) or not isinstance(crop, Crop)):
        raise TypeError(
            "crop must be a wids.RandomResizedCrop(size), wids.CenterCrop(size) or "
            f"wids.AspectBuckets(), not {crop!r}. Other transforms go after decode."
        )
    height, width = min_size if isinstance(min_size, tuple | list) else (min_size, min_size)
    if min_size is not None and not (height and width and min(height, width) > 0):
        raise ValueError(
            f"min_size must be a number of pixels or (height, width), not {min_size!r}"
        )
    own: dict[str, Codec] = {}
    for names, convert in (decoders or {}).items():
        if not callable(convert):
            raise TypeError(f"decoders[{names!r}] must be a function of bytes, not {convert!r}")
        own |= {name: Codec(convert) for choice in parse_fields(names) for name in choice}
    size = (int(width), int(height)) if width and height else None
    extensions = _further_extensions(also, allow_pickle) if also else frozenset()
    return Decoder(
        ImageDecoder(SPECS[images], size, exif, pages), own, extensions, allow_pickle, crop
    )


def _further_extensions(also: FieldNames, allow_pickle: bool) -> frozenset[str]:
    known = frozenset({*table.ON_REQUEST, *table.JPEG_ALIASES, *readable_extensions()})
    named = {name for choice in parse_fields(also) for name in choice}
    for name in sorted(named - known - {"all", *table.CODECS}):
        if name not in table.PICKLES:
            raise ValueError(
                f'also takes "all", image extensions and {", ".join(table.ON_REQUEST)}, '
                f"not {name!r}. Pass a function of bytes for it: decoders={{{name!r}: ...}}."
            )
        if not allow_pickle:
            raise ValueError(f"also cannot take {name!r}, which runs code. Pass allow_pickle=True.")
    return known if "all" in named else known & named
