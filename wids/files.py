"""Local files: mapping them, noticing that they changed, and publishing them atomically."""

import ctypes
import errno
import hashlib
import mmap
import os
import stat
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

Buffer = mmap.mmap | memoryview | bytes


class Stamp(NamedTuple):
    """Changes whenever a file does. Size and mtime alone would not: `cp -p` can keep both."""

    size: int
    inode: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, file: str | Path | int) -> "Stamp":
        status = os.stat(file)
        return cls(status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)

    def settle(self) -> None:
        """Sleep until the file system's clock has moved past `ctime_ns`.

        Timestamps are coarse, so a second write within the same tick would leave the stamp as it
        is.
        """
        tick = 0.011 if self.ctime_ns % 10**9 else 2.0
        age = time.time() - self.ctime_ns / 1e9
        if -tick < age < tick:
            time.sleep(tick - age)


def open_regular(path: str) -> BinaryIO:
    """Open for unbuffered reading. Refuses pipes and devices, which may block or never end."""
    try:
        is_regular = stat.S_ISREG(os.stat(path).st_mode)
    except ValueError as error:  # a NUL in the name
        raise OSError(errno.EINVAL, str(error)) from None
    if not is_regular:
        raise OSError(errno.EINVAL, "it is not a regular file")
    return open(path, "rb", buffering=0)


def read_short(path: str | Path) -> bytes:
    """Up to a kilobyte, in three system calls, where `Path.read_bytes` makes nine."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 1024)
    finally:
        os.close(descriptor)


def map_file(file: BinaryIO) -> mmap.mmap | bytes:
    """Memory-map a whole file read-only. On POSIX the mapping holds no file descriptor."""
    size = os.fstat(file.fileno()).st_size
    if size == 0:
        return b""
    if sys.platform == "win32":
        return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
    # A Python `mmap` of a file keeps a file descriptor, and ImageNet alone has more shards than the
    # usual `ulimit -n`. So Python makes an anonymous mapping, and the file is mapped over it with
    # MAP_FIXED.
    region = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
    map_over(np.frombuffer(region, np.uint8).ctypes.data, size, file)
    return region


def map_over(address: int, size: int, file: BinaryIO | None) -> None:
    """Put a file, or zeros, in place of memory that the caller has reserved. POSIX only."""
    flags = _MAP_FIXED | (mmap.MAP_SHARED if file else mmap.MAP_PRIVATE | mmap.MAP_ANON)
    descriptor = file.fileno() if file else -1
    if _libc_mmap(address, size, mmap.PROT_READ, flags, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


if sys.platform != "win32":
    _MAP_FIXED = 0x10  # on Linux, macOS and the BSDs
    _libc_mmap = ctypes.CDLL(None, use_errno=True).mmap
    _libc_mmap.restype = ctypes.c_void_p
    _libc_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]


def md5_of(data: Buffer) -> str:
    return hashlib.md5(data, usedforsecurity=False).hexdigest()


@contextmanager
def atomic_write(
    path: Path, *, durable: bool = True, scratch: Path | None = None
) -> Iterator[BinaryIO]:
    """Write a file that appears whole or not at all. Till then it is hidden, or in `scratch`.

    `durable=False` skips the flush to disk, for files that carry a checksum and can be rebuilt.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = (scratch or path.parent) / f".{uuid.uuid4().hex}.tmp"
    try:
        with open(temporary, "xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
