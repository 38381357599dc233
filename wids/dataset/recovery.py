"""What happens when a sample cannot be read: `on_error`."""

import logging
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from wids.dataset.shard import Shard
from wids.errors import SampleError, printable
from wids.fields import FieldError
from wids.transforms import Transform

OnError = str | Callable[[SampleError], Any]

logger = logging.getLogger("wids")

MAX_REPLACEMENTS = 32
_NEAR_REPLACEMENTS = 4

selection: ContextVar[NDArray[np.int64] | None] = ContextVar("selection", default=None)
"""The indices of the view being read, ascending. A split must not borrow from another split."""


def transform_error(transform: Transform, cause: Exception | None) -> SampleError:
    name = getattr(transform, "__qualname__", None) or repr(transform)
    if isinstance(cause, FieldError):
        return cause
    if cause is None:
        return SampleError(f"the transform {name} returned None. It must return the sample")
    error = SampleError(f"the transform {name} raised {type(cause).__name__}: {cause}")
    error.__cause__ = cause
    return error


def in_context(error: SampleError, shard: Shard, index: int) -> SampleError:
    """The error that users see: what failed, and in which sample."""
    key = shard.key(index)
    what = printable(str(error)[:2000]).rstrip(".")
    placed = SampleError(f"{shard.ref.label}, key {key!r} (index {index}): {what}.")
    placed.index, placed.shard, placed.key, placed.field = index, shard.ref.url, key, error.field
    placed.__cause__ = error.__cause__
    placed.__suppress_context__ = True
    return placed


def ask_handler(handler: Callable[[SampleError], Any], error: SampleError) -> Any:
    try:
        sample = handler(error)
    except (IndexError, StopIteration) as failure:  # these would end a loop silently
        raise SampleError(f"{error} Then on_error raised {failure!r}.") from failure
    if sample is None or isinstance(sample, bool):
        raise SampleError(
            f"{error} Then on_error returned {sample}, but it must return a sample or raise. "
            'To go on with another sample, pass on_error="replace".'
        ) from error
    return sample


def replace(
    error: SampleError, shard: Shard, total: int, read: Callable[[int], Any], counts: Counter[str]
) -> Any:
    """Read another sample in the failed one's place: the same one in every run and process."""
    failure = error
    for index in _substitutes(error.index or 0, shard, total):
        try:
            sample = read(index)
        except SampleError as another:
            failure = another
            continue
        counts["replaced"] += 1
        logger.warning("%s Sample %d takes its place.", error, index)
        return sample
    raise SampleError(
        f"{error} No replacement could be read in {MAX_REPLACEMENTS} tries. The last: {failure}"
    ) from error


def _substitutes(failed: int, shard: Shard, total: int) -> Iterator[int]:
    """First from the same shard, which is at hand, then from anywhere."""
    allowed = range(total) if (selected := selection.get()) is None else selected
    near = bisect_left(allowed, shard.first), bisect_left(allowed, shard.first + shard.index.count)
    for attempt in range(MAX_REPLACEMENTS):
        low, high = near if attempt < _NEAR_REPLACEMENTS else (0, len(allowed))
        if high - low > 1:
            # Step over the failed sample's own place.
            step = 1 + xxh3_64_intdigest(b"%d" % failed, attempt) % (high - low - 1)
            yield int(allowed[low + (bisect_left(allowed, failed) - low + step) % (high - low)])
