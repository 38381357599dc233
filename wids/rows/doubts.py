"""Warnings, as shards open, that the samples are probably not what the user meant."""

import re
import warnings

from wids.errors import printable
from wids.fields import Choices, normal
from wids.index.doubts import EXPLANATIONS, find_doubt
from wids.index.stored import ShardIndex

_FIELDS_SHOWN = 12


class Doubts:
    """Gives each warning once. It pickles, so workers do not repeat what construction has said."""

    def __init__(self, fields: Choices | None) -> None:
        self._fields = fields
        self._said: dict[str, str] = {}
        self._last_shapes = b""

    def look_at(self, index: ShardIndex, shard: str) -> None:
        shapes = index.shape_table
        if not index.count or shapes == self._last_shapes:
            return
        self._last_shapes = shapes
        doubt = find_doubt(index.shapes(), index.rows[:, 1])
        if doubt and doubt.kind not in self._said:
            row = int((index.rows[:, 1] == doubt.shape_numbers[0]).argmax())
            fields = shapes.split(b"\0")[doubt.shape_numbers[0]]
            name = index.keys.split(b"\0")[row] + b"." + _names_in(fields)[0]
            found, remedy = EXPLANATIONS[doubt.kind]
            self._say(doubt.kind, f"{shard} has {found}, such as {_text(name)!r}. {remedy}")
        if self._fields and "fields" not in self._said:
            self._check_fields(self._fields, shapes, shard)

    def _check_fields(self, wanted: Choices, shapes: bytes, shard: str) -> None:
        """A shard may well lack one field. Not all of them, or one that it has in a longer name."""
        present = list(dict.fromkeys(normal(_text(name)) for name in _names_in(shapes)))
        absent = [choice for choice in wanted if set(choice).isdisjoint(present)]
        extensions = tuple(f".{name}" for choice in absent for name in choice)
        if len(absent) == len(wanted) or any(name.endswith(extensions) for name in present):
            missing = " ".join(map(";".join, absent))
            self._say(
                "fields",
                f"fields= names {missing!r}, which no sample of {shard} has. A field is all of a "
                f"name after its key, and these are: {' '.join(present[:_FIELDS_SHOWN])}",
            )

    def _say(self, kind: str, message: str) -> None:
        # Shards are counted in threads, and setdefault lets only one of them be the first.
        if self._said.setdefault(kind, message) is message:
            warnings.warn(printable(message), stacklevel=1)


def _names_in(shapes: bytes) -> list[bytes]:
    """The fields in an index's table of shapes, without their dots."""
    names: list[bytes] = re.findall(rb"\.([^/\0]*)", shapes)
    return names


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
