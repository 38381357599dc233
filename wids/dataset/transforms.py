"""The transforms that wids provides: `decode` and `to_tuple`. Both pickle."""

import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from wids.dataset import formats
from wids.dataset.fields import Choices, FieldNames, choose, normal, parse_fields
from wids.dataset.formats import Convert
from wids.dataset.images import SPECS, ImageDecoder
from wids.errors import SampleError

Sample = dict[str, Any]
Transform = Callable[[Any], Any]


class FieldError(SampleError):
    """Names the field that failed. The dataset adds the sample's shard and key."""

    @classmethod
    def decoding(cls, field: str, cause: Exception) -> "FieldError":
        error = cls(f"field {field!r} cannot be decoded: {type(cause).__name__}: {cause}")
        error.field = field
        return error

    @classmethod
    def missing(cls, alternatives: Sequence[str], fields: Sequence[str]) -> "FieldError":
        wanted = ";".join(alternatives)
        held = [field for field in fields if not field.startswith("__")]
        error = cls(
            f"it has no field {wanted!r}, only {held}. "
            f"Leave such samples out with ds.select(ds.having({wanted!r}))"
        )
        error.field = wanted
        return error


class Decoder:
    """Decodes a sample's raw fields. First in a dataset's transforms, it runs inside the read."""

    def __init__(self, images: ImageDecoder, decoders: dict[str, Convert]) -> None:
        self._images = images
        self._decoders = decoders

    def __repr__(self) -> str:
        return "decode()"

    def __call__(self, sample: Sample) -> Sample:
        decoded = dict(sample)
        for field, value in sample.items():
            if isinstance(value, io.BytesIO | bytes) and not field.startswith("__"):
                convert = self.converter(field)
                if convert is io.BytesIO:
                    continue
                try:
                    decoded[field] = convert(
                        value if isinstance(value, bytes) else value.getvalue()
                    )
                except Exception as error:
                    raise FieldError.decoding(field, error) from error
        return decoded

    def converter(self, field: str) -> Convert:
        """The function from this field's bytes to its value."""
        parts = normal(field).split(".")
        # The longest ending wins: "seg.png" before "png".
        for start in range(len(parts)):
            if convert := self._decoders.get(".".join(parts[start:])):
                return convert
        if parts[-1] == "gz" and len(parts) > 1:
            inner = self.converter(".".join(parts[:-1]))
            return lambda data: inner(formats.gunzip(data))
        if parts[-1] in formats.DECODERS:
            return formats.DECODERS[parts[-1]]
        return self._images if self._images.takes(parts[-1]) else io.BytesIO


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
    table: dict[str, Convert] = (
        dict.fromkeys(("pkl", "pickle"), pickle.loads) if allow_pickle else {}
    )
    for names, convert in (decoders or {}).items():
        if not callable(convert):
            raise TypeError(f"decoders[{names!r}] must be a function of bytes, not {convert!r}")
        table |= {name: convert for choice in parse_fields(names) for name in choice}
    size = (int(width), int(height)) if width and height else None
    return Decoder(ImageDecoder(SPECS[images], size), table)


def default_decoder(images: str, *, lazy: bool) -> Decoder:
    """What `transformations="PIL"` or `"numpy"` stands for."""
    return Decoder(ImageDecoder(SPECS[images], lazy=lazy), {})


class ToTuple:
    def __init__(self, choices: Choices) -> None:
        self._choices = choices
        self._chosen: tuple[tuple[str, ...] | None, list[str]] = None, []

    def __repr__(self) -> str:
        return f"to_tuple({' '.join(map(';'.join, self._choices))!r})"

    def __call__(self, sample: Sample) -> tuple[Any, ...]:
        # Matching names costs more than a whole read, and samples nearly always have the same.
        fields, chosen = self._chosen
        if tuple(sample) != fields:
            fields = tuple(sample)
            chosen = [_pick(alternatives, fields) for alternatives in self._choices]
            self._chosen = fields, chosen
        return tuple([sample[field] for field in chosen])


def _pick(alternatives: tuple[str, ...], fields: tuple[str, ...]) -> str:
    if (position := choose(alternatives, fields)) is None:
        raise FieldError.missing(alternatives, fields)
    return fields[position]


def to_tuple(*fields: FieldNames) -> ToTuple:
    """A transform that picks fields into a tuple, as in `to_tuple("jpg;png;jpeg cls")`."""
    return ToTuple(tuple(choice for names in fields or ("",) for choice in parse_fields(names)))
