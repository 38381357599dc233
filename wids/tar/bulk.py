"""Parsing many consecutive headers at once, in NumPy.

An entry is *plain* if it is a file or an empty folder, with at most one pax header or GNU long name
before it. Any other entry, or a damaged one, is only marked here. The scan passes it to the
complete parser in `entry.py`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wids import limits
from wids.ints import Ints
from wids.tar import header as tar
from wids.tar.blocks import column, copy_parts
from wids.tar.chain import Run, parse_octal
from wids.tar.header import BLOCK

Mask = NDArray[np.bool_]

_MAX_PAX_RECORDS = 16
_NAME_BYTES, _PREFIX_AT = 100, 345
_TIME_BYTES = 32
"""Room for a pax record of a time in nanoseconds."""


class Entries(NamedTuple):
    """One row an entry. All but `offsets` are guesses where `plain` is false."""

    offsets: Ints
    """Where the entry's first header is."""
    plain: Mask
    is_file: Mask
    names: list[bytes]
    starts: Ints
    ends: Ints


def parse_run(run: Run, file_bytes: int) -> Entries:
    """Parse the entries whose headers are all in `run`."""
    sound = _checksums_hold(run) & (run.sizes >= 0)
    last = (~_IS_EXTENSION.take(run.types)).nonzero()[0]
    first = np.concatenate([[0], last + 1])[:-1]

    rows, types, starts = run.rows[last], run.types[last], run.offsets[last] + BLOCK
    ends = starts + run.sizes[last]
    is_file = _IS_FILE.take(types)
    plain = is_file | (types == tar.DIRECTORY) & (starts == ends)
    plain &= sound[first] & sound[last] & (last - first <= 1) & (ends <= file_bytes & -BLOCK)

    blocks = run.blocks
    names = _short_names(copy_parts(blocks, rows, 0, 1 << _NAME_BYTES.bit_length()))
    for entry in column(blocks, _PREFIX_AT, "u1")[rows].nonzero()[0].tolist():
        start = int(rows[entry]) * BLOCK
        names[entry] = tar.stored_name(blocks[start : start + BLOCK])
    extended = (plain & (first != last)).nonzero()[0]
    extended = extended[~_hold_only_a_time(run, first[extended])]
    if len(extended):
        plain[extended], name_starts, name_ends = _find_long_names(run, first[extended])
        long = (plain[extended] & (name_ends > name_starts)).nonzero()[0]
        places = extended[long].tolist(), name_starts[long].tolist(), name_ends[long].tolist()
        for entry, start, end in zip(*places, strict=True):
            names[entry] = blocks[start:end]
    for entry in (types == 0).nonzero()[0].tolist():
        if tar.until_nul(names[entry]).endswith(b"/"):
            plain[entry] = False  # a v7 folder
    return Entries(run.offsets[first], plain, is_file, names, starts, ends)


def _short_names(headers: NDArray[np.void]) -> list[bytes]:
    """Cut off the columns where every row has a NUL, since NumPy strips padding slowly."""
    letters = headers.view(np.uint8).reshape(-1, headers.itemsize)
    width = next((at for at in (16, 32, 48, 64) if not letters[:, at].any()), _NAME_BYTES)
    names: list[bytes] = np.ndarray(len(letters), f"S{width}", letters, 0, headers.strides).tolist()
    return names


def _byte_set(members: bytes) -> Mask:
    return np.isin(np.arange(256), list(members))


_TWO_DIGITS = np.zeros(1 << 16, np.int16)
_TWO_DIGITS[np.array([b"%02d" % number for number in range(100)]).view("<u2")] = np.arange(100)
_TIME_OPENINGS = np.array([b"%02d mtime" % length for length in range(_TIME_BYTES + 1)]).view("<u8")
_IS_EXTENSION = _byte_set(tar.EXTENSION_TYPES)
_IS_FILE = _byte_set(tar.FILE_TYPES)


