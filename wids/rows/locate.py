"""Indices to byte spans, for a whole batch in NumPy.

A NumPy call costs about as much as reading a small sample, so the code counts its calls.
"""

from collections.abc import Callable, Sequence
from operator import getitem
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wids import arena
from wids.fields import Choices
from wids.ints import Ints
from wids.rows.batch_members import COUNTING, KEEP_BYTES, BatchMembers
from wids.rows.grid import grid_of
from wids.rows.plans import Plan
from wids.rows.shard import Addresses, Shard, addresses_of, keys_of
from wids.sources.proof import NAME_BYTES
from wids.sources.source import SpanTable
from wids.tar.members import join_names
from wids.tar.names import NameCodec

_REGULARITY, _SOURCE, _FIRST, _RECORDS, _HASHES, _CHECKSUM = map(
    Addresses._fields.index, ("regularity", "source", "first", "records", "hashes", "checksum")
)


class Located(NamedTuple):
    """Where the wanted members of some samples are. The first four have an item for each sample."""

    shards: Sequence[Shard]
    checksums: Ints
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
        return keys_of(self.shards, self.indices, self.raw_keys(), codec)


def locate(shards: Sequence[Shard], indices: Ints, fields: Choices | None) -> Located:
    return _locate(shards, indices, fields, addresses_of(shards))


def locate_in(shard: Shard, indices: Ints, fields: Choices | None) -> Located:
    """`locate` for samples of one shard, with no Python work for each."""
    at = np.ndarray((len(Addresses._fields), len(indices)), np.int64, shard.addresses, 0, (8, 0))
    return _locate([shard] * len(indices), indices, fields, at)


def _locate(shards: Sequence[Shard], indices: Ints, fields: Choices | None, at: Ints) -> Located:
    example, regularity = shards[0], at[_REGULARITY].tobytes()
    is_regular = example.is_regular and regularity == regularity[:8] * len(shards)
    if is_regular and (plan := example.plan(0, fields)).members:
        return _locate_regular(shards, indices, plan, at)
    return _locate_any(shards, indices, fields, Addresses(*at))


def _locate_regular(shards: Sequence[Shard], indices: Ints, plan: Plan, at: Ints) -> Located:
    """Most datasets have the same fields in each sample, and keys that count up."""
    index, rows = shards[0].index, indices - at[_FIRST]
    grid = grid_of(plan, shards[0].key_bytes, len(shards))
    starts, ends, names, keys = grid.read(rows * (index.about.record_bytes >> 3) + at[_RECORDS])
    members, hashes = grid.members, None
    if index.is_published:
        firsts = rows * len(plan.all_fields) + at[_HASHES]
        hashes = arena.INDEXES.words.take(firsts.take(members.owners) + members.places)
    table = SpanTable(members.owners, starts, ends, at[_SOURCE].take(members.owners), names, hashes)
    return Located(
        shards, at[_CHECKSUM], indices, rows, [plan], None, members, table, keys.tobytes, True
    )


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
    if plan_numbers is None:
        members, widths = grid_of(plans[0], 0, len(shards)).members, len(plans[0].all_fields)
    else:
        members = BatchMembers.of(plans, plan_numbers)
        widths = np.array([len(plan.all_fields) for plan in plans]).take(plan_numbers)  # type: ignore[assignment]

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

    return Located(
        shards, at.checksum, indices, rows, plans, plan_numbers, members, table, raw_keys, False
    )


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
