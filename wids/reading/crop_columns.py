"""Cropping whole columns of images, each straight into its place in the batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wids.codecs.cropping import Cropper, Uncropped
from wids.fields import FieldError
from wids.reading.assemble import Stacked
from wids.rows.columns import Column, RawColumns


class _Stack:
    """One array for a column, in the shape of its first image. Each call gives the next row."""

    def __init__(self, count: int) -> None:
        self._count, self._used = count, 0
        self._array: NDArray[Any] | None = None

    def __call__(self, shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
        if self._array is None:
            self._array = np.empty((self._count, *shape), dtype)
        if self._array.shape[1:] != shape:
            return np.empty(shape, dtype)
        self._used += 1
        row: NDArray[Any] = self._array[self._used - 1]
        return row

    def holding(self, values: list[Any]) -> list[Any]:
        """The values, marked as stacked if they all are."""
        if self._used < self._count or any(value is None for value in values):
            return values
        stacked = Stacked(values)
        stacked.whole = self._array
        if not isinstance(values[0], np.ndarray):
            from wids.pytorch import require_torch

            stacked.whole = require_torch().from_numpy(self._array)
        return stacked


def crop_columns(
    raw: RawColumns, columns: dict[str, Column], cropper: Cropper, *, stack: bool
) -> dict[int, FieldError]:
    """Replace the `Uncropped` values in `columns`, and return the failures by place."""
    rows_by_place: dict[int, dict[str, int]] = {}
    stacks = {}
    for field, column in columns.items():
        values, places = column.values, column.places
        for row, value in enumerate(values):
            if type(value) is Uncropped:
                rows_by_place.setdefault(places[row] if places else row, {})[field] = row
        if stack and values and type(values[0]) is Uncropped:
            stacks[field] = _Stack(len(values))

    failures, indices = {}, raw.indices.tolist()
    for place, rows in sorted(rows_by_place.items()):
        images = {field: columns[field].values[row] for field, row in rows.items()}
        try:
            cropped = cropper.crop(images, indices[place], stacks)
        except FieldError as error:
            cropped, failures[place] = {}, error
        for field, row in rows.items():
            columns[field].values[row] = cropped.get(field)
    for field, each in stacks.items():
        columns[field] = Column(each.holding(columns[field].values), columns[field].places)
    return failures
