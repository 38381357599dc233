"""`bad_shards="skip"`: getting past the gaps and cut files that a killed download leaves."""

import logging

from wids.errors import BadShardError, DownloadError

logger = logging.getLogger("wids")


def is_skipping(bad_shards: str) -> bool:
    if bad_shards not in ("error", "skip"):
        raise ValueError(f'bad_shards must be "error" or "skip", not {bad_shards!r}')
    return bad_shards == "skip"


def is_bad_shard(error: Exception) -> bool:
    """Whether the file is to blame. An outage or a full disk would strike each rank differently."""
    if not isinstance(error, DownloadError):
        return isinstance(error, BadShardError)
    from wids.remote.origin import MissingError

    return isinstance(error, MissingError)


def report_skipped(error: Exception) -> None:
    logger.warning("Left out: %s", error)
