"""One entry, with its extended headers, parsed strictly.

This is the complete parser, and every error about a header comes from here. `bulk.py` parses the
common entries faster, and leaves the rest to it.
"""

import io
from typing import NamedTuple

from wids import limits
from wids.tar import header as tar
from wids.tar import sparse
from wids.tar.header import BLOCK, MalformedError
from wids.tar.offsets import OffsetReader


class Entry(NamedTuple):
    name: bytes
    type: int
    start: int
    end: int
    """`start` and `end` bound the stored data."""
    link: bytes = b""
    holes: sparse.SparseMap | None = None

    @property
    def next_header(self) -> int:
        return tar.padded(self.end)


def read_entry(reader: OffsetReader, offset: int) -> Entry:
    """Parse the entry whose first header is at `offset`, or raise `MalformedError`."""
    records: list[tuple[bytes, bytes]] = []
    long: dict[int, bytes] = {}
    for _ in range(limits.MAX_EXTENDED_HEADERS + 1):
        header = _read_header(reader, offset)
        kind, size = header[156], tar.parse_number(header[124:136])
        offset += BLOCK
        if kind not in tar.EXTENSION_TYPES and kind != tar.GLOBAL_PAX:
            return _describe(reader, header, offset, records, long)
        body = _read_metadata(reader, offset, size)
        if kind in (tar.LONG_NAME, tar.LONG_LINK):
            long[kind] = tar.until_nul(body)
        elif kind != tar.GLOBAL_PAX:
            records += tar.parse_pax(body)
        elif not (records or long):
            return Entry(b"", tar.DIRECTORY, offset, offset + size)
        offset += tar.padded(size)
    raise MalformedError(f"more than {limits.MAX_EXTENDED_HEADERS} extended headers stand in a row")


def expand_sparse(stored: bytes) -> bytes:
    """Return the contents of a sparse member, given its whole entry, headers included."""
    entry = read_entry(OffsetReader(io.BytesIO(stored.ljust(tar.padded(len(stored)), b"\0"))), 0)
    if entry.holes is None:
        raise MalformedError("a sparse member has lost its map")
    return entry.holes.expand(stored[entry.start : entry.end])


def _read_header(reader: OffsetReader, offset: int) -> bytes:
    header = reader.read(offset, BLOCK)
    if len(header) < BLOCK:
        raise MalformedError(f"it is cut inside a header, and has {reader.size} bytes")
    if not tar.is_header(header):
        raise MalformedError(f"the header at byte {offset} fails its checksum: {header[:24]!r}")
    return header


def _read_metadata(reader: OffsetReader, offset: int, size: int) -> bytes:
    if size > limits.MAX_METADATA_BYTES:
        raise MalformedError(
            f"an extended header has {size} bytes, and the limit is {limits.MAX_METADATA_BYTES}"
        )
    if offset + tar.padded(size) > reader.size:
        raise MalformedError(f"it is cut inside an extended header, and has {reader.size} bytes")
    return reader.read(offset, size)


def _describe(
    reader: OffsetReader,
    header: bytes,
    start: int,
    records: list[tuple[bytes, bytes]],
    long: dict[int, bytes],
) -> Entry:
    pax = dict(records)
    name = tar.until_nul(
        pax.get(b"GNU.sparse.name")
        or pax.get(b"path")
        or long.get(tar.LONG_NAME)
        or tar.stored_name(header)
    )
    shown = name.decode(errors="backslashreplace")
    kind = tar.DIRECTORY if header[156] == 0 and name.endswith(b"/") else header[156]
    if kind == tar.CONTINUED:
        raise MalformedError(f"member {shown!r} continues from another volume")
    if kind in tar.DATALESS_TYPES:
        link = pax.get(b"linkpath") or long.get(tar.LONG_LINK) or header[157:257]
        return Entry(name, kind, start, start, tar.until_nul(link))

    size = (
        tar.parse_decimal(pax[b"size"]) if pax.get(b"size") else tar.parse_number(header[124:136])
    )
    holes, start, end = sparse.read_map(reader, header, records, start, size)
    if tar.padded(end) > reader.size:
        raise MalformedError(
            f"it is cut: member {shown!r} runs from byte {start} to {tar.padded(end)}, "
            f"but the shard has {reader.size} bytes"
        )
    if holes is not None:
        holes.check(shown, end - start)
    return Entry(name, kind, start, end, holes=holes)
