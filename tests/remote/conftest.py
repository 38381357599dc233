import ssl
from types import SimpleNamespace

import pytest
from helpers import require, write_shards
from servers import FaultyServer

from wids import create_descriptor
from wids.remote import retry


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_PAUSE_SECONDS", 0.01)


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """A private certificate authority: its `path`, and a server `context` that it signed."""
    made = require("trustme").CA()
    path = str(tmp_path_factory.mktemp("authority") / "authority.pem")
    made.cert_pem.write_to_path(path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    made.issue_cert("127.0.0.1").configure_cert(context)
    return SimpleNamespace(path=path, context=context)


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
