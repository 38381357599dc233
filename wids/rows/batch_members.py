"""The wanted members of a batch's samples, listed field after field, and their names."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wids.ints import Ints
from wids.rows.plans import Plan
from wids.sources.proof import NAME_BYTES

Words = NDArray[np.uint64]
"""Text as (words, texts): eight bytes at a time, padded with NULs."""

COUNTING = np.arange(NAME_BYTES // 8)[:, None]
"""Its first rows, added to some places, give the words that begin at each."""
KEEP_BYTES = (np.tri(NAME_BYTES + 1, NAME_BYTES, -1, np.uint8) * 255).view(np.uint64).T.copy()
"""Column `n` is a mask for the first `n` bytes."""


class BatchMembers(NamedTuple):
    owners: Ints
    """Each member's sample."""
    places: Ints
    """Among the members of that sample."""
    fields: dict[str, slice]
    sparse: list[int]
    suffixes: Ints
    """Where each member's raw field name begins in `suffix_words`."""
    suffix_words: NDArray[np.uint64]
    """For each byte of a text with those names between NULs, the word that begins there."""
    longest_suffix: int

    @classmethod
    def of(cls, plans: list[Plan], plan_numbers: Ints) -> "BatchMembers":
        """List each plan's members once, repeat them for its samples, and sort them by field."""
        listed = [member for plan in plans for member in plan.members]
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
        text = b"".join(bytes(NAME_BYTES) + s.ljust(NAME_BYTES, b"\0") for s in suffixes.values())
        return cls(
            owners=owners[order],
            places=places,
            fields=dict(zip(numbers, map(slice, [0, *ends], ends), strict=True)),
            sparse=np.flatnonzero(is_sparse).tolist(),
            suffixes=(2 * field_numbers + 1) * NAME_BYTES,
            suffix_words=np.ndarray(len(text), "<u8", text + bytes(8), strides=(1,)).copy(),
            longest_suffix=max(map(len, suffixes.values()), default=0),
        )

    def name_words(self, longest_key: int) -> int:
        """How many words hold the longest name with a NUL after it, or as much as proves it."""
        return min(longest_key + self.longest_suffix + 8, NAME_BYTES) >> 3

    def name_endings(self, key_bytes: Ints | int, words: int) -> Words:
        """Each member's name with NULs in place of its key, whose length is given."""
        endings: Words = self.suffix_words.take(self.suffixes - key_bytes + 8 * COUNTING[:words])
        return endings

    def names(self, keys: Words, endings: Words) -> NDArray[np.uint64]:
        """Each member's whole name, as a `SpanTable` has it."""
        names = keys.take(self.owners, axis=1)
        names |= endings
        if len(names) == NAME_BYTES // 8:
            # No header holds a slash after a NUL, so a name that was cut here fits none.
            names[-1, names[-1] >> 56 != 0] = ord("/") << 56
        return names.T
