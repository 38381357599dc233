"""Tar headers for the writer. They hold a name and a size, and nothing that varies by run."""

import tarfile
from functools import lru_cache

from wids.tar.header import BLOCK

_RECORD_BYTES = 20 * BLOCK
_NAME_BYTES = 100
_MAX_OCTAL_SIZE = 8**11 - 1
_MTIME = 946_684_800
"""The start of 2000. Some versions of GNU tar call a time of 0 implausible."""


def header(name: bytes, size: int) -> bytes:
    """A ustar header, after a pax header only if the name or the size does not fit."""
    if len(name) > _NAME_BYTES or size > _MAX_OCTAL_SIZE:
        return _by_tarfile(name, size)
    middle, checksum = _middle(size)
    return b"%b%b%06o%b" % (name.ljust(_NAME_BYTES, b"\0"), middle, checksum + sum(name), _END)


def finished_size(size: int) -> int:
    """The size of a tar whose members take `size` bytes, with its end marker and padding."""
    return -(-(size + 2 * BLOCK) // _RECORD_BYTES) * _RECORD_BYTES


def _by_tarfile(name: bytes, size: int) -> bytes:
    entry = tarfile.TarInfo(name.decode(errors="surrogateescape"))
    entry.size, entry.mtime = size, _MTIME
    try:
        return entry.tobuf(tarfile.USTAR_FORMAT, "utf-8")
    except ValueError:
        return entry.tobuf(tarfile.PAX_FORMAT, "utf-8")


@lru_cache(4096)
def _middle(size: int) -> tuple[bytes, int]:
    """The bytes between the name and the checksum, and the checksum of all but the name."""
    middle = b"%b%011o%b" % (_BLANK[100:124], size, _BLANK[135:148])
    return middle, sum(middle) + _END_SUM


_BLANK = _by_tarfile(b"", 0)
_END = _BLANK[154:]
_END_SUM = sum(b" " * 8 + _BLANK[156:])
