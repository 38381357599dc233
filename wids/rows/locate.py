"""Indices to byte spans, for a whole batch in NumPy.

A NumPy call costs about as much as reading a small sample, so the code counts its calls.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wids import arena
from wids.errors import ShardError
from wids.fields import Choices
from wids.ints import Ints
from wids.rows.batch_members import COUNTING, KEEP_BYTES, BatchMembers
from wids.rows.plans import Plan
from wids.rows.shard import Addresses, Shard
from wids.sources.proof import NAME_BYTES
from wids.sources.source import SpanTable
from wids.tar.members import join_names
from wids.tar.names import NameCodec

_MAX_REMEMBERED_MEMBERS = 1 << 14
_REGULARITY, _SOURCE, _FIRST, _RECORDS, _HASHES = map(
    Addresses._fields.index, ("regularity", "source", "first", "records", "hashes")
)


class Located(NamedTuple):
    """Where the wanted members of some samples are. `shards` has one item for each sample."""

    shards: Sequence[Shard]
    indices: Ints
    rows: Ints
    """Each sample's place in its shard."""
    plans: list[Plan]
    plan_numbers: Ints | None
    """Each sample's plan, if there are several."""
    members: BatchMembers
    table: SpanTable
    raw_keys: Callable[[], bytes]
    """Gives each sample's key, followed by a NUL."""
    is_regular: bool
    """If so, all the sources are of one class."""

    def keys(self, codec: NameCodec) -> list[str]:
        try:
            return codec.decode_all(self.raw_keys(), "")
        except ShardError:  # find the shard to name
            return list(map(Shard.key, self.shards, self.indices.tolist()))


def locate(shards: Sequence[Shard], indices: Ints, fields: Choices | None) -> Located:
    packed = np.frombuffer(b"".join([shard.addresses for shard in shards]), np.int64)
    at = packed.reshape(len(shards), -1).T
    regularity = at[_REGULARITY].tobytes()
    if shards[0].is_regular and regularity == regularity[:8] * len(shards):
        return _locate_regular(shards, indices, fields, at)
    return _locate_any(shards, indices, fields, Addresses(*at))


def locate_in(shard: Shard, indices: Ints, fields: Choices | None) -> Located:
    """`locate` for samples of one shard, with no Python work for each."""
    at = np.frombuffer(shard.addresses, np.int64)[:, None].repeat(len(indices), 1)
    if shard.is_regular:
        return _locate_regular([shard] * len(indices), indices, fields, at)
    return _locate_any([shard] * len(indices), indices, fields, Addresses(*at))


class _Grid(NamedTuple):
    """What is the same for all batches of one size whose records are alike.

    Its arrays are written out in full, because broadcasting takes longer than the arithmetic.
    """

    members: BatchMembers
    span_words: Ints
    """Where in its record each member's start is, and then each member's end."""
    key_words: Ints
    """Where in its record each sample's key is, for as many words as a name takes."""
    key_mask: NDArray[np.uint64]
    name_endings: NDArray[np.uint64]


@lru_cache(16)
def _grid(plan: Plan, key_bytes: int, count: int) -> _Grid:
    members = BatchMembers.of([plan], np.zeros(count, np.int64))
    width = members.name_words(key_bytes)
    endings, whole_key = members.name_endings(key_bytes, width), KEEP_BYTES[:width, key_bytes, None]
    keyless = members.names(np.zeros((width, count), np.uint64), endings)
    return _Grid(
        members,
        np.concatenate([2 * members.places, 2 * members.places + 1]),
        np.tile(2 * len(plan.all_fields) + np.arange(width), count),
        (members.names(whole_key.repeat(count, 1), endings) ^ keyless).ravel(),
        keyless.ravel(),
    )


def _locate_regular(
    shards: Sequence[Shard], indices: Ints, fields: Choices | None, at: Ints
) -> Located:
    """Most datasets have the same fields in each sample, and keys that count up.

    `at` has a row for each of `Addresses`.
    """
    example, count, rows = shards[0], len(shards), indices - at[_FIRST]
    plan, words = example.plan(0, fields), arena.INDEXES.words
    width = len(plan.members)
    make = _grid if width * count <= _MAX_REMEMBERED_MEMBERS else _grid.__wrapped__
    members, span_words, key_words, key_mask, name_endings = make(plan, example.key_bytes, count)
    name_width = len(key_words) // count

    records = rows * (example.index.about.record_bytes >> 3) + at[_RECORDS]
    spans = words.take(_tiled(records, 2 * width) + span_words).view(np.int64)
    keys = words.take(records.repeat(name_width) + key_words)
    names = (_tiled(keys, width) & key_mask | name_endings).reshape(-1, name_width)
    hashes = None
    if example.index.is_published:
        firsts = rows * len(plan.all_fields) + at[_HASHES]
        hashes = words.take(_tiled(firsts, width) + members.places)
    starts, ends = spans[: width * count], spans[width * count :]
    table = SpanTable(members.owners, starts, ends, _tiled(at[_SOURCE], width), names, hashes)

    def raw_keys() -> bytes:
        return np.ndarray(count, f"V{example.key_bytes + 1}", keys, 0, 8 * name_width).tobytes()

    return Located(shards, indices, rows, [plan], None, members, table, raw_keys, True)


