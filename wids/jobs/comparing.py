"""Telling whether stored results come from the function at hand, even if that is random.

A hash of its code would miss new weights, and would refuse the fix for the crash that ended a run.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

Fields = Mapping[str, bytes]


class Difference(NamedTuple):
    text: str
    is_certain: bool
    """Whether no sample has the same fields. Sizes and values may also differ by rounding."""


def difference(
    keys: Sequence[str], stored: Sequence[Fields], derive: Callable[[], Sequence[Fields]]
) -> Difference | None:
    """How `derive()` differs from `stored`. What differs between two calls of it does not count."""
    if (new := derive()) == stored:
        return None
    again = derive()
    old_names, names, names_again = ([sorted(f) for f in run] for run in (stored, new, again))
    if names == names_again and (rows := _unequal(old_names, names)):
        row = rows[0]
        text = f"{keys[row]!r} has the fields {old_names[row]}, but the function gives {names[row]}"
        return Difference(text, len(rows) == len(keys))
    for field in dict.fromkeys(field for each in names for field in each):
        values = [[each.get(field) for each in run] for run in (stored, new, again)]
        sizes = [[data and len(data) for data in run] for run in values]
        for what, (old, first, second) in ("size", sizes), ("value", values):
            if first == second and (rows := _unequal(old, first)):
                text = f"the function gives another {what} for {field!r} of {keys[rows[0]]!r}"
                return Difference(text, False)
    return None


def _unequal(one: Sequence[object], other: Sequence[object]) -> list[int]:
    return [row for row, pair in enumerate(zip(one, other, strict=True)) if pair[0] != pair[1]]
