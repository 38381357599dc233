"""The user's columns of labels and sizes, checked and turned into plain arrays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from xxhash import xxh3_64

from wids.ints import Ints

Floats = NDArray[np.float64]
_SELECT = "leave such samples out with dataset.select, and take the column from that view"


def read_labels(buckets: ArrayLike, samples: int) -> tuple[Ints, str]:
    """Number the labels in order of first appearance. Return the numbers, and a digest."""
    import pyarrow as pa

    _refuse_name("buckets", buckets)
    try:
        encoded = _encoded(buckets, samples)
    except pa.ArrowException as error:
        raise TypeError(
            f"buckets must hold numbers or strings, all of one type: {error}"
        ) from error
    numbers = np.array(encoded.indices, np.int64)
    return numbers, _digest(numbers, repr(encoded.dictionary.to_pylist()))


def _encoded(buckets: ArrayLike, samples: int) -> Any:
    import pyarrow as pa

    if hasattr(buckets, "__arrow_c_stream__") and len(getattr(buckets, "shape", ())) < 2:
        column = pa.chunked_array(buckets).combine_chunks()
    else:
        values = np.asarray(buckets)
        if values.dtype.kind in "US":  # NumPy has turned a NaN among strings into "nan"
            values = np.asarray(buckets, object)
        if values.ndim == 2:
            numbers = np.column_stack([_encoded(each, samples).indices for each in values.T])
            values = np.unique(numbers, axis=0, return_inverse=True)[1].ravel()
        _check_shape("buckets", values.shape, samples)
        column = pa.array(values, from_pandas=True)
    _check_shape("buckets", (len(column),), samples)
    if pa.types.is_dictionary(column.type):
        # Arrow cannot take from the string views that polars' categories are.
        column = pa.array(column.dictionary.to_pylist()).take(column.indices)
    if len(bad := np.flatnonzero(column.is_null(nan_is_null=True))):
        raise ValueError(
            f"buckets has no label for sample {bad[0]} ({len(bad):,} in all). "
            f"Fill them in, or {_SELECT}."
        )
    return column.dictionary_encode()


def read_sizes(sizes: ArrayLike, samples: int, max_size: float | None) -> tuple[Floats, str]:
    """Return a copy of the sizes, and a digest that does not depend on their type."""
    _refuse_name("sizes", sizes)
    try:
        # Adding 0 makes the copy, and turns -0.0 into 0.0.
        values = np.asarray(sizes, np.float64) + 0.0
    except (TypeError, ValueError) as error:
        raise TypeError(f"sizes must hold a number for each sample: {error}") from error
    _check_shape("sizes", values.shape, samples)
    # Arrow's nulls have become NaN, which fails both comparisons.
    if len(bad := np.flatnonzero(~((values >= 0) & (values < np.inf)))):
        raise ValueError(
            f"sizes must be finite and from 0, but sample {bad[0]} has {values[bad[0]]} "
            f"({len(bad):,} in all). Fill them in, or {_SELECT}."
        )
    if max_size is not None and len(bad := np.flatnonzero(values > max_size)):
        raise ValueError(
            f"No batch can hold sample {bad[0]}: its size is {values[bad[0]]:.15g}, over "
            f"max_size={max_size:.15g} ({len(bad):,} in all). Raise max_size to "
            f"{values.max():.15g}, cut the samples and pass the cut sizes, or {_SELECT}."
        )
    return values, _digest(values)


def _refuse_name(argument: str, column: object) -> None:
    if isinstance(column, str):
        raise TypeError(
            f"{argument} takes a column's values, not its name. "
            f"Pass dataset.table({column!r})[{column!r}]."
        )


def _check_shape(name: str, shape: tuple[int, ...], samples: int) -> None:
    if shape != (samples,):
        raise ValueError(
            f"{name} must be a column with one value for each of the {samples:,} samples, but its "
            f"shape is {shape}. For a view, take it from the view's own table."
        )


def _digest(values: Ints | Floats, text: str = "") -> str:
    digest = xxh3_64(text.encode())
    digest.update(values.astype(values.dtype.newbyteorder("<"), copy=False).data)
    return digest.hexdigest()
