"""A lock between processes that saves them doing the same work, and can always be taken over.

It is a file made with O_EXCL, which works where `flock` does not: on NFS without a lock daemon, and
on Lustre. Two holders at once only repeat work, because files appear under unique names by rename.
"""

import os
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

from wids.files import read_short
from wids.waiting import Wait

_BEAT_SECONDS = 0.2
_MAX_POLL_SECONDS = 0.05
_UNSIGNED_SECONDS = 1.0
"""A holder writes its name right after making the file, unless it is killed in between."""
_FORGOTTEN_SECONDS = 600.0
"""Allows for clocks that differ between the nodes that share a cache."""


class Lock:
    """A context manager. If the lock's file cannot be made, the block runs without it.

    A waiter takes over at once from a holder that has died on this machine, and from any other
    that has not called `beat` for `patience` seconds.
    """

    def __init__(self, path: Path, what: str, patience: float) -> None:
        self._path, self._what, self.patience = path, what, patience
        self._signature = f"{_machine()} {os.getpid()} {uuid.uuid4().hex}"
        self._last_beat = time.monotonic()

    def __enter__(self) -> "Lock":
        waiting, last_seen, since = Wait(f"another process to {self._what}"), None, 0.0
        with suppress(OSError):
            while not self._create():
                seen = _look_at(self._path)
                if seen != last_seen:
                    last_seen, since = seen, waiting.seconds
                if seen and (_is_abandoned(*seen) or waiting.seconds - since > self.patience):
                    self._path.unlink(missing_ok=True)
                else:
                    waiting.sleep(min(0.0005 + waiting.seconds / 4, _MAX_POLL_SECONDS))
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            if read_short(self._path) == self._signature.encode():  # or else it was taken over
                self._path.unlink()

    def beat(self) -> None:
        """Show waiters that the work advances. Cheap to call often."""
        if time.monotonic() > self._last_beat + _BEAT_SECONDS:
            self._last_beat = time.monotonic()
            with suppress(OSError):
                os.utime(self._path)

    def _create(self) -> bool:
        if not self._path.parent.is_dir():
            self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(self._path, "xb", buffering=0) as file:
                file.write(self._signature.encode())
        except FileExistsError:
            return False
        return True


def is_held(path: Path) -> bool:
    seen = _look_at(path)
    return seen is not None and not _is_abandoned(*seen)


def _look_at(path: Path) -> tuple[str, float] | None:
    """The holder's signature, and the time of its last beat."""
    # Opening makes an NFS client ask the server, where `stat` could answer from its cache.
    with suppress(FileNotFoundError), open(path, errors="replace") as file:
        return file.read(), os.fstat(file.fileno()).st_mtime
    return None


def _is_abandoned(signature: str, last_beat: float) -> bool:
    machine, _, rest = signature.partition(" ")
    pid = rest.partition(" ")[0]
    if machine and machine == _machine() and pid.isdecimal() and _has_ended(int(pid)):
        return True
    return time.time() - last_beat > (_FORGOTTEN_SECONDS if signature else _UNSIGNED_SECONDS)


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
        # A killed DataLoader worker stays a zombie until its parent looks.
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
    except OSError as error:
        return isinstance(error, ProcessLookupError)


@cache
def _machine() -> str:
    """Names the processes whose ids we can check. Empty where the system does not tell."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}-{os.stat('/proc/self/ns/pid').st_ino}"
    return ""
