from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import fsspec
import pytest
import real_servers
from helpers import write_shards

import wids
from wids import cli, parallel


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def widsindex(capsys, monkeypatch):
    """Run a command in this process, on threads. test_process.py runs the real thing."""
    monkeypatch.setattr(parallel, "worker_processes", ThreadPoolExecutor)

    def run(*words):
        status = cli.run(list(map(str, words)))
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def described(here):
    """data/i.json, of nine samples in three shards."""
    write_shards(here / "data", [3, 4, 2])
    wids.create_descriptor("data", "data/i.json")
    return here / "data/i.json"


@pytest.fixture(scope="package")
def scheduler_address(tmp_path_factory):
    """A Dask cluster of two worker processes, whose working directory is not a test's."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        local_directory=tmp_path_factory.mktemp("dask"),
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    pytest.importorskip("s3fs")
    with real_servers.minio(tmp_path_factory.mktemp("minio")) as url:
        options = {"endpoint_url": url, "key": "testkey", "secret": "testsecret"}
        fsspec.filesystem("s3", skip_instance_cache=True, **options).mkdir("bucket")
        yield options
