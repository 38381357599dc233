"""The file that a scan reads."""

import io
import os
from typing import BinaryIO

_HAS_PREAD = hasattr(os, "pread")


class OffsetReader:
    """Reads by offset. Headers are read once and lie far apart, so `read` beats mmap here."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.size = file.seek(0, os.SEEK_END)
        self._descriptor = file.fileno() if _HAS_PREAD and isinstance(file, io.FileIO) else None

    @property
    def is_thread_safe(self) -> bool:
        """Whether reads leave the file's position alone."""
        return self._descriptor is not None

    def read(self, offset: int, size: int) -> bytes:
        """Return `size` bytes, or fewer at the end of the file."""
        if offset >= self.size:
            return b""
        if self._descriptor is None:
            self.file.seek(offset)
            data = self.file.read(size)
        else:
            data = os.pread(self._descriptor, size, offset)
        # Network file systems may answer with less than was asked.
        if 0 < len(data) < size:
            data += self.read(offset + len(data), size - len(data))
        return data
