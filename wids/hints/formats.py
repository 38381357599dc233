"""The files that other tools leave beside shards. Each parser raises only `HintError`."""

import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from wids import limits
from wids.errors import ShardError, counted
from wids.ints import Ints
from wids.tar.header import BLOCK
from wids.tar.members import Members, join_names

T = TypeVar("T")

_Count = Annotated[int, msgspec.Meta(ge=0, le=limits.MAX_HINTED_SAMPLES)]
_Offset = Annotated[int, msgspec.Meta(ge=0, lt=1 << 60)]
_MAX_DIGITS = 18


class HintError(ShardError):
    """A file beside a shard cannot be understood, or does not fit the shard."""


class Hint(NamedTuple):
    """What a file claims about one shard. Each kind of file fills in only some of it."""

    samples: int = 0
    members: Members | None = None
    """In archive order, at whole blocks, with room for a header between them."""
    sample_starts: Ints | None = None
    """Where each sample's first header is, and then where the last sample ends."""
    shard_bytes: int | None = None


class _Stats(msgspec.Struct):
    successes: _Count


class _File(msgspec.Struct, gc=False):
    offset: _Offset
    size: _Offset | None = None
    length: _Offset | None = None
    json_path: str | None = None
    json_offset: _Offset | None = None
    json_length: _Offset | None = None


class _Listing(msgspec.Struct):
    files: dict[str, _File]
    filesize: _Offset | None = None


def parse_sizes(data: bytes) -> dict[str, int]:
    """open_clip's `sizes.json`: a count, as a number or as text, for each shard's file name."""
    return _decode(data, dict[str, _Count], strict=False)


def parse_stats(data: bytes) -> Hint:
    """img2dataset's `X_stats.json`. Its "count" includes the downloads that failed."""
    return Hint(samples=_decode(data, _Stats).successes)


def parse_listing(data: bytes) -> Hint:
    """The `X.json` of hfutils and webshart, whose members may come in any order."""
    listing = _decode(data, _Listing)
    names, files = list(listing.files), listing.files.values()
    offsets: list[int | None] = [file.offset for file in files]
    sizes = [file.length if file.size is None else file.size for file in files]
    # webshart may list a sample's JSON only inside the entries of its other members.
    for name, file in {file.json_path: file for file in files if file.json_path}.items():
        if name not in listing.files:
            names.append(name)
            offsets.append(file.json_offset)
            sizes.append(file.json_length)
    if None in offsets or None in sizes:
        raise HintError("a member has no offset or no size")
    members = _members(list(map(str.encode, names)), offsets, sizes)
    return Hint(members=members, shard_bytes=listing.filesize)


def parse_dali(data: bytes) -> Hint:
    """DALI's `X.idx`: a heading, then a line for each sample of `extension offset size name`."""
    heading, *lines = data.rstrip().splitlines() or [b""]
    if (promised := dali_count(heading)) != len(lines):
        raise HintError(f"it promises {counted(promised, 'sample')}, and has {len(lines)}")
    words = b" ".join(lines).split()
    numbers = words[1::4] + words[2::4]
    is_numeric = b"".join(numbers).isdigit() and max(map(len, numbers)) <= _MAX_DIGITS
    if len(words) % 4 or not is_numeric:
        raise HintError("its words are not in fours, as when a name has a space")
    offsets, sizes = list(map(int, words[1::4])), list(map(int, words[2::4]))
    return Hint(promised, _members(words[3::4], offsets, sizes))


def dali_count(heading: bytes) -> int:
    if not (match := re.fullmatch(rb"(?:\xef\xbb\xbf)?v1\.2 (\d{1,18})\s*", heading)):
        raise HintError(f"it begins {heading[:20]!r}, where 'v1.2' and a count belong")
    return int(match[1])


def parse_sample_starts(data: bytes) -> Hint:
    """The `X.tar.idx` of Energon and others: little-endian 64-bit offsets, and no names."""
    if len(data) < 16 or len(data) % 8:
        raise HintError(f"it has {counted(len(data), 'byte')}, not two or more 64-bit offsets")
    starts = np.frombuffer(data, "<i8")
    if (starts < 0).any() or (starts % BLOCK).any() or (np.diff(starts) <= 0).any():
        raise HintError("its offsets are not ascending multiples of 512")
    return Hint(samples=len(starts) - 1, sample_starts=starts)


DALI = ".idx"
COUNTS: dict[str, Callable[[bytes], Hint]] = {"_stats.json": parse_stats}
OFFSETS: dict[str, Callable[[bytes], Hint]] = {
    ".json": parse_listing,
    DALI: parse_dali,
    ".tar.idx": parse_sample_starts,
}
"""Parsers by what follows a shard's stem in the file's name, the most useful first."""
SIZES = "sizes.json"


def _decode(data: bytes, kind: type[T], strict: bool = True) -> T:
    try:
        return msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=kind, strict=strict)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise HintError(f"it is not the JSON that is expected ({error})") from None


def _members(names: list[bytes], offsets: list[Any], sizes: list[Any]) -> Members:
    if not names or b"\0" in b"".join(names):
        raise HintError("it lists no member, or a name with a NUL")
    spans = np.array([offsets, sizes], np.int64).T.cumsum(axis=1)
    order = spans[:, 0].argsort()
    spans = spans[order]
    if (spans[:, 0] % BLOCK).any() or (spans[:, 0] < np.append(0, spans[:-1, 1]) + BLOCK).any():
        raise HintError("its members overlap, or do not begin at multiples of 512")
    in_order = join_names([names[at] for at in order.tolist()])
    return Members(in_order, spans, np.zeros(len(names), np.uint8))
