"""Fuzz the files that other tools leave beside shards: a `WidsError`, or claims that hold up.

Run with `python fuzz/hints.py KIND -max_total_time=600`, where KIND is sizes, stats, listing, dali
or starts. No file or host is ever opened.
"""

import io
import json
import sys
import tarfile
from contextlib import suppress
from types import SimpleNamespace

import atheris
import numpy as np

with atheris.instrument_imports(include=["wids"]):
    from wids.errors import WidsError
    from wids.hints import claims, dali_ends, formats
    from wids.index.grouping import group
    from wids.index.rules import Rules
    from wids.index.stored import About, ShardIndex, pack_index
    from wids.tar.offsets import OffsetReader

MEMBERS = [("a.x", 512, 1), ("a.y", 1536, 0), ("b.x", 2048, 600), ("c.x", 3584, 3)]
FILES = {name: {"offset": offset, "size": size} for name, offset, size in MEMBERS}
LINES = [f"x {offset} {size} {name}" for name, offset, size in MEMBERS]
KINDS = {
    "sizes": (formats.parse_sizes, b'{"a.tar": 3, "b.tar": "4"}'),
    "stats": (formats.parse_stats, b'{"count": 4, "successes": 3}'),
    "listing": (formats.parse_listing, json.dumps({"filesize": 10240, "files": FILES}).encode()),
    "dali": (formats.parse_dali, "\n".join(["v1.2 4", *LINES]).encode()),
    "starts": (formats.parse_sample_starts, np.array([0, 1536, 3072, 4096], "<i8").tobytes()),
}
PARSE, SOUND = KINDS[sys.argv.pop(1)]


def shard():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for name, _, size in MEMBERS:
            info = tarfile.TarInfo(name)
            info.size = size
            tar.addfile(info, io.BytesIO(b"1" * size))
    return SimpleNamespace(file=buffer, size=OffsetReader(buffer).size, fetch=list)


SHARD = shard()


def edited(data):
    """A sound file with a few stretches replaced, since random bytes are seldom JSON."""
    text = SOUND
    for _ in range(data.ConsumeIntInRange(0, 4)):
        start = data.ConsumeIntInRange(0, len(text))
        end = start + data.ConsumeIntInRange(0, 40)
        text = text[:start] + data.ConsumeBytes(data.ConsumeIntInRange(0, 24)) + text[end:]
    return text


def test_one_input(raw):
    for text in (raw, edited(atheris.FuzzedDataProvider(raw))):
        with suppress(WidsError):
            check(PARSE(text))
        if PARSE is formats.parse_dali:
            with suppress(WidsError):
                claims.places_in(dali_ends.parse_ends(text[:32], text[-50:]), SHARD.size)


def check(hint):
    if isinstance(hint, dict):
        assert all(type(count) is int and count >= 0 for count in hint.values())
    elif hint.members is not None:
        starts = claims.places_in(hint, SHARD.size)
        ShardIndex(pack_index(group(hint.members, Rules(), "a"), About(SHARD.size), "a"))
        claims.check_members(SHARD, hint.members)
        # So few members are all checked, so only the truth may pass.
        assert hint.members.spans.tolist() == [[at, at + size] for _, at, size in MEMBERS], starts
    elif hint.sample_starts is not None:
        claims.check_sample_starts(SHARD, claims.places_in(hint, SHARD.size))
    else:
        assert hint.samples >= 0


if __name__ == "__main__":
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
