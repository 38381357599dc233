"""The file that a scan reads."""

import os
from typing import BinaryIO


class Source:
    """Reads by offset. Plain reads beat a map here: headers are visited once, far apart."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.size = file.seek(0, os.SEEK_END)

    def read(self, offset: int, size: int) -> bytes:
        """Return `size` bytes, or fewer at the end of the file."""
        self.file.seek(min(offset, self.size))
        data = self.file.read(size)
        # Network file systems may answer with less than was asked.
        while len(data) < size and (more := self.file.read(size - len(data))):
            data += more
        return data