def _spell_checksums(sums: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Six digits, a NUL and a space, as nearly all writers have it."""
    words = np.full(len(sums), int.from_bytes(b"000000\0 ", "big"), np.uint64)
    for digit in range(5):
        words |= (sums >> 3 * digit & 7) << 16 + 8 * digit
    return words


_USUAL_CHECKSUMS = _spell_checksums(np.arange(1 << 14, dtype=np.uint64))


def _checksums_hold(run: Run) -> Mask:
    """Check the usual spellings: six or seven digits, then a NUL or a space."""
    field = run.checksums
    usual = _USUAL_CHECKSUMS.take(run.sums, mode="clip")
    if run.sums.max(initial=0) < len(_USUAL_CHECKSUMS) and field.tobytes() == usual.tobytes():
        return np.ones(len(field), bool)
    six_digits = field & 0xDF00 == 0
    stated = parse_octal(np.where(six_digits, field >> 16 | 0x3030 << 48, field >> 8 | 0x30 << 56))
    holds: Mask = (stated == run.sums) & (six_digits | (field & 0xDF == 0))
    return holds


def _hold_only_a_time(run: Run, headers: Ints) -> Mask:
    """Which pax headers hold only "NN mtime=...". WebDataset writes one for every member."""
    sizes = run.sizes[headers]
    is_short = (sizes < len(_TIME_OPENINGS)) & (sizes >= len(b"NN mtime=\n"))
    sizes *= is_short
    bodies = copy_parts(run.blocks, run.rows[headers] + 1, 0, _TIME_BYTES)
    octets, starts = bodies.view(np.uint8), np.arange(0, bodies.nbytes, _TIME_BYTES)
    openings = bodies.view("<u8")[:: _TIME_BYTES // 8]
    holds: Mask = is_short & (run.types[headers] == tar.PAX) & (openings == _TIME_OPENINGS[sizes])
    holds &= (octets[8::_TIME_BYTES] == ord("=")) & (octets.take(starts + sizes - 1) == ord("\n"))
    return holds


def _find_long_names(run: Run, headers: Ints) -> tuple[Mask, Ints, Ints]:
    """For each extension header: is it understood, and where in `run.blocks` is its name?"""
    types, sizes = run.types[headers], run.sizes[headers]
    starts = (run.rows[headers] + 1) * BLOCK
    ends = starts + sizes
    small = (sizes > 1) & (sizes <= limits.MAX_METADATA_BYTES)
    octets = np.frombuffer(run.blocks, np.uint8)

    understood = small & (types == tar.LONG_NAME)
    long = understood.nonzero()[0]
    understood[long] = (octets[starts[long]] != 0) & (octets[ends[long] - 1] == 0)
    name_starts, name_ends = starts.copy(), np.where(understood, ends - 1, starts)

    # Each round takes one record from every pax header that has more.
    reading = (small & (types == tar.PAX)).nonzero()[0]
    at = starts[reading]
    for _ in range(_MAX_PAX_RECORDS):
        if not len(reading):
            break
        harmless, is_path, keyword_at, at = _read_pax_records(run.blocks, at, ends[reading])
        name_starts[reading[is_path]] = keyword_at[is_path] + len(b"path=")
        name_ends[reading[is_path]] = at[is_path] - 1
        finished = at == ends[reading]
        understood[reading[harmless & finished]] = True
        reading, at = reading[harmless & ~finished], at[harmless & ~finished]
    return understood, name_starts, name_ends


def _read_pax_records(blocks: bytes, at: Ints, ends: Ints) -> tuple[Mask, Mask, Ints, Ints]:
    """Return whether each record is harmless, is a path, and where its keyword and its end are."""
    # A header block follows each body, so words can be read a little past its end.
    words = np.ndarray(len(blocks) - 7, "<i8", blocks, strides=(1,))
    # Lengths of two or three digits are plain. Any other has no space where one is then expected.
    head = words[at]
    length, third = _TWO_DIGITS.take(head & 0xFFFF), head >> 16 & 0xFF ^ 0x30
    space_at = at + 2
    if (has_third := third < 10).any():
        length, space_at = (
            np.where(has_third & (length > 0), length * 10 + third, length),
            space_at + has_third,
        )
    end = np.minimum(at + length, ends)
    spaced, keyword_at = words[space_at], space_at + 1

    def is_keyword(prefix: bytes) -> Mask:
        found: Mask = spaced & (1 << 8 * len(prefix)) - 1 == int.from_bytes(prefix, "little")
        return found

    is_path = is_keyword(b" path=") & (spaced >> 48 & 0xFF != 0)
    harmless = is_path.copy()
    for prefix in tar.IGNORED_PAX:
        harmless |= is_keyword(b" " + prefix)
        if harmless.all():
            break
    last_letters = np.frombuffer(blocks, np.uint8).take(end - 1)
    harmless &= (end == at + length) & (end > keyword_at + 6) & (last_letters == ord("\n"))
    return harmless, is_path & harmless, keyword_at, end
