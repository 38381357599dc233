"""Members to samples, on raw names, so that the text encoding never changes what a sample is."""

import itertools
import re
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wids.errors import DuplicateMemberError, ShardError
from wids.index.rules import Rules
from wids.index.spelling import may_differ_in_spelling, plainly_spelled
from wids.ints import Ints
from wids.tar.members import DANGLING, SPARSE, Members, join_names

_METADATA_FOLDER = re.compile(rb"(?<![^/\0])(?:__MACOSX|__meta__)/")
_DROPPED = -1
_MAX_FIXED_WIDTH = 256
_HASH_FACTORS = np.full(_MAX_FIXED_WIDTH // 8, 0x9E3779B97F4A7C15, np.uint64).cumprod()


class Field(NamedTuple):
    name: bytes
    """With its dot."""
    sparse: bool


Shape = tuple[Field, ...]
"""A sample's fields, in the order of its members."""


class Samples(NamedTuple):
    keys: bytes
    """Each sample's key, followed by a NUL."""
    first_members: Ints
    """Where each sample's rows of `spans` begin."""
    shape_numbers: Ints
    shapes: list[Shape]
    spans: Ints


def find_key_ends(names: bytes, key_dot: str) -> Ints:
    """For each NUL-terminated name, the offset of its field's dot; -1 if it is in no sample."""
    return _split_names(names, key_dot)[0]


def _split_names(names: bytes, key_dot: str) -> tuple[Ints, Ints, bytes]:
    """The offsets of `find_key_ends`, those of the NULs, and the byte before each slash or NUL."""
    letters = np.frombuffer(names, np.uint8)
    borders = ((letters == 0) | (letters == ord("/"))).nonzero()[0]
    last_parts = (letters.take(borders) == 0).nonzero()[0]
    ends, file_names = borders[last_parts], np.append(-1, borders)[last_parts] + 1
    dots = np.flatnonzero(letters == ord("."))
    if len(dots) != len(ends) or ((dots < file_names) | (dots > ends)).any():
        dots = np.append(dots, len(names))
        last = key_dot == "last"
        dots = dots[dots.searchsorted(ends) - 1 if last else dots.searchsorted(file_names)]
    dots[(dots < file_names) | (dots > ends) | (letters[file_names] == ord("."))] = -1
    part_ends = letters.take(borders - 1).tobytes()
    if (b"X" in part_ends or b"_" in part_ends) and b"__" in names:  # searching is slow
        dots[ends.searchsorted([match.start() for match in _METADATA_FOLDER.finditer(names)])] = -1
    return dots, ends, part_ends


def group(members: Members, rules: Rules, shard: str) -> Samples:
    """Group members, already renamed, into samples."""
    dots, ends, part_ends = _split_names(members.names, rules.key_dot)
    if (dots < 0).any():
        return group(members.keep(dots >= 0), rules, shard)
    if len(dangling := np.flatnonzero(members.flags & DANGLING)):
        name = rules.codec.decode(members.name_list()[dangling[0]], shard)
        raise ShardError(
            f"{shard}: member {name!r} is a symlink to something that is not in the shard. "
            "Pack the shard with `tar --dereference`, or drop the member with rename=."
        )

    keys = _cut(members.names, np.append(0, ends + 1)[:-1], dots)
    paths = keys
    # A quicker test comes first: an empty part follows a slash or a NUL, and "." ends in a dot.
    if any(end in part_ends for end in b"/\0.") and may_differ_in_spelling(members.names):
        paths = np.array(plainly_spelled(join_names(keys.tolist())).split(b"\0")[:-1], keys.dtype)
    # Each member's sample is known by the position of that sample's first member.
    leaders = _leaders(paths)
    fields, field_numbers = _numbered(_cut(members.names, dots, ends))
    sources = np.arange(len(keys))
    for positions in _keys_with_repeats(leaders, field_numbers):
        repeated = _settle_repeats(positions, field_numbers, rules.duplicates, leaders, sources)
        if repeated is not None:
            name = rules.codec.decode(keys[repeated] + fields[field_numbers[repeated]], shard)
            spellings = ", counting other spellings of the path" * (paths is not keys)
            raise DuplicateMemberError(
                f"{shard} holds the name {name!r} more than once{spellings}. Say what that means "
                'with duplicates="first", "last" (what extracting gives) or "split" (the repeat '
                "starts a new sample)."
            )

    order = leaders.argsort(kind="stable")[np.count_nonzero(leaders == _DROPPED) :]
    firsts = _run_starts(leaders[order])
    sources = sources[order]
    codes = field_numbers[sources] * 2 + (members.flags[sources] & SPARSE)
    shape_numbers, shape_codes = _find_shapes(codes, firsts)
    return Samples(
        keys=join_names(keys[order[firsts]].tolist()),
        first_members=firsts,
        shape_numbers=shape_numbers,
        shapes=[
            tuple(Field(fields[code // 2], bool(code % 2)) for code in shape)
            for shape in shape_codes
        ],
        spans=members.spans.take(sources, axis=0),
    )


def _cut(names: bytes, starts: Ints, ends: Ints) -> NDArray[Any]:
    """Those pieces of `names` as an array of strings: of fixed width, unless that would be vast."""
    lengths = ends - starts
    width = int(lengths.max(initial=1)) + 7 & -8
    if width > _MAX_FIXED_WIDTH:
        spans = zip(starts.tolist(), ends.tolist(), strict=True)
        return np.array([names[start:end] for start, end in spans], object)
    windows = np.ndarray(len(names) + 1, f"V{width}", names + bytes(width), strides=(1,))
    pieces = windows[starts].view(np.uint8)
    pieces &= _masks(width).take(lengths, axis=0).ravel()
    return pieces.view(f"S{width}")


@cache
def _masks(width: int) -> NDArray[np.uint8]:
    """Row n keeps the first n bytes."""
    return np.tri(width + 1, width, -1, np.uint8) * np.uint8(255)


def _run_starts(values: NDArray[Any]) -> Ints:
    if values.dtype.kind == "S":  # NumPy compares words ten times as fast as strings
        words = values.view(np.uint64).reshape(-1, values.itemsize // 8).T.copy()
        differs = (words[:, 1:] != words[:, :-1]).any(axis=0)
    else:
        differs = values[1:] != values[:-1]
    return np.flatnonzero(np.append(len(values) > 0, differs))


def _leaders(keys: NDArray[Any]) -> Ints:
    """For each key, where it first appears."""
    firsts = heads = _run_starts(keys)
    runs = keys[heads]
    if _may_repeat(runs):
        firsts = heads[_first_positions(runs.tolist(), len(heads))]
    return firsts.repeat(np.diff(heads, append=len(keys)))


def _may_repeat(keys: NDArray[Any]) -> bool:
    """False if the keys' hashes all differ, which is known without an object for each key."""
    if keys.dtype.kind != "S":
        return True
    words = keys.view(">u8").reshape(-1, keys.itemsize // 8)
    hashes = np.sort(words @ _HASH_FACTORS[: words.shape[1]])
    return bool((hashes[1:] == hashes[:-1]).any())


def _numbered(fields: NDArray[Any]) -> tuple[list[bytes], Ints]:
    """The distinct fields, and each field's place among them."""
    values = fields.view(np.uint64) if fields.dtype == "S8" else fields  # these sort far faster
    ordered = np.sort(values)
    distinct = ordered[_run_starts(ordered)]
    return distinct.view(fields.dtype).tolist(), distinct.searchsorted(values)


def _first_positions(values: Iterable[bytes], count: int) -> Ints:
    """For each value, the position where it first appears."""
    seen: dict[bytes, int] = {}
    return np.fromiter(map(seen.setdefault, values, itertools.count()), np.int64, count)


def _keys_with_repeats(leaders: Ints, field_numbers: Ints) -> Iterable[list[int]]:
    """The positions of the members of each key under which some name repeats."""
    names = np.sort(leaders * len(leaders) + field_numbers)
    repeated = names[1:][names[1:] == names[:-1]] // max(1, len(leaders))
    if not len(repeated):
        return []
    by_key: dict[int, list[int]] = {}
    positions = np.flatnonzero(np.isin(leaders, repeated))
    for position, leader in zip(positions.tolist(), leaders[positions].tolist(), strict=True):
        by_key.setdefault(leader, []).append(position)
    return by_key.values()


def _settle_repeats(
    positions: list[int], field_numbers: Ints, policy: str, leaders: Ints, sources: Ints
) -> int | None:
    """Assign one key's members to samples, in place; or return a repeat that stays unexplained."""
    fields = dict(zip(positions, field_numbers[positions].tolist(), strict=True))
    runs = [
        [position for _, position in run]
        for _, run in itertools.groupby(enumerate(positions), lambda pair: pair[1] - pair[0])
    ]
    field_set = set(fields.values())
    if all(len(run) == len({fields[at] for at in run}) == len(field_set) for run in runs):
        # The key comes back with all its fields each time, which WebDataset reads as another
        # sample.
        for run in runs:
            leaders[run] = run[0]
        return None

    leader = positions[0]
    held: dict[int, int] = {}
    for position in positions:
        earlier = held.setdefault(fields[position], position)
        if earlier != position and policy == "error":
            return position
        if earlier != position and policy == "split":
            leader, held = position, {fields[position]: position}
        elif earlier != position:
            if policy == "last":
                sources[earlier] = position
            leaders[position] = _DROPPED
            continue
        leaders[position] = leader
    return None


def _find_shapes(codes: Ints, firsts: Ints) -> tuple[Ints, list[list[int]]]:
    """Number the distinct runs of field codes. Nearly every shard has just one."""
    if not len(firsts):
        return firsts, []
    width = len(codes) // len(firsts)
    raw = codes.tobytes()
    if raw == raw[: width * 8] * len(firsts) and (np.diff(firsts) == width).all():
        return np.zeros_like(firsts), [codes[:width].tolist()]
    bounds = np.append(firsts, len(codes))
    runs = (raw[start:end] for start, end in itertools.pairwise((bounds * 8).tolist()))
    examples, numbers = np.unique(_first_positions(runs, len(firsts)), return_inverse=True)
    return numbers, [codes[bounds[at] : bounds[at + 1]].tolist() for at in examples.tolist()]
