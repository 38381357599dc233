"""Telling whether stored results come from the function at hand, even if that is random.

A hash of its code would miss new weights, and would refuse the fix for the crash that ended a run.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

Fields = Mapping[str, bytes]

_MOST_RUNS = 8
"""Two would often agree by chance, as when a function drops one caption in ten."""


class Difference(NamedTuple):
    text: str
    is_certain: bool
    """Whether no sample has the same fields. Sizes and values may also differ by rounding."""


def difference(
    keys: Sequence[str], stored: Sequence[Fields], derive: Callable[[], Sequence[Fields]]
) -> Difference | None:
    """How `derive()` differs from `stored`. What differs between calls of it does not count."""
    runs = [derive()]
    while (found := _steady_difference(keys, stored, runs)) and len(runs) < _MOST_RUNS:
        runs.append(derive())
    return found


def _steady_difference(
    keys: Sequence[str], stored: Sequence[Fields], runs: list[Sequence[Fields]]
) -> Difference | None:
    names = [[sorted(fields) for fields in run] for run in (stored, *runs)]
    if rows := _changed_rows(*names):
        old, new = names[0][rows[0]], names[1][rows[0]]
        text = f"{keys[rows[0]]!r} has the fields {old}, but the function gives {new}"
        return Difference(text, len(rows) == len(keys))
    for field in dict.fromkeys(field for each in names[1] for field in each):
        values = [[each.get(field) for each in run] for run in (stored, *runs)]
        sizes = [[data and len(data) for data in run] for run in values]
        for what, measured in ("size", sizes), ("value", values):
            if rows := _changed_rows(*measured):
                text = f"the function gives another {what} for {field!r} of {keys[rows[0]]!r}"
                return Difference(text, False)
    return None


def _changed_rows(old: Sequence[object], new: Sequence[object], *again: object) -> list[int]:
    """No row counts as changed unless all the new runs agree."""
    if any(run != new for run in again):
        return []
    return [row for row, pair in enumerate(zip(old, new, strict=True)) if pair[0] != pair[1]]
