"""What happens when a sample cannot be read: `on_error`."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from wids.errors import SampleError, printable
from wids.fields import FieldError, MissingFieldError, choose
from wids.rows.columns import Identity
from wids.rows.shards import MAX_SUBSTITUTES
from wids.transforms import Transform

OnError = str | Callable[[SampleError], Any]

logger = logging.getLogger("wids")


def transform_error(transform: Transform, cause: Exception | None) -> SampleError:
    name = getattr(transform, "__qualname__", None) or repr(transform)
    if isinstance(cause, FieldError):
        return cause
    if cause is None:
        return SampleError(f"the transform {name} returned None. It must return the sample")
    error = SampleError(f"the transform {name} raised {type(cause).__name__}: {cause}")
    error.__cause__ = cause
    return error


def describe(error: SampleError) -> str:
    return printable(str(error)[:2000]).rstrip(".") + "."


def in_context(error: SampleError, sample: Identity) -> SampleError:
    """The error that users see: what failed, and in which sample."""
    index, key, fields, shard = sample
    reason = describe(error)
    alternatives = str(error.field).split(";")
    if isinstance(error, MissingFieldError) and choose(alternatives, fields) is not None:
        reason = f"its field {error.field!r} was left out by fields=, or by an earlier transform."
    placed = SampleError(f"{shard.label}, key {key!r} (index {index}): {reason}")
    placed.index, placed.shard, placed.key, placed.field = index, shard.url, key, error.field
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
    error: SampleError, substitutes: Iterable[int], read: Callable[[int], Any], counts: Counter[str]
) -> Any:
    """Read another sample in the failed one's place."""
    failure = error
    for index in substitutes:
        try:
            sample = read(index)
        except SampleError as another:
            failure = another
            continue
        counts["replaced"] += 1
        logger.warning("%s Sample %d takes its place.", error, index)
        return sample
    raise SampleError(
        f"{error} No replacement could be read in {MAX_SUBSTITUTES} tries. The last: {failure}"
    ) from error
