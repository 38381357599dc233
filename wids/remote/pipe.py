"""Files that a shell command produces: `pipe:command`."""

import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, TypeVar, cast

import psutil

from wids import urls
from wids.errors import DownloadError
from wids.forking import allow_fork
from wids.process import ThreadPool
from wids.remote.loop import Pace
from wids.remote.origin import Body, DamagedError, Origin, PassingError, UnreachableError, Version
from wids.waiting import Wait, stall_seconds

T = TypeVar("T")

_CHUNK_BYTES = 1 << 20
_TARGET = "{local}"
_CANNOT_RUN = (126, 127)
_STALL_SECONDS = 300
"""Longer than for a request: a command may log in, retry or stage a file before it shows a byte."""
_REFUSAL = re.compile(r"\b40[134]\b|not found|no ?such|denied|forbidden|no URLs matched", re.I)


def _quoted(path: Path) -> str:
    return subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(str(path))


class PipeOrigin(Origin):
    scratch: Path | None = None
    """The file for `{local}`. Downloads put it in the cache, which counts it and clears it away."""

    def version(self) -> Version:
        return Version(None, "")  # only running the command could tell

    @contextmanager
    def open(self, offset: int = 0, known: Version | None = None) -> Iterator[Body]:
        with closing(self._chunks()) as chunks:
            yield Body(self.version(), 0, chunks)

    def _chunks(self) -> Generator[bytes, None, None]:
        command = self.url.removeprefix(urls.PIPE)
        if _TARGET not in command:
            yield from self._output(command)
            return
        with tempfile.TemporaryDirectory() if self.scratch is None else nullcontext("") as folder:
            target = self.scratch or Path(folder, "shard")
            try:
                for _ in self._output(command.replace(_TARGET, _quoted(target)), target):
                    pass
                if not target.exists():
                    raise DownloadError(f"{self.label} wrote no file to {_TARGET}.")
                with open(target, "rb") as file:
                    with suppress(OSError):  # so that the cache does not count the shard twice
                        target.unlink()
                    while chunk := file.read(_CHUNK_BYTES):
                        self.counts["bytes"] += len(chunk)
                        yield chunk
            finally:
                target.unlink(missing_ok=True)

    def _output(self, command: str, target: Path | None = None) -> Iterator[bytes]:
        self.counts["requests"] += 1
        with tempfile.TemporaryFile() as complaints, ThreadPool(1) as reader:
            process = subprocess.Popen(
                command,
                shell=True,
                bufsize=0,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=complaints,
            )
            output, watch = cast(IO[bytes], process.stdout), _Watch(self, target)
            try:
                while chunk := watch.result_of(reader.submit(_read_some, output, watch)):
                    self.counts["bytes"] += len(chunk)
                    yield chunk
                status = watch.result_of(reader.submit(_exit_status, process))
            finally:
                _end(process)
                output.close()
            if status:
                complaints.seek(0)
                raise self._failure(status, urls.scrub(complaints.read().decode(errors="replace")))
        self.host.note_answer()

    def _failure(self, status: int, said: str) -> DownloadError:
        found = f"{self.label} exited with status {status}. It said: {said[-300:] or 'nothing'}"
        if status in _CANNOT_RUN:
            return DownloadError(found)
        # A status does not tell a passing fault from a lasting one. A command that has fetched
        # from this host before has most likely met an outage, and any other gets a few tries.
        is_outage = urls.named_by_command(self.url) and self.host.has_answered()
        return (PassingError if is_outage and not _REFUSAL.search(said) else DamagedError)(found)


class _Watch:
    """Checks that a command keeps the minimum rate, by its output and the files that it writes."""

    def __init__(self, origin: Origin, target: Path | None) -> None:
        self._origin, self._target = origin, target
        self._pace = Pace(stall_seconds(_STALL_SECONDS), time.monotonic())
        self._written = 0

    def moved(self, size: int) -> None:
        self._pace.moved(size, time.monotonic())

    def result_of(self, future: Future[T]) -> T:
        # Time that the reader spent on the last chunk is not the command's.
        self._pace.restart(time.monotonic())
        due = 0.0
        while True:
            if due != self._pace.due:
                due, waiting = self._pace.due, Wait(self._origin.label)
            if waiting.for_future(future):
                return future.result()
            written = self._bytes_written()
            self.moved(max(0, written - self._written))
            self._written = written
            if time.monotonic() > self._pace.due:
                raise UnreachableError(f"{self._origin.label}: {self._pace.complaint()}.")

    def _bytes_written(self) -> int:
        """Tools write under the target's name plus an ending, and some size the file in advance."""
        written = 0
        if self._target is not None:
            for path in self._target.parent.glob(f"{self._target.name}*"):
                with suppress(OSError):
                    status = path.stat()
                    written += getattr(status, "st_blocks", status.st_size // 512) * 512
        return written


def _read_some(output: IO[bytes], watch: _Watch) -> bytes:
    data = bytearray()
    with allow_fork():
        while len(data) < _CHUNK_BYTES and (chunk := output.read(_CHUNK_BYTES)):
            data += chunk
            watch.moved(len(chunk))
    return bytes(data)


def _exit_status(process: subprocess.Popen[bytes]) -> int:
    with allow_fork():
        return process.wait()


def _end(process: subprocess.Popen[bytes]) -> None:
    """Kill a shell and all that it started.

    A process group of its own would do that too, but then ssh could not ask for a password.
    """
    if process.poll() is None:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
        process.kill()
        process.wait()
