"""Fuzz the index: a `WidsError`, or samples whose bytes all lie inside the shard.

Run with `python fuzz/stored_index.py -max_total_time=600`.
"""

import sys
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["wids"]):
    from wids.errors import WidsError
    from wids.index import container
    from wids.index.stored import BLOCK_BYTES, LARGE_MEMBER_BYTES, ShardIndex
    from wids.reading.decode import FieldCodecs
    from wids.ref import ShardRef
    from wids.rows.locate import locate
    from wids.rows.plans import Planner
    from wids.rows.shard import Shard
    from wids.tar.names import NameCodec

FIXTURES = Path(__file__).parent.parent / "tests" / "fixtures"
SOUNDS = [
    path.read_bytes()
    for name in ("v1", "blocks-v2")
    for path in sorted(FIXTURES.glob(f"{name}/.wids/*.idx"))
]


class Bounded:
    """A source that only checks what it is asked for."""

    offset = -1

    def __init__(self, size):
        self.size = size

    def read(self, spans):
        for start, end, *_ in spans:
            if not 0 <= start <= end <= self.size:
                raise SystemExit(f"{start} to {end} lies outside the shard")  # nothing catches this
        return [b"x"] * len(spans)


def mutated(data):
    """Edit a sound index and seal it again, or nothing would get past the checksum."""
    sound = data.PickValueInList(SOUNDS)
    if data.ConsumeIntInRange(0, 15) == 0:
        return sound[: data.ConsumeIntInRange(0, len(sound))] + data.ConsumeBytes(64)
    sections = [bytearray(sound[part]) for part in container.unpack(sound[:8], sound, 5, 6)]
    for _ in range(data.ConsumeIntInRange(1, 5)):
        section = data.PickValueInList(sections)
        at, size = data.ConsumeIntInRange(0, len(section)), data.ConsumeIntInRange(0, 16)
        replaced = size if data.ConsumeBool() else data.ConsumeIntInRange(0, 200)
        section[at : at + replaced] = data.ConsumeBytes(size)
    return container.pack(sound[:8], sections, version=len(sections) - 4)


def test_one_input(raw):
    try:
        index = ShardIndex(mutated(atheris.FuzzedDataProvider(raw)))
        index.check_foreign()
        codec, rows = NameCodec(), range(index.count)
        source = Bounded(index.about.shard_bytes)
        shard = Shard(ShardRef("x"), 0, index, source, Planner(codec), None)
        samples = [shard.read(row, FieldCodecs(None)) for row in rows]
    except WidsError:
        return
    assert [sample["__key__"] for sample in samples] == shard.all_keys()
    if samples:
        located = locate([shard] * len(rows), np.arange(len(rows)), None)
        assert located.keys(codec) == shard.all_keys()
        singly = sorted(span[:2] for row in rows for span in shard.spans(row))
        assert sorted(span[:2] for span in located.table.spans()) == singly
    for row in rows:
        check_members(shard, row)


def check_members(shard, row):
    """`ds.open` finds the same spans, and one hash for each block of a large member."""
    index, width = shard.index, len(shard.all_fields(row))
    members = shard.plan(index.shape_of(row), None).members
    for member, (start, end, name, check) in zip(members, shard.spans(row), strict=True):
        found = index.member_of(row, member.place, width)
        assert found == (start, end, name.removesuffix(member.suffix), check)
        if index.has_block_checks and end - start > LARGE_MEMBER_BYTES:
            hashes = index.block_checks_of(row, member.place)
            assert len(hashes) == len(range(start, end, BLOCK_BYTES))
        else:
            assert index.block_checks_of(row, member.place) is None


if __name__ == "__main__":
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
