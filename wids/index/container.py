"""The file that holds an index: a version, a checksum and flat sections. See docs/formats.md."""

import struct
from collections.abc import Sequence

from xxhash import xxh3_64, xxh3_64_intdigest

from wids.errors import ShardError
from wids.files import Buffer

VERSION = 1
_ALIGNMENT = 64  # a cache line
_PREAMBLE = struct.Struct("<8sQQ")  # magic, version, checksum of all that follows


class DamagedIndexError(ShardError):
    """Stored bytes are not an index that this version can trust."""


def pack(magic: bytes, sections: Sequence[bytes], version: int = VERSION) -> bytes:
    lengths = struct.pack(f"<{len(sections)}Q", *map(len, sections))
    parts = [lengths, bytes(-(_PREAMBLE.size + len(lengths)) % _ALIGNMENT)]
    for section in sections:
        parts += [section, bytes(-len(section) % _ALIGNMENT)]
    digest = xxh3_64()  # part by part, which spares a copy of the whole
    for part in parts:
        digest.update(part)
    return b"".join([_PREAMBLE.pack(magic, version, digest.intdigest()), *parts])


def unpack(magic: bytes, buffer: Buffer, *counts: int) -> list[slice]:
    """Verify `buffer` and return where its sections lie, given their count in each version."""
    if len(buffer) < _ALIGNMENT or buffer[:8] != magic:
        raise DamagedIndexError(f"it is no index: it begins {bytes(buffer[:40])!r}")
    _, version, recorded = _PREAMBLE.unpack_from(buffer)
    if not 1 <= version <= len(counts):
        raise DamagedIndexError(f"it has format {version}, and this wids reads up to {len(counts)}")
    count = counts[version - 1]
    offset = _aligned(_PREAMBLE.size + 8 * count)
    if len(buffer) < offset or recorded != xxh3_64_intdigest(memoryview(buffer)[_PREAMBLE.size :]):
        raise DamagedIndexError("it fails its checksum")
    sections = []
    for length in struct.unpack_from(f"<{count}Q", buffer, _PREAMBLE.size):
        sections.append(slice(offset, offset + length))
        offset += _aligned(length)
    if offset != len(buffer):
        raise DamagedIndexError("its sections do not add up to its size")
    return sections


def checksum(buffer: Buffer) -> int:
    """Of a container's contents, as its preamble records it."""
    return int(_PREAMBLE.unpack_from(buffer)[2])


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
