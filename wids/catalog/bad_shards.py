"""`bad_shards="skip"`: getting past the gaps and cut files that a killed download leaves."""

import logging
import os
from collections.abc import Callable
from typing import TypeVar

from wids.cache.store import Store
from wids.errors import BadShardError, DownloadError, WidsError
from wids.ref import ShardRef

S = TypeVar("S")
T = TypeVar("T")
logger = logging.getLogger("wids")

HOW_TO_SKIP = 'To leave out such shards, pass bad_shards="skip" (--skip-bad).'


def is_skipping(bad_shards: str) -> bool:
    if bad_shards not in ("error", "skip"):
        raise ValueError(f'bad_shards must be "error" or "skip", not {bad_shards!r}')
    return bad_shards == "skip"


def is_bad_shard(error: Exception) -> bool:
    """Whether the shard's file is to blame.

    An outage or a full disk is not: ranks would skip different shards, and disagree about
    `len(ds)`.
    """
    if not isinstance(error, DownloadError):
        return isinstance(error, BadShardError)
    from wids.remote.origin import DamagedShardError, MissingError

    return isinstance(error, MissingError | DamagedShardError)


def unless_bad(work: Callable[[S], T], shard: S) -> T | None:
    """None for a bad shard, which is left to be named when it is opened."""
    try:
        return work(shard)
    except WidsError as error:
        if is_bad_shard(error):
            return None
        raise


def is_in_doubt(ref: ShardRef, store: Store) -> bool:
    """Whether this is a local shard that is not known to have the size that its entry gives."""
    path = store.local_path(ref.url)
    return path is not None and not (os.path.isfile(path) and os.path.getsize(path) == ref.filesize)


def report_skipped(error: Exception) -> None:
    logger.warning("Left out: %s", error)
