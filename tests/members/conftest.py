import pytest
from large_members import write_videos
from servers import FaultyServer

from wids import ShardListDataset, create_descriptor
from wids.remote import retry

ROUTES = {
    "scanned": {},
    "scanned, read": {"io": "read"},
    "hashed": {"md5": True},
    "hashed, read": {"md5": True, "io": "read"},
    "hashed, unchecked": {"md5": True, "check": False},
    "headers hashed": {"md5": False},
    "hashed, by range": {"md5": True, "remote": "range"},
    "headers hashed, by range": {"md5": False, "remote": "range"},
    "hashed, downloaded": {"md5": True, "remote": "download"},
    "headers hashed, downloaded, read": {"md5": False, "remote": "download", "io": "read"},
}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def shard(folder):
    return write_videos(folder / "0.tar")


@pytest.fixture
def server(folder):
    with FaultyServer(folder) as running:
        yield running


@pytest.fixture
def opened(folder, server):
    """Opens `folder`: through a descriptor if `md5` is given, and by HTTP if `remote` is."""

    def open_folder(md5=None, **options):
        if md5 is None:
            return ShardListDataset(str(folder / "*.tar"), **options)
        if not (folder / "d.json").exists():
            create_descriptor(folder, folder / "d.json", md5=md5)
        root = server.url if "remote" in options else folder
        return ShardListDataset(f"{root}/d.json", **options)

    return open_folder


@pytest.fixture(params=ROUTES.values(), ids=list(ROUTES))
def route(request):
    """Options for `opened`: each way in which a member's bytes can come, and be proved."""
    return request.param
