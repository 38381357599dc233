"""Columns to samples, and columns or samples to a batch."""

import io
import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from wids.errors import SampleError
from wids.fields import SAMPLE_NAMES, Sample
from wids.rows.columns import Column, RawColumns
from wids.rows.numbering import packed_integers

Keys = Callable[[], Sequence[str]]

LOCATION_NAMES = ("__dataset__", "__shard__", "__shardindex__")
"""Samples have these, and batches do not."""
_LISTED = (bytes, str, dict, list)
_EXACT_FLOAT = 1 << 53


class Stacked(list[Any]):
    """Values that are already the rows of one array or tensor, `whole`."""

    whole: Any


def own_column(raw: RawColumns, name: str) -> list[Any]:
    """The values of one of `SAMPLE_NAMES`."""
    if name == "__key__":
        return raw.keys()
    if name in ("__index__", "__shardindex__"):
        numbers: list[int] = (raw.indices if name == "__index__" else raw.shard_indices).tolist()
        return numbers
    return list(map(attrgetter("ref.url" if name == "__shard__" else "ref.dataset"), raw.shards))


def as_samples(raw: RawColumns, columns: dict[str, Column]) -> list[Sample]:
    shards, numbers = raw.shards, raw.shape_numbers
    if numbers is None:
        shape = raw.shapes[0]
        samples = [(shard.blanks.get(shape) or shard.blank(shape)).copy() for shard in shards]
    else:  # a blank for each shard and shape would take too much memory
        blanks = [dict.fromkeys((*shape, *SAMPLE_NAMES)) for shape in raw.shapes]
        samples = list(map(dict.copy, map(blanks.__getitem__, numbers)))
        for sample, shard in zip(samples, shards, strict=True):
            sample["__dataset__"] = shard.ref.dataset
            sample["__shard__"] = shard.ref.url
    rows = samples, raw.keys(), raw.indices.tolist(), raw.shard_indices.tolist()
    for sample, key, index, shard_index in zip(*rows, strict=True):
        sample["__key__"] = key
        sample["__index__"] = index
        sample["__shardindex__"] = shard_index
    for field, column in columns.items():
        holders = samples if column.places is None else map(samples.__getitem__, column.places)
        for sample, value in zip(holders, column.values, strict=True):
            sample[field] = value
    return samples


def filled(column: Column, count: int) -> list[Any]:
    """A column's values, with None for the samples that lack its field."""
    if column.places is None:
        return column.values
    values = [None] * count
    for place, value in zip(column.places, column.values, strict=True):
        values[place] = value
    return values


def picked(raw: RawColumns, columns: dict[str, Column], names: Sequence[str]) -> list[Any]:
    """One value of each sample: that under the name which `names` has for the sample's shape."""
    count = len(raw.indices)
    whole = {
        name: filled(columns[name], count) if name in columns else own_column(raw, name)
        for name in set(names)
    }
    if len(whole) == 1 or raw.shape_numbers is None:
        return whole[names[0]]
    return [whole[names[number]][place] for place, number in enumerate(raw.shape_numbers)]


def collate_samples(samples: list[Any], keys: Keys) -> Any:
    if samples and all(isinstance(sample, dict) for sample in samples):
        names = dict.fromkeys(name for sample in samples for name in sample)
        return {
            name: collate([sample.get(name) for sample in samples], name, keys)
            for name in names
            if name not in LOCATION_NAMES
        }
    if all(isinstance(each, tuple) for each in samples) and len(set(map(len, samples))) == 1:
        columns = enumerate(zip(*samples, strict=True))
        make = getattr(type(samples[0]), "_make", tuple)  # a named tuple keeps its names
        return make(collate(list(column), f"item {at}", keys) for at, column in columns)
    return collate(samples, "the sample", keys)


def collate(values: list[Any], name: object, keys: Keys) -> Any:
    """Numbers become an array, arrays and tensors are stacked, and all else stays a list."""
    if type(values) is Stacked:
        return values.whole
    kinds = set(map(type, values))
    if io.BytesIO in kinds:
        return [value.getvalue() if type(value) is io.BytesIO else value for value in values]

    def all_are(*classes: type) -> bool:
        return bool(kinds) and all(issubclass(kind, classes) for kind in kinds)

    if all_are(int, float, complex, np.number, np.bool_):
        return _as_numbers(values, kinds)
    # Without torch in the process, no value can be a tensor.
    torch = sys.modules.get("torch")
    if all_are(np.ndarray) or (torch and all_are(torch.Tensor)):
        for place, value in enumerate(values):
            if value.shape != values[0].shape:
                raise SampleError(
                    f"{name!r} cannot be stacked into a batch: its shape is "
                    f"{tuple(values[0].shape)} for the key {keys()[0]!r}, and "
                    f"{tuple(value.shape)} for {keys()[place]!r}. Add a transform that resizes, "
                    "crops or pads it, such as wids.decode(..., crop=wids.CenterCrop(224)) for "
                    "images, or read a list of samples with ds.__getitems__(indices)."
                )
        stacked = (torch if torch and all_are(torch.Tensor) else np).stack(values)
        # As for numbers: 64-bit integers do not all fit a float.
        has_long = any(str(each).endswith("int64") for each in {value.dtype for value in values})
        return values if has_long and "int" not in str(stacked.dtype) else stacked
    return values


def collate_column(column: Column, name: str, raw: RawColumns) -> Any:
    if type(column.array) is np.ndarray:
        return column.array.copy()
    return collate_decoded(filled(column, len(raw.indices)), name, raw.keys)


def collate_decoded(values: list[Any], name: object, keys: Keys) -> Any:
    """`collate` for a column with no `BytesIO` in it, where the first value often settles it."""
    if type(values) is Stacked:
        return values.whole
    kind = type(values[0]) if values else None
    if kind is int and (integers := packed_integers(values)) is not None:
        return integers
    return values if kind in _LISTED else collate(values, name, keys)


def _as_numbers(values: list[Any], kinds: set[type]) -> Any:
    """An array, unless that would round a large integer."""
    array = np.array(values)
    if array.dtype.kind in "iub" or not any(issubclass(kind, int | np.integer) for kind in kinds):
        return array
    is_exact = array.dtype.kind != "O" and not (np.abs(array) >= _EXACT_FLOAT).any()
    return array if is_exact else values
