"""Sparse members, which store only their non-zero pieces. GNU tar has had four dialects."""

from typing import NamedTuple

from wids import limits
from wids.tar.header import BLOCK, GNU_SPARSE, MalformedError, parse_decimal, parse_number
from wids.tar.offsets import OffsetReader

_MAX_MAP_BLOCKS = limits.MAX_METADATA_BYTES // BLOCK
_MAP_TOO_LONG = f"a sparse map is cut, or passes the limit of {limits.MAX_METADATA_BYTES} bytes"


class SparseMap(NamedTuple):
    size: int
    numbers: list[int]
    """The offset and the length of each piece, in turn."""

    def pieces(self) -> list[tuple[int, int]]:
        return list(zip(self.numbers[::2], self.numbers[1::2], strict=False))

    def check(self, name: str, stored_bytes: int) -> None:
        if self.size > (most := limits.max_expanded_bytes(stored_bytes)):
            raise MalformedError(
                f"sparse member {name!r} expands to {self.size} bytes, past the limit of {most}"
            )
        if (
            len(self.numbers) % 2
            or sum(self.numbers[1::2]) != stored_bytes
            or any(offset + length > self.size for offset, length in self.pieces())
        ):
            raise MalformedError(f"the map of sparse member {name!r} does not fit its data")

    def expand(self, stored: bytes) -> bytes:
        contents = bytearray(self.size)
        used = 0
        for offset, length in self.pieces():
            contents[offset : offset + length] = stored[used : used + length]
            used += length
        return bytes(contents)


def read_map(
    reader: OffsetReader, header: bytes, records: list[tuple[bytes, bytes]], start: int, size: int
) -> tuple[SparseMap | None, int, int]:
    """Return a member's map, if it has one, and the bounds of the data after the map."""
    if header[156] == GNU_SPARSE:
        numbers, start = _read_gnu_map(reader, header, start)
        return SparseMap(parse_number(header[483:495]), numbers), start, start + size
    pax, end = dict(records), start + size
    if pax.get(b"GNU.sparse.major") == b"1":
        numbers, start = _read_map_in_data(reader, start)
    elif b"GNU.sparse.map" in pax:
        numbers = [parse_decimal(n) for n in pax[b"GNU.sparse.map"].split(b",") if n]
    elif b"GNU.sparse.size" in pax:
        keywords = (b"GNU.sparse.offset", b"GNU.sparse.numbytes")
        numbers = [parse_decimal(value) for keyword, value in records if keyword in keywords]
    else:
        return None, start, end
    full_size = pax.get(b"GNU.sparse.realsize") or pax.get(b"GNU.sparse.size", b"")
    return SparseMap(parse_decimal(full_size), numbers), start, end


def _read_gnu_map(reader: OffsetReader, header: bytes, start: int) -> tuple[list[int], int]:
    """The header holds four pieces, and a flag says that a block of 21 more follows."""
    fields, more = [header[386:482]], header[482]
    while more:
        block = reader.read(start, BLOCK)
        if len(block) < BLOCK or len(fields) > _MAX_MAP_BLOCKS:
            raise MalformedError(_MAP_TOO_LONG)
        fields.append(block[:504])
        more = block[504]
        start += BLOCK
    table = b"".join(fields)
    return [parse_number(table[at : at + 12]) for at in range(0, len(table), 12)], start


def _read_map_in_data(reader: OffsetReader, start: int) -> tuple[list[int], int]:
    """The data opens with one number a line: the count of pieces, then the pieces."""
    text = bytearray()
    lines = 0
    for _ in range(_MAX_MAP_BLOCKS):
        block = reader.read(start, BLOCK)
        text += block
        lines += block.count(b"\n")
        start += BLOCK
        wanted = 2 * parse_decimal(bytes(text[:21]).partition(b"\n")[0])
        if lines > wanted:
            return [parse_decimal(n) for n in bytes(text).split(b"\n")[1 : wanted + 1]], start
    raise MalformedError(_MAP_TOO_LONG)
