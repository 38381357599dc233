"""Fuzz the index: a `WidsError`, or samples whose bytes all lie inside the shard.

Run with `python fuzz/stored_index.py -max_total_time=600`.
"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["wids"]):
    from wids.dataset.plans import Planner
    from wids.dataset.ranges import Pieces
    from wids.dataset.shard import Shard

    from wids.errors import WidsError
    from wids.index import container
    from wids.index.stored import ShardIndex
    from wids.ref import ShardRef
    from wids.tar.names import NameCodec

FIXTURE = Path(__file__).parent.parent / "tests" / "fixtures" / "v1"
SOUNDS = [path.read_bytes() for path in sorted(FIXTURE.glob(".wids/*.idx"))]


class Bounded:
    def __init__(self, size):
        self.size = size

    def __getitem__(self, span):
        if not 0 <= span.start <= span.stop <= self.size:
            raise SystemExit(f"{span} lies outside the shard")  # no handler catches this
        return b"x"


def mutated(data):
    """Edit a sound index and seal it again, or nothing would get past the checksum."""
    sound = data.PickValueInList(SOUNDS)
    if data.ConsumeIntInRange(0, 15) == 0:
        return sound[: data.ConsumeIntInRange(0, len(sound))] + data.ConsumeBytes(64)
    sections = [bytearray(sound[part]) for part in container.unpack(sound[:8], sound, 5)]
    for _ in range(data.ConsumeIntInRange(1, 5)):
        section = data.PickValueInList(sections)
        at, size = data.ConsumeIntInRange(0, len(section)), data.ConsumeIntInRange(0, 16)
        replaced = size if data.ConsumeBool() else data.ConsumeIntInRange(0, 200)
        section[at : at + replaced] = data.ConsumeBytes(size)
    return container.pack(sound[:8], sections)


def test_one_input(raw):
    try:
        index = ShardIndex(mutated(atheris.FuzzedDataProvider(raw)))
        index.check_foreign()
        planner = Planner(None, None, NameCodec())
        shard = Shard(ShardRef("x"), 0, index, planner, Bounded(index.about.shard_bytes), None)
        Pieces(shard, range(index.count))
        samples = [shard.read(row) for row in range(index.count)]
    except WidsError:
        return
    assert [sample["__key__"] for sample in samples] == planner.codec.decode_all(index.keys, "x")
    for row, sample in enumerate(samples):
        assert sum(name.startswith(".") for name in sample) == len(shard.members(row))


if __name__ == "__main__":
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
