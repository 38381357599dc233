"""Indices to byte spans, for a whole batch in NumPy.

A NumPy call costs about as much as reading a small sample, so the code counts its calls.
"""

from collections.abc import Sequence
from functools import lru_cache
from operator import getitem
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wids import arena
from wids.errors import ShardError
from wids.fields import Choices
from wids.index.grouping import Ints
from wids.rows.batch_members import COUNTING, KEEP_BYTES, BatchMembers, Words
from wids.rows.plans import Plan
from wids.rows.shard import Addresses, Shard
from wids.sources.proof import NAME_BYTES
from wids.sources.source import SpanTable
from wids.tar.members import join_names
from wids.tar.names import NameCodec

_MAX_REMEMBERED_MEMBERS = 1 << 16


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
    key_words: Words
    """The beginning of each key."""
    long_keys: tuple[Ints, Ints] | None
    """Each key's start and end in its index, if some key is too long for `key_words`."""
    is_regular: bool
    """If so, all the sources are of one class."""

    def keys(self, codec: NameCodec) -> list[str]:
        size = 8 * len(self.key_words)
        if self.long_keys is None:
            text = self.key_words.T.tobytes()
            if codec.encoding == "utf-8" and text.isascii():
                letters = np.frombuffer(text, np.uint8).astype(np.uint32)
                keys: list[str] = letters.view(f"U{size}").tolist()
                return keys
            raw = np.frombuffer(text, f"S{size}").tolist()
        else:
            bounds = zip(self.shards, *(each.tolist() for each in self.long_keys), strict=True)
            raw = [shard.index.buffer[start:end] for shard, start, end in bounds]
        try:
            return codec.decode_all(join_names(raw), "")
        except ShardError:  # find the shard to name
            return list(map(Shard.key, self.shards, self.indices.tolist()))


def locate(shards: Sequence[Shard], indices: Ints, fields: Choices | None) -> Located:
    packed = np.frombuffer(b"".join([shard.addresses for shard in shards]), np.int64)
    at = Addresses(*packed.reshape(len(shards), -1).T)
    regularity = at.regularity.tobytes()
    if at.regularity[0] and regularity == regularity[:8] * len(shards):
        return _locate_regular(shards, indices, fields, at)
    return _locate_any(shards, indices, fields, at)


def locate_in(shard: Shard, indices: Ints, fields: Choices | None) -> Located:
    """`locate` for samples of one shard, with no Python work for each."""
    at = Addresses(*np.frombuffer(shard.addresses, np.int64)[:, None].repeat(len(indices), 1))
    find = _locate_regular if at.regularity[0] else _locate_any
    return find([shard] * len(indices), indices, fields, at)


class _Grid(NamedTuple):
    """What is the same for all batches of one size whose records are alike."""

    members: BatchMembers
    words: Ints
    """To take from each record: the starts, the ends, and the key."""
    key_mask: Words
    name_endings: Words


@lru_cache(16)
def _grid(plan: Plan, key_bytes: int, count: int) -> _Grid:
    members = BatchMembers.of([plan], np.zeros(count, np.int64))
    width = members.name_words(key_bytes)
    starts = np.array([2 * member.place for member in plan.members], np.int64)
    words = np.concatenate([starts, starts + 1, 2 * len(plan.all_fields) + np.arange(width)])
    return _Grid(
        members,
        words[:, None],
        KEEP_BYTES[:width, key_bytes, None],
        members.name_endings(key_bytes, width),
    )


def _locate_regular(
    shards: Sequence[Shard], indices: Ints, fields: Choices | None, at: Addresses
) -> Located:
    """Most datasets have the same fields in each sample, and keys that count up."""
    example, rows = shards[0], indices - at.first
    plan = example.plan(0, fields)
    width = len(plan.members)
    make = _grid if width * len(shards) <= _MAX_REMEMBERED_MEMBERS else _grid.__wrapped__
    members, words, key_mask, name_endings = make(plan, example.key_bytes, len(shards))
    record_words = example.index.about.record_bytes >> 3
    records = arena.INDEXES.words.take(at.records + rows * record_words + words)
    starts, ends = records[: 2 * width].view(np.int64).reshape(2, -1)
    keys = records[2 * width :] & key_mask
    hashes = None
    if example.index.is_published:
        firsts = at.hashes + rows * len(plan.all_fields)
        hashes = arena.INDEXES.words.take(firsts.take(members.owners) + members.places)
    offsets = at.source.take(members.owners)
    table = SpanTable(
        members.owners, starts, ends, offsets, members.names(keys, name_endings), hashes
    )
    return Located(shards, indices, rows, [plan], None, members, table, keys, None, True)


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
    long_keys = None
    if longest_key >= NAME_BYTES:
        keys_at = 8 * (records + 2 * widths - at.start.clip(0))
        long_keys = keys_at, keys_at + (row_words[1] >> 32)
    return Located(
        shards, indices, rows, plans, plan_numbers, members, table, keys, long_keys, False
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
