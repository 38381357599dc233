"""What release 1.1 derived from tests/fixtures/v1. Never write it again."""

import shutil

import pytest
from helpers import ROOT

import wids

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.fixture
def source():
    """A copy at another path, so that only the stored hash of its samples can vouch for it."""
    shutil.copytree(FIXTURES / "derived-v1", "derived")
    return wids.ShardListDataset(shutil.copytree(FIXTURES / "v1", "source") + "/shardindex.json")


def test_it_joins_its_source(source):
    assert wids.verify("derived/shardindex.json", decode=True).ok
    both = source.join(wids.ShardListDataset("derived/shardindex.json"))
    assert both.column("twice.cls") == [0, 2, 4, 6, 8]


def test_a_second_call_keeps_it(source):
    with pytest.warns(UserWarning, match="another function"):
        derived = wids.derive(source, lambda sample: {"twice.cls": -1}, "derived")
    assert derived.column("twice.cls") == [0, 2, 4, 6, 8]
