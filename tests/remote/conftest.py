import pytest
from helpers import write_shards
from servers import FaultyServer

from wids import create_descriptor


@pytest.fixture
def served(tmp_path):
    """Four shards of 50 samples, each with 20 kB of text, and their descriptor `d.json`."""
    folder = tmp_path / "served"
    write_shards(folder, [50] * 4, size=20_000)
    create_descriptor(folder, folder / "d.json")
    return folder


@pytest.fixture
def server(served):
    with FaultyServer(served) as running:
        yield running


@pytest.fixture
def shard_bytes(served):
    return (served / "shard-000.tar").stat().st_size
