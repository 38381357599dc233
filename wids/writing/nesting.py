"""Laying out a catalog's shards in one file, with the same datasets, weights and groupings."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from wids.catalog.descriptor import Part
from wids.catalog.entries import ShardEntry
from wids.index.rules import CHOICES

MIXTURE_KEYS = ("dataset", "weight")
"""The keys of an entry that say which dataset of a mixture it is in."""


class ShardRun(NamedTuple):
    """A part of a catalog, with the entries and the grouping that are to be written for it."""

    part: Part
    entries: list[ShardEntry]
    grouping: dict[str, str]


def lay_out(runs: Sequence[ShardRun]) -> dict[str, Any]:
    """The keys that list the shards: one flat list if that means the same, and else a tree."""
    runs = [run for run in runs if run.entries]
    is_alike = all(run.grouping == runs[0].grouping for run in runs)
    if is_alike and _fits_one_list(runs):
        listed = [entry for run in runs for entry in _labelled(run, is_mixed=len(runs) > 1)]
        return runs[0].grouping | {"shardlist": listed}

    top: dict[str, Any] = dict(runs[0].grouping) if is_alike else {}
    nested: dict[tuple[Any, ...], dict[str, Any]] = {}
    for part, entries, grouping in runs:
        dataset = top
        # The last of a part's weights is that of its run within a list, not of a dataset.
        for depth, (_, weight) in enumerate(part.weights[:-1], 1):
            if (path := part.weights[:depth]) not in nested:
                nested[path] = {"name": part.names[depth]} | _weighing(weight)
                dataset.setdefault("datasets", []).append(nested[path])
            dataset = nested[path]
        if not is_alike:  # in full, since a dataset inherits what it does not state
            dataset |= {option: choices[0] for option, choices in CHOICES.items()} | grouping
        dataset.setdefault("shardlist", []).extend(entries)
    return top


def mixture_of(entries: Sequence[ShardEntry]) -> list[tuple[Any, ...]]:
    """The name and weight of each run of a flat list."""
    labels = (tuple(map(entry.get, MIXTURE_KEYS)) for entry in entries)
    return [label for label, _ in itertools.groupby(labels)]


def _fits_one_list(runs: Sequence[ShardRun]) -> bool:
    """A list has one level of datasets, and tells them apart only by name and weight."""
    parts = [run.part for run in runs]
    return all(len(part.names) <= 2 for part in parts) and all(
        one.weights[0][0] != other.weights[0][0] and _label(one) != _label(other)
        for one, other in itertools.pairwise(parts)
    )


def _label(part: Part) -> dict[str, Any]:
    name = {"dataset": part.names[1]} if len(part.names) > 1 else {}
    return name | _weighing(part.weights[0][1])


def _weighing(weight: float | None) -> dict[str, Any]:
    return {} if weight is None else {"weight": weight}


def _labelled(run: ShardRun, is_mixed: bool) -> list[ShardEntry]:
    label = _label(run.part)
    # A "weight" counts only in a list that names datasets, which this one may now do.
    dropped = MIXTURE_KEYS if is_mixed or label else ()
    kept = ({key: entry[key] for key in entry if key not in dropped} for entry in run.entries)
    return [entry | label for entry in kept]
