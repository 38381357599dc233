"""Large arrays that reach spawned workers as one memory-mapped file, and not as a copy each."""

import os
import pickle
import sys
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from xxhash import xxh3_128_hexdigest

from wids.files import map_file

T = TypeVar("T")

_ALIGNMENT = 64
_MIN_SHARED_BYTES = 1 << 16
"""Less is not worth a file descriptor."""


class Shared(Generic[T]):
    """Holds NumPy and Arrow data, which a spawned worker can read and not change.

    While `multiprocessing` starts a process, this pickles as the file descriptor of an unnamed
    temporary file, which the child memory-maps. No clean-up job can delete that file, and none is
    left behind. Any other pickle may be stored or sent to another machine, so it holds the value
    itself, or `portable(value)` if that is given.
    """

    def __init__(self, value: T, portable: Callable[[T], Any] | None = None) -> None:
        self.value, self._portable = value, portable
        self._files: dict[str, tuple[int, list[slice]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing import context, reduction

        if (child := context.get_spawning_popen()) and sys.platform != "win32":
            with suppress(OSError):  # with no room for the file, each worker gets a copy
                if stored := self._store():
                    # A value can be pickled twice for one child, which takes no descriptor twice.
                    descriptor = os.dup(stored[0])
                    weakref.finalize(child, os.close, descriptor)
                    return _mapped, (reduction.DupFd(descriptor), *stored[1:], self._portable)
        value = self._portable(self.value) if self._portable else self.value
        return Shared, (value, self._portable)

    def _store(self) -> tuple[int, bytes, list[slice]] | None:
        buffers: list[pickle.PickleBuffer] = []
        skeleton = pickle.dumps(self.value, 5, buffer_callback=buffers.append)
        if sum(buffer.raw().nbytes for buffer in buffers) < _MIN_SHARED_BYTES:
            return None
        # The value may have grown since the last worker started, so its bytes name the file.
        name = " ".join(xxh3_128_hexdigest(buffer.raw()) for buffer in buffers)
        if name not in self._files:
            self._files[name] = self._write(buffers)
        descriptor, parts = self._files[name]
        return descriptor, skeleton, parts

    def _write(self, buffers: list[pickle.PickleBuffer]) -> tuple[int, list[slice]]:
        parts = []
        with tempfile.TemporaryFile() as file:
            for buffer in buffers:
                start = file.tell()
                parts.append(slice(start, start + file.write(buffer.raw())))
                file.write(bytes(-file.tell() % _ALIGNMENT))
            file.flush()
            descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, descriptor)
        return descriptor, parts


def _mapped(
    inherited: Any, skeleton: bytes, parts: list[slice], portable: Callable[[Any], Any] | None
) -> Shared[Any]:
    with open(inherited.detach(), "rb") as file:
        memory = memoryview(map_file(file))
    return Shared(pickle.loads(skeleton, buffers=[memory[part] for part in parts]), portable)
