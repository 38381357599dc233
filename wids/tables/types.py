"""Choosing one Arrow type for Python values, and for arrays from several places, without loss.

pyarrow's own inference would turn True into 1.0 and text into bytes, and refuses 64-bit hashes.
"""

import bisect
import datetime
import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from wids.errors import WidsError

_SCALARS = {
    bool: pa.bool_(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    datetime.datetime: pa.timestamp("us", "UTC"),
}
_NUMBERS = (pa.int64(), pa.uint64(), pa.float64())
"""Each can stand for those before it, as far as a checked cast allows."""
_MAX_NAMES = 1024
"""Each name takes a slot in every row. If all rows have their own names, size is quadratic."""
_MAX_DEPTH = 32
_LARGE_OFFSETS = {
    pa.string(): pa.large_string(),
    pa.string_view(): pa.large_string(),
    pa.binary(): pa.large_binary(),
    pa.binary_view(): pa.large_binary(),
}
_REFUSALS = (ValueError, TypeError, OverflowError, pa.ArrowException)
_PACKED_FLOAT = np.dtype([("type", "u1"), ("value", ">f8")])
_FLOAT_TYPE, _LIST_HEADER_BYTES = 0xCB, {0xDC: 3, 0xDD: 5}
"""MessagePack's. A list of under 16 items has a header of one byte."""


class MisfitError(Exception):
    """The value at `row` has no Arrow type, or none in common with those before it."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row


def as_array(values: list[Any], kind: pa.DataType | None = None) -> pa.Array:
    """Raises `MisfitError`, also if the values' own type is not the `kind` that is given."""

    def refusal(last_row: int) -> str:
        try:
            _convert(values[: last_row + 1], kind)
        except _REFUSALS as error:
            return str(error)
        return ""

    try:
        return _convert(values, kind)
    except _REFUSALS:
        row = bisect.bisect_left(range(len(values)), True, key=lambda row: bool(refusal(row)))
        raise MisfitError(row, refusal(row)) from None


def _convert(values: list[Any], kind: pa.DataType | None) -> pa.Array:
    if kind is None and (floats := _as_floats(values)) is not None:
        return floats
    own = _type_of(values, 0)
    if kind is not None and _common_type(own, kind) != kind:
        raise ValueError(f"it is {own}, not {kind}")
    array = pa.array(values, own if kind is None else kind)
    if isinstance(array, pa.ChunkedArray):
        raise ValueError("one shard's values may take 2 GiB at most")
    return array


def _as_floats(values: list[Any]) -> pa.Array | None:
    """None unless all are floats. Packing them gives each one's type and bits in one quick pass."""
    if values and type(values[0]) is float:
        with suppress(*_REFUSALS, RecursionError):
            packed = msgspec.msgpack.encode(values)
            items = np.frombuffer(packed, _PACKED_FLOAT, -1, _LIST_HEADER_BYTES.get(packed[0], 1))
            if (items["type"] == _FLOAT_TYPE).all():
                return pa.array(items["value"].astype(float))
    return None


def _type_of(values: list[Any], depth: int) -> pa.DataType:
    kinds = set(map(type, values))
    if type(None) in kinds:
        kinds.remove(type(None))
        values = [value for value in values if value is not None]
    if depth > _MAX_DEPTH:
        raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
    if not kinds:
        return pa.null()
    if kinds == {int}:
        most = max(values)
        if min(values) < (0 if most >= 1 << 63 else -1 << 63) or most >= 1 << 64:
            raise ValueError("no integer type of 64 bits holds all the values")
        return pa.uint64() if most >= 1 << 63 else pa.int64()
    if kinds == {int, float}:
        return pa.float64()  # pyarrow refuses an integer that this would round
    if kinds == {list}:
        return pa.list_(_type_of(list(itertools.chain.from_iterable(values)), depth + 1))
    if kinds == {dict}:
        names = dict.fromkeys(itertools.chain.from_iterable(values))
        if len(names) > _MAX_NAMES or not all(type(name) is str for name in names):
            raise ValueError(f"a column's objects may have {_MAX_NAMES} names in all, of text only")
        inner = (_type_of([each.get(name) for each in values], depth + 1) for name in names)
        return pa.struct(zip(names, inner, strict=True))
    if len(kinds) > 1 or not kinds <= _SCALARS.keys():
        raise ValueError(f"no type holds {' and '.join(sorted(kind.__name__ for kind in kinds))}")
    return _SCALARS[kinds.pop()]


def unify(arrays: Sequence[pa.Array], column: str, label: Callable[[int], str]) -> pa.ChunkedArray:
    """The arrays as one, or an error that names two of them by `label(position)`."""
    firsts: dict[pa.DataType, int] = {}
    for at, array in enumerate(arrays):
        firsts.setdefault(array.type, at)

    def conflict(one: int, other: int, detail: str) -> WidsError:
        return WidsError(
            f"The column {column!r} is {arrays[one].type} in {label(one)}, but "
            f"{arrays[other].type} in {label(other)}{detail}. Write them alike, or take a table "
            "of each part."
        )

    try:
        common = reduce(_common_type, firsts, pa.null())
    except TypeError:
        pairs = itertools.combinations(firsts.values(), 2)
        raise conflict(*next(p for p in pairs if _clash(*(arrays[at] for at in p))), "") from None
    chunks = []
    for at, array in enumerate(arrays):
        try:
            chunks.append(array if array.type == common else array.cast(common))
        except pa.ArrowInvalid as error:
            other = next(each for each in firsts.values() if _clash(array, arrays[each]))
            raise conflict(at, other, f", and no type holds both exactly ({error})") from None
    return pa.chunked_array(chunks, common)


def with_large_offsets(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Give text and bytes offsets of 64 bits, so that one array can hold over 2 GB."""
    return column.cast(_LARGE_OFFSETS.get(column.type, column.type))


def _clash(one: pa.Array, other: pa.Array) -> bool:
    """Whether `one` cannot take a type that it shares with `other`."""
    try:
        one.cast(_common_type(one.type, other.type))
    except (TypeError, pa.ArrowInvalid):
        return True
    return False


def _common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if one == other or pa.types.is_null(other):
        return one
    if pa.types.is_null(one):
        return other
    if one in _NUMBERS and other in _NUMBERS:
        return max(one, other, key=_NUMBERS.index)
    if pa.types.is_list(one) and pa.types.is_list(other):
        return pa.list_(_common_type(one.value_type, other.value_type))
    if pa.types.is_struct(one) and pa.types.is_struct(other):
        fields = {field.name: field.type for field in one}
        for field in other:
            fields[field.name] = _common_type(fields.get(field.name, pa.null()), field.type)
        return pa.struct(fields)
    raise TypeError(f"{one} and {other} have no type in common")
