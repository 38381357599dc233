"""The columns of both sides of a join as one set, with the shapes that its samples then have."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from wids.fields import Choices, normal
from wids.ints import Ints
from wids.joins.contents import present_in
from wids.rows.columns import Column

Columns = dict[str, Column]


def placed(parts: Sequence[tuple[Ints, Columns]], count: int) -> Columns:
    """Columns for `count` samples, from columns that each cover the samples at some places."""
    if len(parts) == 1 and len(parts[0][0]) == count:
        return parts[0][1]
    filled: dict[str, list[Any]] = {}
    for places, columns in parts:
        covered = places.tolist()
        for name, part in columns.items():
            column = filled.get(name) or filled.setdefault(name, [None] * count)
            holders = covered if part.places is None else [covered[at] for at in part.places]
            for place, value in zip(holders, part.values, strict=True):
                column[place] = value
    return {name: present_in(values) for name, values in filled.items()}


def replaced(own: Columns, joined: Columns, count: int) -> Columns:
    """A sample keeps its own value only where the other side has none under that name."""
    by_name = {normal(name): column for name, column in joined.items()}
    kept: Columns = {}
    for name, column in own.items():
        if (winner := by_name.get(normal(name))) is not None:
            column = _without(column, set(_places(winner, count)), count)
        if column.values:
            kept[name] = column
    if kept.keys().isdisjoint(joined):
        return kept | joined
    everyone = np.arange(count)
    return placed([(everyone, kept), (everyone, joined)], count)


def first_alternatives(columns: Columns, fields: Choices, count: int) -> Columns:
    """Each side has given its best of "a;b". A sample keeps the better of the two."""
    wanted: dict[str, set[int]] = {}
    for alternatives in fields:
        served: set[int] = set()
        for alternative in alternatives:
            for name in (name for name in columns if normal(name) == alternative):
                holders = set(_places(columns[name], count)) - served
                wanted.setdefault(name, set()).update(holders)
                served |= holders
    everyone = set(range(count))
    trimmed = {
        name: _without(column, everyone - wanted[name], count) if name in wanted else column
        for name, column in columns.items()
    }
    return {name: column for name, column in trimmed.items() if column.values}


def shapes_of(columns: Columns, count: int) -> tuple[list[tuple[str, ...]], list[int] | None]:
    """The distinct sets of fields, and which of them each sample has, as in `RawColumns`."""
    if all(column.places is None for column in columns.values()):
        return [tuple(columns)], None
    # A bit for each column, in an integer for each sample.
    marks, common = [0] * count, 0
    for bit, places in enumerate(column.places for column in columns.values()):
        mark = 1 << bit
        common |= mark * (places is None)
        for place in places or ():
            marks[place] |= mark
    numbers = {mark: number for number, mark in enumerate(dict.fromkeys(marks))}
    shapes = [
        tuple(name for bit, name in enumerate(columns) if (mark | common) >> bit & 1)
        for mark in numbers
    ]
    return shapes, list(map(numbers.__getitem__, marks))


def _places(column: Column, count: int) -> Iterable[int]:
    return range(count) if column.places is None else column.places


def _without(column: Column, places: set[int], count: int) -> Column:
    stays = [place not in places for place in _places(column, count)]
    if all(stays):
        return column
    values, holders = compress(column.values, stays), compress(_places(column, count), stays)
    return Column(list(values), list(holders))
