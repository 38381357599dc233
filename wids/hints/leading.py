"""The first samples of a tar, for a look at a shard that is not read to its end."""

import math

import numpy as np

from wids.index.grouping import find_key_ends
from wids.index.rules import Rules
from wids.tar import header as tar
from wids.tar.entry import read_entry
from wids.tar.header import MalformedError
from wids.tar.members import Members, join_names
from wids.tar.offsets import OffsetReader

_MAX_ENTRIES = 5000


def leading_members(
    reader: OffsetReader, rules: Rules, samples: float = math.inf, most_entries: int = _MAX_ENTRIES
) -> Members:
    """The plain members of up to so many samples. One counts once the next key has been seen."""
    names: list[bytes] = []
    spans: list[tuple[int, int]] = []
    offset = whole = 0
    last_key, keys_seen = b"", 0
    for _ in range(most_entries):
        try:
            entry = read_entry(reader, offset)
        except MalformedError:
            break
        offset = entry.next_header
        dot = find_key_ends(entry.name + b"\0", rules.key_dot)[0]
        if dot < 0 or entry.type not in tar.FILE_TYPES or entry.holes:
            continue
        if entry.name[:dot] != last_key:
            whole, last_key, keys_seen = len(names), entry.name[:dot], keys_seen + 1
            if keys_seen > samples:
                break
        names.append(entry.name)
        spans.append((entry.start, entry.end))
    kept = np.array(spans[:whole], np.int64).reshape(-1, 2)
    return Members(join_names(names[:whole]), kept, np.zeros(whole, np.uint8))
