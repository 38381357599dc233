"""`to_tuple`: the transform that picks a sample's fields."""

from collections.abc import Callable
from typing import Any

from wids.fields import Choices, FieldError, FieldNames, Sample, choose, parse_fields

Transform = Callable[[Any], Any]


class ToTuple:
    def __init__(self, choices: Choices) -> None:
        self.choices = choices
        self._chosen: tuple[tuple[str, ...] | None, list[str]] = None, []

    def __repr__(self) -> str:
        return f"to_tuple({' '.join(map(';'.join, self.choices))!r})"

    def __call__(self, sample: Sample) -> tuple[Any, ...]:
        return tuple([sample[field] for field in self.choose(tuple(sample))])

    def choose(self, fields: tuple[str, ...]) -> list[str]:
        """Which of a sample's fields make its tuple. Raises `FieldError` if one is missing."""
        # Matching names costs more than a whole read, and samples nearly always have the same.
        last, chosen = self._chosen
        if fields != last:
            chosen = [_pick(alternatives, fields) for alternatives in self.choices]
            self._chosen = fields, chosen
        return chosen


def _pick(alternatives: tuple[str, ...], fields: tuple[str, ...]) -> str:
    if (position := choose(alternatives, fields)) is None:
        raise FieldError.missing(alternatives, fields)
    return fields[position]


def to_tuple(*fields: FieldNames) -> ToTuple:
    """Return a transform that turns a sample into a tuple of the named fields.

    In `to_tuple("jpg;png cls")`, spaces separate the tuple's items, and ";" separates alternatives,
    of which the first that the sample has is taken. Case and a leading dot are ignored. Reading a
    sample that lacks a field raises `SampleError`.
    """
    return ToTuple(tuple(choice for names in fields or ("",) for choice in parse_fields(names)))
