"""Naming fields in arguments: the dot is optional, case is ignored, `;` separates alternatives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from wids.errors import SampleError

Sample = dict[str, Any]
Converters = Mapping[str, Callable[[bytes], Any]]
"""For each field, what to make of its bytes."""
FieldNames = str | Iterable[str]
Choices = tuple[tuple[str, ...], ...]
"""For each field that is wanted, its alternatives in order of preference."""

SAMPLE_NAMES = ("__key__", "__dataset__", "__index__", "__shard__", "__shardindex__")
"""What every sample has after its fields."""
PHOTO_FIELDS = ("jpg", "jpeg", "png", "ppm", "bmp", "pgm", "tif", "tiff", "webp")
"""Those that torchvision's ImageFolder takes."""


def is_field(name: str) -> bool:
    """Whether a sample's value under this name comes from a member, and not from a joined table."""
    return name.startswith(".")


def normal(field: str) -> str:
    return field.removeprefix(".").lower()


def parse_fields(names: FieldNames) -> Choices:
    """Read `"jpg;png cls"` or `["jpg;png", "cls"]`."""
    words = [
        word for text in ([names] if isinstance(names, str) else names) for word in text.split()
    ]
    if not words:
        raise ValueError(f'Name at least one field, as in "jpg;png cls". Found {names!r}.')
    return tuple(tuple(map(normal, word.split(";"))) for word in words)


def choose(alternatives: Sequence[str], fields: Sequence[str]) -> int | None:
    """The position among `fields` of the first alternative that is there."""
    present = [normal(field) for field in fields]
    return next((present.index(name) for name in alternatives if name in present), None)


class FieldError(SampleError):
    """Names the field that failed. The dataset adds the sample's shard and key."""

    @classmethod
    def decoding(cls, field: str, cause: Exception) -> "FieldError":
        error = cls(f"field {field!r} cannot be decoded: {type(cause).__name__}: {cause}")
        error.field, error.__cause__ = field, cause
        return error

    @classmethod
    def missing(cls, alternatives: Sequence[str], fields: Sequence[str]) -> "FieldError":
        wanted = ";".join(alternatives)
        held = [field for field in fields if not field.startswith("__")]
        error = MissingFieldError(
            f"it has no field {wanted!r}, only {held}. "
            f"Leave such samples out with ds.select(ds.having({wanted!r}))"
        )
        error.field = wanted
        return error


class MissingFieldError(FieldError):
    """Its `field` lists the alternatives that were asked for."""
