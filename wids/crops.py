"""Crops: which part of an image to keep, chosen from its size alone, before it is decoded."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

Size = tuple[int, int]
"""Width and height."""
Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels, which may be fractions."""
Draw = Callable[[], float]
"""Gives random numbers from 0 up to 1, as `random.random` does."""

MAX_SIDE = 16_384
_TRIES = 10


class Cut(NamedTuple):
    """A crop of one image: the box to keep, the size to give it, and whether to mirror it."""

    box: Box
    size: Size
    flip: bool = False


@runtime_checkable
class Crop(Protocol):
    def cut(self, width: int, height: int, draw: Draw) -> Cut: ...


class RandomResizedCrop:
    """For `decode(crop=)`: a random box, drawn as torchvision draws it, and resized to `size`.

    `size` is one number or (height, width). The box has a share of the image's area within
    `scale`, and a width over height within `ratio`. `flip` mirrors half of the images.
    """

    def __init__(
        self,
        size: int | tuple[int, int],
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        *,
        flip: bool = False,
    ) -> None:
        self._size = _checked_size(size)
        self._scale, self._ratio = _checked_range("scale", scale), _checked_range("ratio", ratio)
        if flip not in (False, True):
            raise ValueError(f"flip must be True, to mirror half of the images, not {flip!r}.")
        self._flip = flip

    def __repr__(self) -> str:
        options = f"scale={self._scale}, ratio={self._ratio}, flip={self._flip}"
        return f"RandomResizedCrop({self._size[::-1]}, {options})"

    def cut(self, width: int, height: int, draw: Draw) -> Cut:
        """Draw the box for an image of this size."""
        flip = self._flip and draw() < 0.5
        (least, most), (tallest, widest) = self._scale, self._ratio
        for _ in range(_TRIES):
            area = width * height * (least + (most - least) * draw())
            ratio = tallest * (widest / tallest) ** draw()
            across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < across <= width and 0 < down <= height:
                left, top = int(draw() * (width - across + 1)), int(draw() * (height - down + 1))
                break
        else:
            across = min(width, max(1, round(height * widest)))
            down = min(height, max(1, round(width / tallest)))
            left, top = (width - across) // 2, (height - down) // 2
        return Cut((left, top, left + across, top + down), self._size, flip)


class CenterCrop:
    """For `decode(crop=)`: torchvision's `Resize(resize)` and then `CenterCrop(size)`, in one step.

    `size` is one number or (height, width). `resize` is the length that the image's shorter side
    gets first. Without it, the image is resized until it just covers `size`.
    """

    def __init__(self, size: int | tuple[int, int], resize: int | None = None) -> None:
        self._size = _checked_size(size)
        self._resize = None if resize is None else operator.index(resize)
        if self._resize is not None and self._resize < max(self._size):
            raise ValueError(f"resize={resize} must be at least size={size}, which is cut from it.")

    def __repr__(self) -> str:
        return f"CenterCrop({self._size[::-1]}, resize={self._resize})"

    def cut(self, width: int, height: int, draw: Draw | None = None) -> Cut:
        """The box for an image of this size."""
        across, down = self._size
        if self._resize:
            wide, high = (self._resize * side // min(width, height) for side in (width, height))
        else:
            wide, high = max(across, down * width // height), max(down, across * height // width)
        left, top = round((wide - across) / 2), round((high - down) / 2)
        box = rescaled((left, top, left + across, top + down), (wide, high), (width, height))
        return Cut(box, self._size)


def rescaled(box: Box, old: Size, new: Size) -> Box:
    """The same part of an image, once that has another size."""
    left, top, right, bottom = box
    (wide, high), (width, height) = old, new
    return left * width / wide, top * height / high, right * width / wide, bottom * height / high


def _checked_size(size: int | tuple[int, int]) -> Size:
    try:
        height, width = map(operator.index, size if isinstance(size, tuple | list) else [size] * 2)
    except (TypeError, ValueError):
        height = width = 0
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
        raise ValueError(
            f"size must be a number of pixels from 1 to {MAX_SIDE:,}, or (height, width), "
            f"not {size!r}."
        )
    return width, height


def _checked_range(name: str, pair: tuple[float, float]) -> tuple[float, float]:
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2
    if is_pair and 0 <= pair[0] <= pair[1] < math.inf and (pair[0] or name == "scale"):
        return pair[0], pair[1]
    raise ValueError(f"{name} must be two positive numbers, the smaller first, not {pair!r}.")
