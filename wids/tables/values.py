"""From the bytes of one field in many samples to the values of the columns that ask for it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from wids.codecs import formats, table
from wids.codecs.measures import Measure
from wids.reading.decode import drain
from wids.tables.columns import DOCUMENTS, ColumnSpec, inner_ending
from wids.tables.sweeping import MembersInPlace


class DamagedMemberError(Exception):
    """`cause` says what is wrong with the member at `row`."""

    def __init__(self, row: int, cause: Exception) -> None:
        self.row, self.cause = row, cause


def column_values(field: str, data: Any, specs: Sequence[ColumnSpec]) -> list[list[Any]]:
    """For each spec, a value from each member. Either all the specs are measures, or none is.

    `data` is a list of bytes, or for measures also `MembersInPlace`.
    """
    codec, ending = table.codec_for(field), inner_ending(field)
    if codec.measure:
        measured = _measured(codec.measure, data)
        return [measured[codec.measure.names.index(spec.measure)] for spec in specs]
    if table.split_gzip(field)[1]:
        data = _all(map(formats.decode_gzip, data), len(data))
    if ending == "json" and all(spec.path for spec in specs):
        try:
            return _from_json_objects(data, specs)
        except (ValueError, RecursionError):
            pass  # NaN, a list at the top, or damage: the full decoder deals with each
    codec = (
        (table.ON_REQUEST | table.CODECS)[ending]
        if ending in DOCUMENTS
        else table.codec_for(ending)
    )
    if codec.decode:
        pending = codec.decode_many(data) if codec.decode_many else map(codec.decode, data)
        data = _all(pending, len(data))
    return [_follow(data, spec.path) for spec in specs]


def _measured(measure: Measure, members: list[bytes] | MembersInPlace) -> list[list[Any]]:
    """A list for each of the measure's names."""
    columns: list[list[Any]] = [[None] * len(members) for _ in measure.names]
    rest: Iterable[int] = range(len(members))
    if measure.read_starts and isinstance(members, MembersInPlace):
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


def _from_json_objects(data: list[bytes], specs: Sequence[ColumnSpec]) -> list[list[Any]]:
    """Build only the wanted values of each object, and merely check the syntax of the rest."""
    names = tuple(dict.fromkeys(spec.path[0] for spec in specs))
    objects = list(map(_json_decoder(names), data))
    tops = {name: list(map(attrgetter(f"value{at}"), objects)) for at, name in enumerate(names)}
    return [_follow(tops[spec.path[0]], spec.path[1:]) for spec in specs]


@lru_cache(64)
def _json_decoder(names: tuple[str, ...]) -> Callable[[bytes], Any]:
    renamed = {f"value{at}": name for at, name in enumerate(names)}
    fields = [(field, Any, None) for field in renamed]
    return msgspec.json.Decoder(
        msgspec.defstruct("Wanted", fields, rename=renamed, gc=False)
    ).decode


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
