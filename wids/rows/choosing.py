"""Which rows a view gets: by indices, by a mask, by keys, or by a hash of the key."""

import math
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from wids.ints import Ints
from wids.rows.keys import index_of
from wids.rows.numbering import as_selection
from wids.rows.rows import Rows

_KEYS_AT_ONCE = 1 << 18
_KEYS_PER_LOOK_UP = 100
"""A pass over the keys goes through this many in the time of one `index_of`."""


def chosen_rows(rows: Rows, choice: Iterable[Any], length: int) -> Ints:
    """The indices that an argument of `select` means. A null in a mask selects nothing."""
    if isinstance(choice, str):
        raise TypeError(f"select takes a list of keys, as in [{choice!r}], not one key.")
    values = _from_column(choice, rows) if _is_column(choice) else choice
    if not isinstance(values, range) and not hasattr(values, "shape"):
        values = list(values)
        if None in values and all(v is None or isinstance(v, bool | np.bool_) for v in values):
            values = np.array(values, bool)
    if isinstance(values, np.ndarray) and values.dtype.kind in "OUT" and values.ndim == 1:
        return chosen_rows(rows, values.tolist(), length)
    if isinstance(values, list) and values and isinstance(values[0], str):
        indices = _by_keys(rows, values)
        rows.whole.pin_keys(rows.in_whole(indices))
        return indices
    return as_selection(values, length)


def split_rows(rows: Rows, shares: Mapping[str, float], seed: int) -> dict[str, Ints]:
    """Each part's indices. Stored splits depend on this arithmetic, so it must never change."""
    if not shares or min(shares.values()) < 0 or not math.isclose(sum(shares.values()), 1):
        raise ValueError(
            f'The shares must add up to 1, as in {{"train": 0.99, "val": 0.01}}. Found {shares!r}.'
        )
    # In the order of their names, so that the order of the dict makes no difference.
    names, seed = sorted(shares), operator.index(seed) % (1 << 64)
    edges = np.cumsum([shares[name] for name in names])[:-1]
    parts = np.empty(len(rows), np.min_scalar_type(len(names)))
    for indices, keys in _all_keys(rows):
        rows.whole.pin_keys(rows.in_whole(indices))
        hashes = [xxh3_64_intdigest(key.encode(errors="surrogatepass"), seed) for key in keys]
        fractions = (np.array(hashes, np.uint64) >> 11) / (1 << 53)
        parts[indices] = edges.searchsorted(fractions, "right")
    return {name: np.flatnonzero(parts == names.index(name)) for name in shares}


def _is_column(choice: object) -> bool:
    return type(choice).__module__.partition(".")[0] in ("pyarrow", "pandas", "polars")


def _from_column(column: Any, rows: Rows) -> Any:
    import pyarrow as pa

    if hasattr(column, "columns"):
        raise TypeError("select takes one column of a table: a mask, indices or keys.")
    pandas = sys.modules.get("pandas")
    is_series = pandas is not None and isinstance(column, pandas.Series)
    values = pa.array(column) if type(column).__module__.startswith("pandas") else column
    values = pa.chunked_array([values] if isinstance(values, pa.Array) else values)
    if pa.types.is_boolean(values.type):
        if is_series:
            _check_order(column.index, rows)
        return values.fill_null(False).to_numpy()
    if values.null_count:
        raise ValueError(f"{values.null_count} of these indices or keys are null. Drop them first.")
    return values.to_numpy()


def _check_order(labels: Any, rows: Rows) -> None:
    """A mask goes by position, which its pandas index must vouch for."""
    if labels.dtype.kind in "iu":
        if not labels.is_monotonic_increasing:
            raise ValueError(
                "This mask comes from a sorted or shuffled DataFrame, so its rows no longer line "
                "up with the samples. Pass mask.sort_index(), or mask.to_numpy() if they do."
            )
    elif labels.tolist() != rows.keys(np.arange(len(rows))):
        raise ValueError(
            "The index of this mask is not the samples' keys in their order, so its rows may not "
            "line up with them. Pass the keys that you want, or mask.to_numpy() if they do."
        )


def _by_keys(rows: Rows, keys: list[str]) -> Ints:
    found: dict[str, int] = {}
    if len(keys) * _KEYS_PER_LOOK_UP > len(rows):
        wanted, repeated = set(keys), set()
        for indices, present in _all_keys(rows):
            for index, key in zip(indices.tolist(), present, strict=True):
                if key in wanted and found.setdefault(key, index) != index:
                    repeated.add(key)
        for key in repeated:
            del found[key]
    # `index_of` words the error for a key that no sample has, or several.
    return np.array([found[key] if key in found else index_of(rows, key) for key in keys], np.int64)


def _all_keys(rows: Rows) -> Iterator[tuple[Ints, list[str]]]:
    """Shard by shard, so that a shuffled view opens each index once."""
    order = rows.layout.order
    for start in range(0, len(rows), _KEYS_AT_ONCE):
        places = np.arange(start, min(start + _KEYS_AT_ONCE, len(rows)))
        indices = places if order is None else order[places]
        yield indices, rows.keys(indices)
