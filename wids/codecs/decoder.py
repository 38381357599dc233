"""`decode`: the transform that turns a sample's raw fields into values."""

import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any

from wids.codecs.images import SPECS, ImageDecoder
from wids.codecs.table import Codec, codec_for
from wids.fields import FieldError, Sample, parse_fields


class Decoder:
    """A choice of codecs. First in a dataset's transforms, it decodes whole columns."""

    def __init__(self, images: ImageDecoder, own: dict[str, Codec]) -> None:
        self._images = images
        self._own = own

    def __repr__(self) -> str:
        return "decode()"

    def __call__(self, sample: Sample) -> Sample:
        decoded = dict(sample)
        for field, value in sample.items():
            is_raw = isinstance(value, io.BytesIO | bytes) and not field.startswith("__")
            if is_raw and (convert := self.codec(field).decode):
                try:
                    decoded[field] = convert(
                        value if isinstance(value, bytes) else value.getvalue()
                    )
                except Exception as error:
                    raise FieldError.decoding(field, error) from error
        return decoded

    def codec(self, field: str) -> Codec:
        return codec_for(field, self._images, self._own)


def decode(
    images: str = "pil",
    *,
    min_size: int | tuple[int, int] | None = None,
    allow_pickle: bool = False,
    decoders: Mapping[str, Callable[[bytes], Any]] | None = None,
) -> Decoder:
    """A transform that decodes fields by their endings, and leaves unknown ones raw.

    `images` is one of WebDataset's specs, such as "rgb8"; "PIL" and "numpy" keep the stored mode.
    `min_size`, one number or (height, width), lets JPEGs decode at 1/2, 1/4 or 1/8 scale as long
    as they stay that large. `decoders` maps field endings to functions of bytes, and comes first.
    """
    if images not in SPECS:
        raise ValueError(f"images must be one of {', '.join(SPECS)}, not {images!r}")
    height, width = min_size if isinstance(min_size, tuple | list) else (min_size, min_size)
    if min_size is not None and not (height and width and min(height, width) > 0):
        raise ValueError(
            f"min_size must be a number of pixels or (height, width), not {min_size!r}"
        )
    table = dict.fromkeys(("pkl", "pickle"), Codec(pickle.loads)) if allow_pickle else {}
    for names, convert in (decoders or {}).items():
        if not callable(convert):
            raise TypeError(f"decoders[{names!r}] must be a function of bytes, not {convert!r}")
        table |= {name: Codec(convert) for choice in parse_fields(names) for name in choice}
    size = (int(width), int(height)) if width and height else None
    return Decoder(ImageDecoder(SPECS[images], size), table)
