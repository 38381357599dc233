"""The one retry policy: which faults get another attempt, when, and for how long."""

import logging
import os
import random
import time
from collections.abc import Callable
from typing import TypeVar

from wids.errors import DownloadError
from wids.remote.origin import DamagedError, Origin, PassingError, RefusedError, UnreachableError
from wids.waiting import Wait

T = TypeVar("T")
logger = logging.getLogger("wids")

OUTAGE_SECONDS = 15 * 60.0
"""How long a host that has answered may keep failing."""
FIRST_CONTACT_SECONDS = 25.0
"""The same for a host that never has, whose name may well be mistyped."""
FIRST_PAUSE_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 30.0

_DAMAGED_RETRIES = 2
_REFUSED_RETRIES = 3
_CHECK_RETRIES, _CHECK_SECONDS = 4, 5.0

# The global generator belongs to the user, who may have seeded it.
_jitter = random.SystemRandom()


class Retry:
    """Counts the failures of one job, and decides whether and when to try again.

    An `optional` job gives up within seconds, because the caller can do without its result.
    """

    def __init__(self, origin: Origin, *, optional: bool = False, began: float = 0.0) -> None:
        self._origin = origin
        self._optional = optional
        self._began = began or time.monotonic()
        self._attempts = self._damaged = self._refused = self._in_a_row = 0
        self._outage: Wait | None = None

    def persist(self, attempt: Callable[[], T], progress: Callable[[], int] = int) -> T:
        """Repeat `attempt` until it succeeds. A new high of `progress()` renews the allowance."""
        furthest = 0
        while True:
            try:
                return attempt()
            except DownloadError as error:
                if progress() > furthest:
                    furthest, self._outage, self._began = progress(), None, time.monotonic()
                    self._in_a_row = self._refused = 0
                seconds = self.pause_after(error)
            self.sleep(seconds)

    def pause_after(self, error: DownloadError) -> float:
        """Count a failed attempt. Return the seconds until the next one, or raise."""
        self._outage = self._outage or Wait(f"{self._origin.host.name} to recover")
        self._outage.detail = str(error)
        self._attempts += 1
        self._in_a_row += 1
        self._damaged += isinstance(error, DamagedError)
        self._refused += isinstance(error, RefusedError)
        asked = error.wait_seconds if isinstance(error, PassingError) else 0.0
        left = self._seconds_left(self._outage, asked)
        if left <= 0 or not self._may_retry(error):
            if self._attempts == 1:
                raise error
            raise type(error)(f"{error} Gave up after attempt {self._attempts}.") from None
        self._origin.counts["retries"] += 1
        logger.info("Trying again: %s", error)
        longest = min(
            FIRST_PAUSE_SECONDS * 2.0 ** min(self._in_a_row - 1, 30), LONGEST_PAUSE_SECONDS
        )
        return min(max(asked, _jitter.uniform(longest / 2, longest)), left)

    def sleep(self, seconds: float) -> None:
        if self._outage:
            self._outage.sleep(seconds)

    def _may_retry(self, error: DownloadError) -> bool:
        if (allowed := _retries_set()) is not None and self._in_a_row > allowed:
            return False
        if self._optional:
            is_absent = isinstance(error, UnreachableError | RefusedError)
            if self._in_a_row > (1 if is_absent else _CHECK_RETRIES):
                return False
        if isinstance(error, RefusedError):
            return self._refused <= _REFUSED_RETRIES and self._origin.host.has_answered()
        return isinstance(error, PassingError) and self._damaged <= _DAMAGED_RETRIES

    def _seconds_left(self, outage: Wait, asked: float) -> float:
        elapsed = time.monotonic() - self._began
        if self._optional:
            return 0 if elapsed + asked > _CHECK_SECONDS else _CHECK_SECONDS - elapsed
        if _retries_set() is not None:
            return OUTAGE_SECONDS  # the count decides, and this only caps one pause
        # A server that says when to come back is the right server.
        if asked or self._origin.host.has_answered():
            return OUTAGE_SECONDS - outage.seconds
        # Leave time for the next attempt, which in a library that retries by itself is long.
        return FIRST_CONTACT_SECONDS - elapsed - elapsed / self._attempts


def _retries_set() -> int | None:
    return int(text) if (text := os.environ.get("WIDS_RETRIES")) else None
