"""From the bytes of one field in many samples to the values of the columns that ask for it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from wids.codecs import formats, table
from wids.codecs.measures import Measure
from wids.reading.decode import drain
from wids.tables.columns import DOCUMENTS, ColumnSpec, inner_extension
from wids.tables.sweeping import MembersInPlace

Members = list[bytes] | MembersInPlace


class DamagedMemberError(Exception):
    """`cause` says what is wrong with the member at `row`."""

    def __init__(self, row: int, cause: Exception) -> None:
        self.row, self.cause = row, cause


def column_values(field: str, data: Any, specs: Sequence[ColumnSpec]) -> list[list[Any]]:
    """For each spec, a value from each member. Either all the specs are measures, or none is.

    `data` is a list of bytes, or `MembersInPlace`.
    """
    codec, extension = table.codec_for(field), inner_extension(field)
    if codec.measure:
        measured = _measured(codec.measure, data)
        return [measured[codec.measure.names.index(spec.measure)] for spec in specs]
    if table.split_gzip(field)[1]:
        data = _all(map(formats.decode_gzip, _copies(data)), len(data))
    if extension == "json" and all(spec.path for spec in specs):
        try:
            return _from_json_objects(data, specs)
        except (ValueError, RecursionError):
            pass  # NaN, a list at the top, or damage: the full decoder deals with each
    data = _copies(data)
    codec = (
        (table.ON_REQUEST | table.CODECS)[extension]
        if extension in DOCUMENTS
        else table.codec_for(extension)
    )
    if codec.decode:
        pending = codec.decode_many(data) if codec.decode_many else map(codec.decode, data)
        data = _all(pending, len(data))
    return [_follow(data, spec.path) for spec in specs]


def _copies(members: Members) -> list[bytes]:
    return members.copies() if isinstance(members, MembersInPlace) else members


def _measured(measure: Measure, members: Members) -> list[list[Any]]:
    """A list for each of the measure's names."""
    columns: list[list[Any]] = [[None] * len(members) for _ in measure.names]
    rest: Iterable[int] = range(len(members))
    if isinstance(members, MembersInPlace):
        members.expect_headers()
        if measure.read_starts:
            told = measure.read_starts(members.read_starts())
            columns, rest = told.tolist(), np.flatnonzero(~told.all(axis=0)).tolist()
    for row in rest:
        try:
            values = measure.read(members[row])
        except Exception as error:
            raise DamagedMemberError(row, error) from error
        for column, value in zip(columns, values, strict=True):
            column[row] = value
    return columns


def _all(pending: Iterator[Any], count: int) -> list[Any]:
    values, errors = drain(pending, count)
    for row, error in errors.items():
        raise DamagedMemberError(row, error)
    return values


def _from_json_objects(data: Members, specs: Sequence[ColumnSpec]) -> list[list[Any]]:
    """Build only the wanted values of each object, and merely check the syntax of the rest."""
    names = tuple(dict.fromkeys(spec.path[0] for spec in specs))
    decoder = _json_decoder(names)
    objects = _decode_as_lines(decoder, data) or list(map(decoder.decode, _copies(data)))
    tops = {names[0]: [each.value0 for each in objects]}  # twice as fast as `attrgetter`
    for at, name in enumerate(names[1:], 1):
        tops[name] = list(map(attrgetter(f"value{at}"), objects))
    return [_follow(tops[spec.path[0]], spec.path[1:]) for spec in specs]


def _decode_as_lines(decoder: msgspec.json.Decoder[Any], members: Members) -> list[Any] | None:
    """Decode all in one call, with no `bytes` for each. None unless that must give the same.

    No JSON value holds "}", a newline and "{" in a row, inside a string or outside. So members that
    begin and end with braces cannot complete each other, and equal counts mean one object each.
    """
    if not isinstance(members, MembersInPlace) or not (lines := members.lines()):
        return None
    text, newlines = lines
    firsts, lasts = np.append(0, newlines[:-1] + 1), newlines - 1
    lasts -= text[lasts] == ord("\n")
    if (text[firsts] != ord("{")).any() or (text[lasts] != ord("}")).any():
        return None
    objects = decoder.decode_lines(text.data)
    return objects if len(objects) == len(members) else None


@lru_cache(64)
def _json_decoder(names: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    renamed = {f"value{at}": name for at, name in enumerate(names)}
    fields = [(field, Any, None) for field in renamed]
    return msgspec.json.Decoder(msgspec.defstruct("Wanted", fields, rename=renamed, gc=False))


def _follow(values: list[Any], path: tuple[str, ...]) -> list[Any]:
    for step in path:
        if step.removeprefix("-").isdecimal():
            values = [_item(value, step, int(step)) for value in values]
        else:
            values = [value.get(step) if type(value) is dict else None for value in values]
    return values


def _item(value: Any, step: str, number: int) -> Any:
    if type(value) is dict:
        return value.get(step, value.get(number))  # MessagePack's names may be numbers
    return value[number] if type(value) is list and -len(value) <= number < len(value) else None
