"""Compressed data, known by how it begins and unpacked within a limit."""

import bz2
import gzip
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from typing import BinaryIO

from wids import limits
from wids.tar.header import MalformedError, is_header

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_CHUNK_BYTES = 1 << 20
_FORMATS: dict[str, tuple[bytes, Callable[[BinaryIO], BufferedIOBase]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9]", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
    # pzstd opens with a skippable frame.
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd.open),
}


def compression_of(beginning: bytes) -> str | None:
    """Name the compression of a file, given its first block."""
    if is_header(beginning):  # a tar begins with a member's name, which can be "BZh9"
        return None
    for name, (magic, _) in _FORMATS.items():
        if re.match(magic, beginning):
            return name
    return None


def decompress(file: BinaryIO, compression: str, stored_bytes: int) -> Iterator[bytes]:
    """Yield the unpacked contents in chunks, or raise `MalformedError`."""
    most = limits.max_expanded_bytes(stored_bytes)
    total = 0
    try:
        with _FORMATS[compression][1](file) as stream:
            while chunk := stream.read1(_CHUNK_BYTES):
                total += len(chunk)
                if total > most:
                    raise MalformedError(
                        f"{stored_bytes} bytes of {compression} data expand past the limit of "
                        f"{most} bytes (store them uncompressed if that is meant)"
                    )
                yield chunk
    except (EOFError, OSError, lzma.LZMAError, zlib.error, zstd.ZstdError) as error:
        raise MalformedError(
            f"its {compression} data is cut or corrupt after {total} unpacked bytes ({error})"
        ) from error
