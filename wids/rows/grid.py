"""Reading the index records of samples that all have the same fields, and keys of one length."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wids import arena
from wids.ints import Ints
from wids.rows.batch_members import KEEP_BYTES, BatchMembers
from wids.rows.plans import Plan

_MAX_REMEMBERED_MEMBERS = 1 << 14


class Grid(NamedTuple):
    """What is the same for all such batches of one size.

    Its arrays are written out in full, because broadcasting takes longer than the arithmetic.
    """

    members: BatchMembers
    owners: Ints
    """The sample of each word that is read: the members' starts, then their ends, then the keys."""
    places: Ints
    """Where in its record each of those words is."""
    key_mask: NDArray[np.uint64]
    name_endings: NDArray[np.uint64]
    key_type: np.dtype[np.void]
    """A key with its NUL."""

    def read(self, records: Ints) -> tuple[Ints, Ints, NDArray[np.uint64], NDArray[np.void]]:
        """Each member's start, end and name, and the raw keys. There must be members.

        `records` count in words of `arena.INDEXES`.
        """
        members, owners, places, key_mask, name_endings, key_type = self
        words, count = arena.INDEXES.words.take(records.take(owners) + places), len(members.owners)
        spans, keys = words.view(np.int64), words[2 * count :].reshape(count, -1)
        raw_keys = np.ndarray(len(records), key_type, keys, 0, keys.strides[0])
        return spans[:count], spans[count : 2 * count], keys & key_mask | name_endings, raw_keys


def grid_of(plan: Plan, key_bytes: int, count: int) -> Grid:
    is_small = len(plan.members) * count <= _MAX_REMEMBERED_MEMBERS
    return (_make if is_small else _make.__wrapped__)(plan, key_bytes, count)


@lru_cache(16)
def _make(plan: Plan, key_bytes: int, count: int) -> Grid:
    members = BatchMembers.of([plan], np.zeros(count, np.int64))
    width = members.name_words(key_bytes)
    endings, whole_key = members.name_endings(key_bytes, width), KEEP_BYTES[:width, key_bytes, None]
    keyless = members.names(np.zeros((width, count), np.uint64), endings).copy()
    key_places = np.tile(2 * len(plan.all_fields) + np.arange(width), len(members.owners))
    return Grid(
        members,
        np.concatenate([members.owners, members.owners, members.owners.repeat(width)]),
        np.concatenate([2 * members.places, 2 * members.places + 1, key_places]),
        members.names(whole_key.repeat(count, 1), endings).copy() ^ keyless,
        keyless,
        np.dtype(f"V{key_bytes + 1}"),
    )
