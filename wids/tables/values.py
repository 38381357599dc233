"""From the bytes of one field in many samples to the values of the columns that ask for it."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from wids.codecs import formats, table
from wids.reading.decode import drain
from wids.tables.columns import DOCUMENTS, ColumnSpec, inner_ending


class DamagedMemberError(Exception):
    """`cause` says what is wrong with the member at `row`."""

    def __init__(self, row: int, cause: Exception) -> None:
        self.row, self.cause = row, cause


def values_of(
    field: str,
    data: list[Any],
    specs: Sequence[ColumnSpec],
    starts: Callable[[], list[bytes]] | None = None,
) -> list[list[Any]]:
    """For each spec, a value from each member. Either all the specs are measures, or none is.

    `starts` gives each member's first bytes, where those are cheaper than a look at `data`.
    """
    codec, ending = table.codec_for(field), inner_ending(field)
    if codec.measure:
        _, read, read_start = codec.measure
        told = map(read_start, starts()) if read_start and starts else [None] * len(data)
        measured = _all(map(lambda known, member: known or read(member), told, data), len(data))
        places = [codec.measure.names.index(spec.measure) for spec in specs]
        return [[each[place] for each in measured] for place in places]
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
