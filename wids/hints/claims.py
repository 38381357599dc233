"""Checking a hint's offsets against the tar's own headers.

A *gap* is the bytes between two members that the hint lists. It must hold the second member's
headers, and no other member of a sample. If all gaps do, the hint has invented and omitted nothing.

Each read checks the gap before its member. That cannot find an omitted member in time, but an
omission makes a gap larger than the usual ones. So before any read, wids checks each larger gap, a
usual one, both ends of the shard and a few places in between.
"""

import io
from itertools import pairwise
from posixpath import normpath

import numpy as np

from wids.files import Buffer
from wids.hints.formats import Hint, HintError
from wids.hints.headers import RemoteTar
from wids.index.grouping import find_key_ends
from wids.ints import Ints
from wids.tar import header as tar
from wids.tar.entry import Entry, read_entry
from wids.tar.header import BLOCK, MalformedError
from wids.tar.members import Members, terminators
from wids.tar.offsets import OffsetReader

MAX_GAP_BYTES = 64 << 10
_SPOT_CHECKS = 5
_NAME_BYTES = 100
_REQUEST_COST_BYTES = 256 << 10
_FREE_CHECKS = 16
_SAMPLES_WALKED = 3
_MAX_WALKED_BYTES = 2 << 20
"""Where those samples take more, they are walked by hopping."""


class Excerpt(OffsetReader):
    """A shard of `size` bytes, of which only `data`, from byte `origin` on, is at hand."""

    def __init__(self, data: Buffer, origin: int, size: int) -> None:
        super().__init__(io.BytesIO())
        self._data, self._origin, self.size = data, origin, size

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self._data[offset - self._origin : offset - self._origin + size])


def gap_starts(spans: Ints) -> Ints:
    """For members in archive order: where the gap before each begins, and then the last gap."""
    return np.append(0, spans[:, 1] + BLOCK - 1 & -BLOCK)


def places_in(hint: Hint, size: int) -> Ints:
    """The offsets at which a hint has headers, and then its last member's end.

    Raises `HintError` if that end does not fit a shard of `size` bytes.
    """
    starts = hint.sample_starts if hint.members is None else gap_starts(hint.members.spans)
    if starts is None:
        raise HintError("it has no offsets")
    end = hint.shard_bytes or int(starts[-1])
    if hint.shard_bytes not in (None, size) or not 0 <= size - starts[-1] <= MAX_GAP_BYTES:
        raise HintError(f"it describes {end} bytes, and the shard has {size}")
    return starts


def odd_gaps(members: Members) -> Ints:
    """The members whose gap is larger than the smallest among those with similar names."""
    gaps, classes = _gaps_by_class(members)
    return np.concatenate([each[gaps[each] > gaps[each].min()] for each in classes])


def _gaps_by_class(members: Members) -> tuple[Ints, list[Ints]]:
    """Each member's gap, and the members divided by whether their name needs an extended header."""
    gaps = members.spans[:, 0] - gap_starts(members.spans)[:-1]
    ends = terminators(members.names)
    # A long or non-ASCII name takes an extended header.
    is_extended = np.diff(ends, prepend=-1) > _NAME_BYTES + 1
    is_extended[ends.searchsorted(np.flatnonzero(np.frombuffer(members.names, "i1") < 0))] = True
    return gaps, [np.flatnonzero(is_extended == each) for each in np.unique(is_extended)]


def check_members(shard: RemoteTar, members: Members) -> None:
    """Check the gaps that could hide a member, in one round of requests, or raise `HintError`."""
    reader, starts = OffsetReader(shard.file), gap_starts(members.spans)
    ends = np.append(members.spans[:, 0], reader.size)
    odd = odd_gaps(members)
    if (ends - starts).max() > MAX_GAP_BYTES:
        raise HintError(f"it says nothing of the bytes from {starts[(ends - starts).argmax()]} on")
    if len(odd) > _FREE_CHECKS + reader.size // _REQUEST_COST_BYTES:
        raise HintError(f"it leaves {len(odd)} gaps in which members could be missing")
    spots = np.linspace(0, len(members.spans) - 1, _SPOT_CHECKS).astype(np.int64)
    # A gap counts as usual by being its class's smallest, which proves nothing until one is read.
    gaps, classes = _gaps_by_class(members)
    usual = [each[gaps[each].argmin()] for each in classes]
    checked = np.unique(np.concatenate([odd, usual, spots, [len(members.spans)]])).tolist()
    shard.fetch(zip(starts[checked].tolist(), ends[checked].tolist(), strict=True))
    names = members.name_list()
    for at in checked[:-1]:
        check_gap(reader, int(starts[at]), names[at], *members.spans[at].tolist())
    _check_end(reader, int(starts[-1]))


def check_gap(reader: OffsetReader, offset: int, name: bytes, start: int, end: int) -> None:
    """Raise `HintError` unless the first member of a sample from `offset` on is this one."""
    entry = _next_member(reader, offset, start)
    if entry is None:
        raise HintError(f"it has {_text(name)!r} at byte {start}, where the shard has no member")
    is_plain = entry.holes is None and entry.type not in tar.DATALESS_TYPES
    if not is_plain or (normpath(entry.name), *entry[2:4]) != (normpath(name), start, end):
        raise HintError(
            f"it has {_text(name)!r} at bytes {start} to {end}, where the shard has "
            f"{_text(entry.name)!r} at {entry.start} to {entry.end}"
        )


def check_sample_starts(shard: RemoteTar, starts: Ints) -> None:
    """Raise `HintError` unless the first offsets divide members by their keys, as wids does."""
    reader, last_key = OffsetReader(shard.file), None
    edges = [0, *starts[1 : _SAMPLES_WALKED + 1].tolist()]
    if edges[-1] <= _MAX_WALKED_BYTES:
        shard.fetch([(0, edges[-1] + BLOCK)])
    for offset, stop in pairwise(edges):
        keys = set()
        while entry := _next_member(reader, offset, stop):
            keys.add(_key_of(entry))
            offset = entry.next_header
        if offset > stop or len(keys) != 1 or keys == last_key:
            raise HintError("its offsets are not those at which the shard's samples begin")
        last_key = keys


def _next_member(reader: OffsetReader, offset: int, stop: int) -> Entry | None:
    """The first entry before `stop` that is part of a sample. None also at an end marker."""
    while offset < stop and reader.read(offset, BLOCK).strip(b"\0"):
        try:
            entry = read_entry(reader, offset)
        except MalformedError as error:
            raise HintError(f"it leads to byte {offset} of the shard, where {error}") from None
        # The last entry of a gap needs no look at its name, which saves NumPy's fixed cost.
        if entry.type not in tar.NON_FILE_TYPES and (entry.start == stop or _key_of(entry)):
            return entry
        offset = entry.next_header
    return None


def _key_of(entry: Entry) -> bytes:
    """Empty for a member that is in no sample."""
    return entry.name[: max(0, int(find_key_ends(entry.name + b"\0", "first")[0]))]


def _check_end(reader: OffsetReader, offset: int) -> None:
    if entry := _next_member(reader, offset, reader.size):
        raise HintError(f"it omits {_text(entry.name)!r}")
    rest = reader.read(offset, MAX_GAP_BYTES)
    # Whatever follows an end marker may be another archive.
    marker = next((at for at in range(0, len(rest), BLOCK) if rest[at:][:1024] == bytes(1024)), -1)
    if marker < 0 or rest[marker:].strip(b"\0"):
        raise HintError("the shard does not end where its last member does")


def _text(name: bytes) -> str:
    return name[:200].decode(errors="backslashreplace")
