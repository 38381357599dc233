"""Finding a run of headers: each header's size says where the next one is.

Nothing here is trusted. `bulk` checks each header, and the scan cuts a run short where the
complete parser disagrees with it.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wids.ints import Ints
from wids.tar.blocks import Headers, copy_parts
from wids.tar.header import BLOCK, EXTENSION_TYPES
from wids.tar.offsets import OffsetReader
from wids.tar.windows import WindowReader

_NUMBERS_AT = 96
_NUMBERS = np.dtype(
    {
        "names": ["size_high", "size_low", "size_end", "checksum", "type"],
        "formats": [">u4", ">u8", "u1", ">u8", "u1"],
        "offsets": [at - _NUMBERS_AT for at in (123, 127, 135, 148, 156)],
        "itemsize": 64,
    }
)
_PIECE_BYTES = 8 * BLOCK
_MAX_HOP_BYTES = 4 << 20


class Run(NamedTuple):
    """Consecutive headers, as far as their size fields can tell."""

    blocks: bytes
    """Blocks of the file. A header's block is followed by its data, if that is an extension."""
    rows: Ints
    """Each header's place in `blocks`, counted in blocks."""
    sums: NDArray[np.uint16]
    """As in `Headers`."""
    offsets: Ints
    """Each header's offset in the file."""
    types: NDArray[np.uint8]
    checksums: NDArray[np.uint64]
    """Each header's checksum field, unparsed, as a big-endian word."""
    sizes: Ints
    """Each header's size field, or -1 where that is not plain octal."""


def sweep(windows: WindowReader, offset: int, window_bytes: int) -> Run:
    """Read a whole window and find its headers at once. Best where members are small."""
    origin, found = windows.read(offset, window_bytes)
    skipped = (offset - origin) // BLOCK
    found = found.take(slice(found.rows.searchsorted(skipped), None))
    rows = found.rows
    if not len(rows) or rows[0] != skipped:
        return hop(windows.reader, offset, window_bytes // _PIECE_BYTES)  # v7 has no magic
    run = _make_run(found, origin + rows * BLOCK)
    following = rows + (run.sizes + (2 * BLOCK - 1)) // BLOCK
    if (following[:-1] == rows[1:]).all():
        return run

    # The "ustar" magic may also occur in a member's data, such as a nested tar. Keep only the
    # headers that are reached by following the sizes.
    breaks = np.flatnonzero(following != np.append(rows[1:], -1))
    chained = np.zeros(len(rows), bool)
    first = 0
    while True:
        last = breaks[breaks.searchsorted(first)]
        chained[first : last + 1] = True
        first = int(rows.searchsorted(following[last]))
        if first == len(rows) or rows[first] != following[last]:
            return _make_run(found.take(chained), run.offsets[chained])


def hop(reader: OffsetReader, offset: int, most_headers: int) -> Run:
    """Read each header with a small read of its own. Best where members are large."""
    pieces: list[bytes] = []
    places: list[int] = []
    offsets: list[int] = []
    held = 0
    wanted = _PIECE_BYTES
    with suppress(ValueError):  # a size that is not plain octal ends the run
        while len(places) < most_headers and held + wanted <= _MAX_HOP_BYTES:
            piece = reader.read(offset, wanted)
            pieces.append(piece)
            at, last = 0, len(piece) - BLOCK
            while at <= last:
                following = at + (int(piece[at + 124 : at + 135], 8) + 2 * BLOCK - 1 & -BLOCK)
                if following <= at:
                    raise ValueError
                if following > last and piece[at + 156] in EXTENSION_TYPES:
                    break  # the next piece holds it together with its data
                places.append(held + at)
                offsets.append(offset + at)
                at = following
            if len(piece) < wanted:
                break
            held, offset, wanted = held + wanted, offset + at, _PIECE_BYTES if at else 2 * wanted
    found = Headers.at(b"".join(pieces), np.array(places, np.int64) // BLOCK)
    return _make_run(found, np.array(offsets, np.int64))


def parse_octal(words: NDArray[Any]) -> Ints:
    """Read eight ASCII digits from each big-endian word; -1 where they are not all octal."""
    value = words & 0x0707070707070707
    not_octal = words ^ value != 0x3030303030303030
    value = (value | value >> 5) & 0x003F003F003F003F
    value = (value | value >> 10) & 0x00000FFF00000FFF
    value = (value | value >> 20) & 0xFFFFFF
    numbers: Ints = value.view(np.int64)
    numbers[not_octal] = -1
    return numbers


def _make_run(found: Headers, offsets: Ints) -> Run:
    blocks, rows, sums = found
    headers = copy_parts(blocks, rows, _NUMBERS_AT, _NUMBERS.itemsize).view(_NUMBERS)
    sizes = parse_octal(headers["size_low"].astype(np.uint64))
    high = headers["size_high"].astype(np.uint64) & 0xFFFFFF
    if (high != 0x303030).any():  # 16 MiB or more
        sizes = np.maximum(parse_octal(high | 0x3030303030000000) << 24 | sizes, -1)
    sizes[headers["size_end"] | ord(" ") != ord(" ")] = -1  # ended by neither a NUL nor a space
    checksums = headers["checksum"].astype(np.uint64)
    return Run(blocks, rows, sums, offsets, headers["type"].copy(), checksums, sizes)
