import pytest
from helpers import write_shards

from wids import ShardListDataset


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def ds(here):
    """Twelve samples: `s00000i`, with a `.cls` of `i` and a `.txt`."""
    return ShardListDataset(write_shards(here / "data", [3, 0, 5, 4]))
