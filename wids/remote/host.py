"""What a process has learnt about a host, and shares with the dataset's other processes."""

import sys
from collections import Counter
from typing import Any, Protocol

_MAX_CONNECTIONS = 256
_ANSWERED = "answered"


class Notes(Protocol):
    """Short texts that the processes of one dataset leave for each other. They may get lost."""

    def get(self, key: str, /) -> str | None: ...

    def __setitem__(self, key: str, text: str, /) -> None: ...


class Host:
    def __init__(self, name: str, counts: Counter[str], notes: Notes) -> None:
        self.name = name
        self.counts = counts
        self.notes = notes
        self.offline_until = 0.0
        """Until then, what is cached serves unchecked."""
        self.most_requests = max_connections()
        """How many range requests it is sent at once. Falls while it fails them."""
        self.last_batch_time = 0.0
        self.routes: dict[object, Any] = {}
        self._answered = False

    def note_answer(self) -> None:
        """Record a good reply, which shows that later faults are not a mistyped URL or key."""
        if not self.has_answered():
            self._answered = True
            self.notes[f"{_ANSWERED} {self.name}"] = _ANSWERED

    def has_answered(self) -> bool:
        self._answered = self._answered or bool(self.notes.get(f"{_ANSWERED} {self.name}"))
        return self._answered


def max_connections() -> int:
    """Range requests in flight in one process. Each takes a file descriptor."""
    if sys.platform == "win32":
        return _MAX_CONNECTIONS
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MAX_CONNECTIONS if limit < 0 else max(1, min(_MAX_CONNECTIONS, limit // 4))