def _tiled(values: NDArray[Any], times: int) -> NDArray[Any]:
    """A read-only `np.tile`, in a fifth of its time."""
    return np.frombuffer(values.tobytes() * times, values.dtype)


def _locate_any(
    shards: Sequence[Shard], indices: Ints, fields: Choices | None, at: Addresses
) -> Located:
    samples, rows = np.arange(len(shards)), indices - at.first
    in_arena = at.start.min() >= 0

    def read(firsts: Ints, count: int, owners: Ints = samples) -> NDArray[np.uint64]:
        """(count, owners): words of each of these samples' indexes."""
        places = firsts + COUNTING[:count]
        if in_arena:
            return arena.INDEXES.words.take(places)
        indexes = [shards[owner].index.words for owner in owners.tolist()]
        last_words = np.fromiter(map(len, indexes), np.int64, len(indexes)) - 1
        places = (places - at.start.clip(0)[owners]).clip(0, last_words)
        return np.array([list(map(getitem, indexes, row)) for row in places.tolist()], np.uint64)

    # A row is four 32-bit numbers: first member, shape, record and key length.
    row_words = read(at.rows + 2 * rows, 2).view(np.int64)
    (first_members, records), (shapes, key_bytes) = row_words & 0xFFFFFFFF, row_words >> 32
    records = at.records + (records >> 3)
    plans, plan_numbers = _plans(shards, at.shapes + shapes, shapes, fields)
    if plan_numbers is None and len(plans[0].members) * len(shards) <= _MAX_REMEMBERED_MEMBERS:
        members, widths = _grid(plans[0], 0, len(shards)).members, len(plans[0].all_fields)
    else:
        numbers = np.zeros_like(samples) if plan_numbers is None else plan_numbers
        members = BatchMembers.of(plans, numbers)
        widths = np.array([len(plan.all_fields) for plan in plans]).take(numbers)  # type: ignore[assignment]

    owners = members.owners
    starts, ends = read(records.take(owners) + 2 * members.places, 2, owners).view(np.int64)
    hashes = None
    if np.count_nonzero(at.hashes):
        (hashes,) = read((at.hashes + first_members).take(owners) + members.places, 1, owners)
    longest_key, key_bytes = int(key_bytes.max()), np.minimum(key_bytes, NAME_BYTES)
    width = members.name_words(longest_key)
    keys = read(records + 2 * widths, width) & KEEP_BYTES[:width].take(key_bytes, axis=1)
    names = members.names(keys, members.name_endings(key_bytes.take(owners), width))
    table = SpanTable(owners, starts, ends, at.source.take(owners), names, hashes)

    def raw_keys() -> bytes:
        if longest_key < NAME_BYTES:
            return join_names(np.frombuffer(keys.T.tobytes(), f"S{8 * width}").tolist())
        firsts = 8 * (records + 2 * widths - at.start.clip(0))
        bounds = zip(shards, firsts.tolist(), (firsts + (row_words[1] >> 32)).tolist(), strict=True)
        return join_names([bytes(shard.index.buffer[start:end]) for shard, start, end in bounds])

    return Located(shards, indices, rows, plans, plan_numbers, members, table, raw_keys, False)


def _plans(
    shards: Sequence[Shard], codes: Ints, shapes: Ints, fields: Choices | None
) -> tuple[list[Plan], Ints | None]:
    """The distinct plans, and each sample's number among them if there are several."""
    if not np.count_nonzero(codes - codes[0]):
        return [shards[0].plan(int(shapes[0]), fields)], None
    _, examples, code_numbers = np.unique(codes, return_index=True, return_inverse=True)
    numbered: dict[Plan, int] = {}
    numbers = [
        numbered.setdefault(shards[example].plan(shape, fields), len(numbered))
        for example, shape in zip(examples.tolist(), shapes[examples].tolist(), strict=True)
    ]
    return list(numbered), np.array(numbers)[code_numbers] if len(numbered) > 1 else None
