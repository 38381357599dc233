"""Progress bars: on stderr, on a terminal only, and only once a job has proved slow."""

import sys
import threading
from functools import cache
from typing import TYPE_CHECKING, NoReturn

from wids.errors import printable
from wids.forking import delay_fork
from wids.process import per_process
from wids.waiting import safe_point

if TYPE_CHECKING:
    from tqdm import tqdm


class ProgressBar:
    """A context manager with `update(n)`. The unit "B" is shown as kB, MB and so on."""

    def __init__(self, label: str, total: int | None, unit: str) -> None:
        self._bar: tqdm[NoReturn] | None = None
        if hasattr(sys.stderr, "isatty") and sys.stderr.isatty():
            bar_type = _bar_type()
            bar_type.set_lock(_lock())
            self._bar = bar_type(
                desc=printable(label),
                total=total,
                unit=unit,
                unit_scale=unit == "B",
                delay=1,
                leave=False,
            )

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def restart(self, total: int | None) -> None:
        """Count from 0 again, towards a new total."""
        # tqdm's own `reset` would draw at once, before the job has proved slow.
        if self._bar is not None:
            self._bar.total, self._bar.n = total, 0

    def update(self, n: float | None = 1) -> None:
        """Count progress. Every long job calls this, which makes it their `safe_point`."""
        safe_point()
        if self._bar is not None:
            self._bar.update(n or 0)


@cache
@delay_fork()
def _bar_type() -> "type[tqdm[NoReturn]]":
    """tqdm is slow to import, and only a terminal needs it."""
    from tqdm import tqdm

    # tqdm's monitor thread and shared lock could be caught mid-use when a DataLoader forks.
    return type("Bar", (tqdm,), {"monitor_interval": 0})


_lock = per_process(threading.RLock)
