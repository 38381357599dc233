"""The range requests that one open member has sent, and not yet read the replies to."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from wids.process import per_process
from wids.sources.source import Stretch

if TYPE_CHECKING:  # local data never pays for its imports
    from wids.remote.batch import StartedRange

_MAX_BYTES = 32 << 20


class InFlight:
    """Its stretches never overlap. A forked child starts with none, since no reply reaches it."""

    def __init__(self) -> None:
        self._started = per_process(dict[Stretch, "StartedRange"])

    def add(self, started: Mapping[Stretch, "StartedRange"]) -> None:
        """Cancel any earlier ones that these overlap."""
        held = self._started()
        self._cancel(
            old for old in held if any(old[0] < end and start < old[1] for start, end in started)
        )
        held.update(started)

    def trim(self) -> None:
        """Cancel the oldest, while together they are too large."""
        held = self._started()
        while sum(end - start for start, end in held) > _MAX_BYTES:
            self._cancel([next(iter(held))])

    def run_from(self, position: int) -> list[Stretch]:
        """The stretch that holds this byte, and those that follow it without a gap."""
        run = []
        for start, end in sorted(self._started()):
            if start <= position < end:
                run.append((start, position := end))
        return run

    def take(self, stretch: Stretch) -> "StartedRange | None":
        return self._started().pop(stretch, None)

    def close(self) -> None:
        self._cancel(self._started())

    def _cancel(self, stretches: Iterable[Stretch]) -> None:
        for stretch in list(stretches):
            self._started().pop(stretch).cancel()
