"""Files that a shell command produces: `pipe:command`."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, cast

from wids import urls
from wids.errors import DownloadError
from wids.remote.origin import Body, DamagedError, Origin, Version

_CHUNK_BYTES = 1 << 20
_TARGET = "{local}"
_CANNOT_RUN = (126, 127)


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
                for _ in self._output(command.replace(_TARGET, _quoted(target))):
                    pass
                if not target.exists():
                    raise DownloadError(f"{self.label} wrote no file to {_TARGET}.")
                with open(target, "rb") as file:
                    with suppress(OSError):  # so that the cache does not count the shard twice
                        target.unlink()
                    yield from self._read(file)
            finally:
                target.unlink(missing_ok=True)

    def _output(self, command: str) -> Iterator[bytes]:
        self.counts["requests"] += 1
        with (
            tempfile.TemporaryFile() as complaints,
            subprocess.Popen(
                command,
                shell=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=complaints,
            ) as process,
        ):
            yield from self._read(cast(IO[bytes], process.stdout))
            if status := process.wait():
                complaints.seek(0)
                said = urls.scrub(complaints.read().decode(errors="replace"))[-300:]
                # A status does not tell a passing fault from a lasting one: allow a few tries.
                kind = DownloadError if status in _CANNOT_RUN else DamagedError
                raise kind(
                    f"{self.label} exited with status {status}. It said: {said or 'nothing'}"
                )

    def _read(self, file: IO[bytes]) -> Iterator[bytes]:
        while chunk := file.read(_CHUNK_BYTES):
            self.counts["bytes"] += len(chunk)
            yield chunk
