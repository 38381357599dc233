"""Spellings of one path. `tar -x` writes "a", "./a", "/a" and ".//a" to the same file."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

_REDUNDANT = re.compile(rb"(?<![^/\0])\.?/")
_DOT, _SLASH = b"./"


def plainly_spelled(names: bytes) -> bytes:
    """One path, or NUL-terminated ones, without a leading "/" and without "." or empty parts."""
    return _REDUNDANT.sub(b"", names)


def may_differ_in_spelling(names: bytes) -> bool:
    """False if no two of these NUL-terminated names can be one path. Far quicker than comparing."""
    if b"/" not in names:
        return False
    letters = np.frombuffer(b"\0\0" + names, np.uint8)
    is_end, is_slash = letters == 0, letters == _SLASH
    opens_part = is_end | is_slash
    empty_parts = np.count_nonzero(opens_part[1:-1] & is_slash[2:])
    dot_parts = np.count_nonzero(opens_part[:-2] & (letters[1:-1] == _DOT) & is_slash[2:])
    if not (empty_parts or dot_parts):
        return False
    # `tar -c .` opens every name with "./", and nothing else is odd.
    opened = np.count_nonzero(is_end[:-2] & (letters[1:-1] == _DOT) & is_slash[2:])
    return bool(empty_parts or not dot_parts == opened == np.count_nonzero(is_end) - 2)


def find_halves(
    keys: bytes, shape_numbers: Any, shapes: Sequence[set[bytes]], is_split: bool
) -> tuple[bytes, bytes] | None:
    """Two keys of an index that are parts of one sample, as indexes of wids 1.0.0 can have."""
    if not may_differ_in_spelling(keys):
        return None
    latest: dict[bytes, tuple[bytes, set[bytes]]] = {}
    paths = plainly_spelled(keys).split(b"\0")
    for key, path, number in zip(keys.split(b"\0"), paths, shape_numbers.tolist(), strict=False):
        fields = shapes[number]
        other, held = latest.get(path, (key, fields))
        # Two spellings are separate samples only if each has all the fields, or, under "split", if
        # they share a field.
        if other != key and (fields.isdisjoint(held) if is_split else fields != held):
            return other, key
        latest[path] = key, fields
    return None
