"""Guessing from a shard's field names that its members are grouped into the wrong samples."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wids import urls
from wids.fields import PHOTO_FIELDS, normal
from wids.index.grouping import Shape

_MAX_SHAPES = 256
"""Enough to tell. With dots in its keys, every sample may have a shape of its own."""
_MAX_FIELDS_OF_A_LONE_SAMPLE = 32
_SHARD_SIDECARS = ("parquet", "idx")
_NUMBER = re.compile(r"(\d{1,18})\.", re.ASCII)


class Doubt(NamedTuple):
    kind: str
    """Its name among the findings of `verify`."""
    shape_numbers: list[int]
    """The shapes that give rise to the doubt."""


EXPLANATIONS = {
    "dotted-key": (
        "names whose key seems to have a dot",
        'A key ends at the first dot. If these should not, pass key_dot="last" (--key-dot last).',
    ),
    "nested-tar": (
        "members that seem to be shards themselves",
        "Each reads as one sample. To read what is in them, extract them with `tar -xf`.",
    ),
    "split-sample": (
        "members that seem to be parts of samples, under different keys",
        "A sample's members must have the same path up to the dot. Give them that with rename=, "
        'as in rename=lambda name: name.replace("/", ".") for a folder per sample.',
    ),
}
"""For each kind of doubt: what was found, and what to do."""


def find_doubt(shapes: Iterable[Shape], shape_numbers: NDArray[np.integer]) -> Doubt | None:
    """Judge a shard by its distinct lists of fields, and each sample's place among them."""
    fields = [
        [normal(field.name.decode(errors="surrogateescape")) for field in shape]
        for shape in islice(shapes, _MAX_SHAPES)
    ]
    total = len(shape_numbers)
    counts = np.bincount(shape_numbers).tolist() if len(fields) > 1 else [total]
    if found := [number for number, names in enumerate(fields) if _is_a_shard(names)]:
        return Doubt("nested-tar", found)
    if found := _with_dotted_keys(fields, counts, total):
        return Doubt("dotted-key", found)
    if found := _split_apart(fields, counts):
        return Doubt("split-sample", found)
    return None


def _is_a_shard(names: list[str]) -> bool:
    """A tar that has a label or a caption beside it is a sample's data."""
    others = [name for name in names if not urls.is_named_like_tar(f".{name}")]
    return len(others) < len(names) and all(name in _SHARD_SIDECARS for name in others)


def _with_dotted_keys(fields: list[list[str]], counts: list[int], total: int) -> list[int]:
    """ "seg.png" and "1.jpg" are fields. "05.txt" may be the rest of a key such as "22.05"."""
    holders = Counter(name for names in fields for name in names)
    found = []
    for number, (names, count) in enumerate(zip(fields, counts, strict=False)):
        # Fields that samples share, or a plain one such as "json", show that the key is whole.
        if count > 1 or any("." not in name.removesuffix(".gz") for name in names):
            continue
        numbers = [int(match[1]) for name in names if (match := _NUMBER.match(name))]
        if total == 1:
            is_odd = min(numbers, default=0) > 1 or len(names) > _MAX_FIELDS_OF_A_LONE_SAMPLE
        else:
            is_odd = min(numbers, default=0) > 1 or all(holders[name] == 1 for name in names)
        if is_odd:
            found.append(number)
    return found


def _split_apart(fields: list[list[str]], counts: list[int]) -> list[int]:
    """As "images/a.jpg" and "labels/a.txt": as many of one field as of another, never together."""
    if len(fields) < 2 or any(len(names) > 1 for names in fields):
        return []
    kinds: Counter[str] = Counter()
    for (name,), count in zip(fields, counts, strict=False):
        kinds["photo" if name in PHOTO_FIELDS else name] += count
    most = [count for _, count in kinds.most_common(2)]
    return list(range(len(fields))) if len(most) == 2 and most[0] == most[1] > 2 else []
