"""Progress bars: on stderr, on a terminal only, and only once a job has proved slow."""

import threading
from typing import TYPE_CHECKING, NoReturn

from tqdm import tqdm

from wids.errors import printable
from wids.process import per_process
from wids.waiting import safe_point

if TYPE_CHECKING:
    _Bar = tqdm[NoReturn]
else:
    _Bar = tqdm


class ProgressBar(_Bar):
    """A context manager with `update(n)`. The unit "B" is shown as kB, MB and so on."""

    # tqdm's monitor thread and shared lock could be caught mid-use when a DataLoader forks.
    monitor_interval = 0

    def __new__(cls, label: str, total: int | None, unit: str) -> "ProgressBar":
        cls.set_lock(_lock())
        return super().__new__(cls)

    def __init__(self, label: str, total: int | None, unit: str) -> None:
        super().__init__(
            desc=printable(label),
            total=total,
            unit=unit,
            unit_scale=unit == "B",
            disable=None,
            delay=1,
            leave=False,
        )

    def update(self, n: float | None = 1) -> bool | None:
        """Count progress. Every long job calls this, which makes it their `safe_point`."""
        safe_point()
        return super().update(n or 0)


_lock = per_process(threading.RLock)
