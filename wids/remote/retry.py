"""Trying again after passing faults."""

import copy
import logging
import os
from collections.abc import Callable
from typing import Any, NoReturn, cast

from tenacity import RetryCallState, retry_if_exception_type, wait_random_exponential

from wids.remote.origin import DamagedError, Origin, PassingError

logger = logging.getLogger("wids")

_DAMAGED_RETRIES = 2
_BACKOFF = wait_random_exponential(multiplier=0.2, max=30)


def policy(
    origin: Origin, *, retries: int | None = None, progress: Callable[[], int] = lambda: 0
) -> dict[str, Any]:
    """Arguments for tenacity's `Retrying` or `AsyncRetrying`, good for one job.

    An attempt that takes `progress()` further than any before it restores the whole allowance.
    """
    allowed = int(os.environ.get("WIDS_RETRIES", 10))
    allowed = allowed if retries is None else min(allowed, retries)
    furthest = failures = damaged = 0

    def fault(state: RetryCallState) -> PassingError:
        return cast(PassingError, state.outcome and state.outcome.exception())

    def count(state: RetryCallState) -> None:
        nonlocal furthest, failures, damaged
        failures = 1 if progress() > furthest else failures + 1
        furthest = max(furthest, progress())
        damaged += isinstance(fault(state), DamagedError)

    def wait(state: RetryCallState) -> float:
        streak = copy.copy(state)
        streak.attempt_number = failures
        return max(_BACKOFF(streak), fault(state).wait_seconds)

    def report(state: RetryCallState) -> None:
        origin.counts["retries"] += 1
        logger.info("Trying again: %s", fault(state))

    def give_up(state: RetryCallState) -> NoReturn:
        error = fault(state)
        raise type(error)(f"{error} Gave up after attempt {state.attempt_number}.") from None

    return {
        "retry": retry_if_exception_type(PassingError),
        "after": count,
        "stop": lambda _: failures > allowed or damaged > _DAMAGED_RETRIES,
        "wait": wait,
        "before_sleep": report,
        "retry_error_callback": give_up,
    }
