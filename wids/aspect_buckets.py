"""A short list of image sizes of about one area, and the nearest of them for any image."""

import math
import operator
from bisect import bisect_left
from itertools import pairwise
from typing import overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wids.crops import CenterCrop, Cut, Draw

MAX_STEPS_PER_SIDE = 2**16


class AspectBuckets:
    """Image sizes for training at mixed aspect ratios.

    `sizes` holds `(width, height)` pairs, from the tallest to the widest. Their sides are
    multiples of `step`, and as long as `area` pixels allow. Neither side is more than `max_ratio`
    times the other.

    As `decode(crop=)`, it resizes each image to cover its nearest size, and keeps the middle.
    """

    def __init__(self, area: int = 1024**2, step: int = 64, max_ratio: float = 4) -> None:
        self.area, self.step, self.max_ratio = operator.index(area), operator.index(step), max_ratio
        if not (step > 0 and step**2 <= area <= (step * MAX_STEPS_PER_SIDE) ** 2):
            raise ValueError(
                f"area={area} must be a square whose side is from 1 to {MAX_STEPS_PER_SIDE:,} "
                f"times step={step}. It counts pixels: for 512 by 512, pass area=512**2."
            )
        if not max_ratio >= 1:
            raise ValueError(f"max_ratio must be at least 1, not {max_ratio!r}.")
        self.sizes = _sizes(self.area, self.step, max_ratio)
        # The geometric mean of two ratios is where both would crop away the same share.
        self._borders = [math.sqrt(a * c / (b * d)) for (a, b), (c, d) in pairwise(self.sizes)]

    def __repr__(self) -> str:
        return f"AspectBuckets(area={self.area}, step={self.step}, max_ratio={self.max_ratio})"

    @overload
    def assign(self, width: int, height: int) -> int: ...
    @overload
    def assign(self, width: ArrayLike, height: ArrayLike) -> NDArray[np.int64]: ...
    def assign(self, width: ArrayLike, height: ArrayLike) -> int | NDArray[np.int64]:
        """Return the place in `sizes` of the aspect ratio nearest to an image's.

        Given NumPy, Arrow, pandas or polars columns, return an array with one for each row.
        """
        if isinstance(width, int) and isinstance(height, int) and width > 0 and height > 0:
            return bisect_left(self._borders, width / height)
        widths, heights = _checked_sides("width", width), _checked_sides("height", height)
        if widths.shape != heights.shape:
            raise ValueError(f"There are {widths.size:,} widths but {heights.size:,} heights.")
        places = np.searchsorted(self._borders, widths / heights)
        return places.astype(np.int64, copy=False) if widths.ndim else int(places)

    def cut(self, width: int, height: int, draw: Draw | None = None) -> Cut:
        """The box for an image of this size."""
        return CenterCrop(self.sizes[self.assign(width, height)][::-1]).cut(width, height)


def _sizes(area: int, step: int, max_ratio: float) -> tuple[tuple[int, int], ...]:
    cells = area // step**2
    sizes: set[tuple[int, int]] = set()
    for short in range(1, math.isqrt(cells) + 1):
        long = cells // short
        if long <= short * max_ratio:
            sizes |= {(short * step, long * step), (long * step, short * step)}
    sizes.add((math.isqrt(cells) * step,) * 2)
    return tuple(sorted(sizes, key=lambda size: size[0] / size[1]))


def _checked_sides(name: str, column: ArrayLike) -> NDArray[np.float64]:
    sides = np.asarray(column, np.float64)
    # Arrow's nulls have become NaN, which fails both comparisons.
    if len(bad := np.flatnonzero(~((sides > 0) & (sides < math.inf)))):
        raise ValueError(
            f"The {name} in row {bad[0]:,} is {sides.flat[bad[0]]}, and {len(bad):,} in all are "
            "missing or not above 0. Leave those samples out with dataset.select."
        )
    return sides
