"""Shards whose members are large enough to be read in blocks."""

import random
from functools import cache

from helpers import write_tar

SIZE = 2_500_001


@cache
def video(seed, size=SIZE):
    return random.Random(seed).randbytes(size)


def write_videos(path, keys=("a", "b", "c"), first_seed=0, size=SIZE, field="bin"):
    """Sample `i` has a `.cls` of `i`, and `video(first_seed + i)`."""
    members = [
        member
        for i, key in enumerate(keys)
        for member in [(f"{key}.cls", b"%d" % i), (f"{key}.{field}", video(first_seed + i, size))]
    ]
    return write_tar(path, members)


def read_at(file, position, count=1000):
    file.seek(position)
    return file.read(count)


def as_list(samples):
    """A `collate_fn`, here so that spawned workers can import it."""
    return samples
