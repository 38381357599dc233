"""Getting past the gaps and cut files that a killed download leaves."""

from pathlib import Path

import pytest
from helpers import write_shards, write_tar
from tools.making import labels

PATTERN = "shard-{000..006}.tar"
BAD = [f"shard-00{number}.tar" for number in range(1, 5)]
GOOD_LABELS = [0, 1, 10, 11, 12, 13]


@pytest.fixture
def damage(here):
    """Seven shards of two samples. Call it to spoil four of them."""
    paths = [Path(entry["url"]) for entry in write_shards(here / "data", [2] * 7)]

    def damage():
        paths[1].unlink()
        paths[2].write_bytes(b"")
        paths[3].write_bytes(paths[3].read_bytes()[:1600])
        paths[4].write_bytes(paths[4].read_bytes()[:700])

    return damage


def named(caplog):
    return sorted(name for line in caplog.messages for name in BAD if name in line)


def test_create_leaves_them_out_when_asked(damage, widsindex, caplog):
    damage()
    refused = widsindex("create", f"data/{PATTERN}")
    assert refused.status == 1 and "--skip-bad" in refused.err
    result = widsindex("create", f"data/{PATTERN}", "--skip-bad")
    assert result.out == "shardindex.json: shards 3, samples 6\n"
    assert (labels("shardindex.json"), named(caplog)) == (GOOD_LABELS, BAD)


def test_create_skips_neither_everything_nor_a_choice_that_is_the_users(damage, widsindex):
    damage()
    write_tar("twice.tar", [("a.cls", b"1"), ("a.cls", b"2")])
    for sources in (["data/shard-00{1,2}.tar"], ["data/shard-000.tar", "twice.tar"]):
        result = widsindex("create", *sources, "--skip-bad")
        assert result.status == 1 and "--skip-bad" not in result.err
