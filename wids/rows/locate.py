"""Indices to byte spans, for a whole batch in NumPy."""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wids import arena
from wids.fields import Choices
from wids.index.grouping import Ints
from wids.index.stored import ROW, SPAN_BYTES
from wids.rows.plans import Plan, Wanted
from wids.rows.shard import Addresses, Shard
from wids.sources.proof import NAME_BYTES
from wids.sources.source import SpanTable
from wids.tar.names import NameCodec

_KEEP_BYTES = (np.tri(NAME_BYTES + 1, NAME_BYTES, -1, np.uint8) * 255).view(np.uint64)
"""Row `n` is a mask for the first `n` bytes."""


class _Members(NamedTuple):
    """The wanted members of a batch's samples, field after field."""

    owners: Ints
    """Each member's sample."""
    places: Ints
    """Among the members of that sample."""
    suffixes: Ints
    """Where its field's raw name begins in `suffix_text`."""
    suffix_text: bytes
    longest_suffix: int
    fields: dict[str, slice]
    sparse: list[int]


class Located:
    """Where the wanted members of some samples are. `shards` has one item for each index."""

    def __init__(self, shards: Sequence[Shard], indices: Ints, fields: Choices | None) -> None:
        self.shards = shards
        packed = np.frombuffer(b"".join(map(attrgetter("addresses"), shards)), np.int64)
        self._at = at = Addresses._make(packed.reshape(len(shards), -1).T)
        self._in_arena = at.arena_offset.min() >= 0
        self._samples = samples = np.arange(len(shards))
        self.indices, self.rows = indices, indices - at.first

        row_words = self._read(samples, at.rows + ROW.size * self.rows, ROW.size, "<u4")
        first_members, shapes, records, self._key_bytes = row_words.T.astype(np.int64)
        records += at.records
        self.plans, self.plan_numbers = _plans(shards, at.shapes + shapes, shapes, fields)
        if self.plan_numbers is None:
            self.members = members = _uniform_members(self.plans[0], len(shards))
            widths: int | Ints = len(self.plans[0].all_fields)
        else:
            self.members = members = _members(self.plans, self.plan_numbers)
            widths = np.array([len(plan.all_fields) for plan in self.plans])[self.plan_numbers]
        owners = members.owners

        spans = self._read(owners, records.take(owners) + SPAN_BYTES * members.places, 16, "<i8")
        hashes = np.zeros(len(owners), np.uint64)
        if at.hashes.any():
            hashes_at = (at.hashes + 8 * first_members).take(owners) + 8 * members.places
            hashes = self._read(owners, hashes_at, 8, "<u8").ravel()
        names = self._names(records + SPAN_BYTES * widths)
        self.table = SpanTable(owners, spans[:, 0], spans[:, 1], names, hashes)

    def keys(self, codec: NameCodec) -> list[str]:
        letters = self._key_words.view(np.uint8)
        if self._longest_key < NAME_BYTES and codec.encoding == "utf-8" and letters.max() < 128:
            keys: list[str] = (
                letters.astype(np.uint32).view(f"U{letters.shape[1]}").ravel().tolist()
            )
            return keys
        return list(map(Shard.key, self.shards, self.indices.tolist()))

    def _names(self, keys_at: Ints) -> NDArray[np.uint64]:
        """Each member's name: its key, with its field's name moved in behind."""
        members, key_bytes = self.members, self._key_bytes
        self._longest_key = int(key_bytes.max())
        longest = self._longest_key + members.longest_suffix
        width = min(longest + 8 & -8, NAME_BYTES)
        if longest >= NAME_BYTES:
            key_bytes = np.minimum(key_bytes, NAME_BYTES)
        self._key_words = self._read(self._samples, keys_at, width, "<u8")
        self._key_words &= _KEEP_BYTES[:, : width // 8].take(key_bytes, axis=0)

        suffixes_at = members.suffixes - key_bytes.take(members.owners)
        names: NDArray[np.uint64] = _windows(members.suffix_text, suffixes_at, width, "<u8")
        names |= self._key_words.take(members.owners, axis=0)
        if longest >= NAME_BYTES:
            # No header holds a slash after a NUL, so a name that was cut here fits none.
            names[names.view(np.uint8)[:, -1] != 0, -1] = ord("/") << 56
        return names

    def _read(self, samples: Ints, offsets: Ints, size: int, dtype: str) -> NDArray[Any]:
        """For each of these samples, `size` bytes of its shard's index."""
        if self._in_arena:
            offsets = offsets + self._at.arena_offset.take(samples)
            return _windows(arena.INDEXES.memory, offsets, size, dtype)
        buffers = [shard.index.buffer for shard in self.shards]
        parts = (
            bytes(buffers[sample][offset : offset + size]).ljust(size, b"\0")
            for sample, offset in zip(samples.tolist(), offsets.tolist(), strict=True)
        )
        joined = np.frombuffer(bytearray().join(parts), dtype)
        return joined.reshape(-1, size // joined.itemsize)


def _windows(buffer: Any, offsets: Ints, size: int, dtype: str) -> NDArray[Any]:
    """One row for each offset, with a copy of the `size` bytes there."""
    every = np.ndarray(len(buffer) - size + 1, f"V{size}", buffer, strides=(1,))
    return every[offsets][:, None].view(dtype)


def _plans(
    shards: Sequence[Shard], codes: Ints, shapes: Ints, fields: Choices | None
) -> tuple[list[Plan], Ints | None]:
    """The distinct plans, and each sample's number among them if there are several."""
    if (codes == codes[0]).all():
        return [shards[0].plan(int(shapes[0]), fields)], None
    _, examples, code_numbers = np.unique(codes, return_index=True, return_inverse=True)
    numbered: dict[Plan, int] = {}
    numbers = [
        numbered.setdefault(shards[example].plan(shape, fields), len(numbered))
        for example, shape in zip(examples.tolist(), shapes[examples].tolist(), strict=True)
    ]
    return list(numbered), np.array(numbers)[code_numbers] if len(numbered) > 1 else None


@lru_cache(8)
def _uniform_members(plan: Plan, count: int) -> _Members:
    return _members([plan], np.zeros(count, np.int64))


def _members(plans: list[Plan], plan_numbers: Ints) -> _Members:
    """List each plan's members once, repeat them for its samples, and sort them by field."""
    listed: list[Wanted] = [member for plan in plans for member in plan.members]
    suffixes = {member.field: member.suffix[:NAME_BYTES] for member in listed}
    numbers = {field: number for number, field in enumerate(suffixes)}
    rows = [(numbers[member.field], member.place, member.is_sparse) for member in listed]
    counts = np.array([len(plan.members) for plan in plans])

    each = counts[plan_numbers]
    owners = np.arange(len(each)).repeat(each)
    skips = (counts.cumsum() - counts)[plan_numbers] - (each.cumsum() - each)
    table = np.array(rows, np.int64).reshape(-1, 3)[np.arange(len(owners)) + skips.repeat(each)]
    order = table[:, 0].argsort(kind="stable")
    field_numbers, places, is_sparse = table[order].T.copy()

    ends = np.bincount(field_numbers, minlength=len(numbers)).cumsum().tolist()
    # With NULs on both sides, a window that begins early holds the name shifted to the right.
    text = b"".join(bytes(NAME_BYTES) + name.ljust(NAME_BYTES, b"\0") for name in suffixes.values())
    return _Members(
        owners=owners[order],
        places=places,
        suffixes=(2 * field_numbers + 1) * NAME_BYTES,
        suffix_text=text.ljust(NAME_BYTES),
        longest_suffix=max(map(len, suffixes.values()), default=0),
        fields=dict(zip(numbers, map(slice, [0, *ends], ends), strict=True)),
        sparse=np.flatnonzero(is_sparse).tolist(),
    )
