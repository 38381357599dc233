"""What is particular to GCS, Azure, S3, sftp and ftp. test_contract.py has what they share."""

import multiprocessing
import os

import pytest
from helpers import require, run_python
from servers import FaultyServer
from store_servers import Azure, Gcs

from wids import DownloadError, ShardListDataset, create_descriptor
from wids.remote.retry import Retry


def test_gcs_over_tls_opens_no_grpc_channel_and_survives_a_fork(served, authority):
    require("gcsfs"), require("torch")
    with Gcs(served, tls=authority.context) as server:
        run_python(
            """
            import sys, grpc, torch, wids
            channels = []
            grpc.aio.secure_channel = lambda *arguments, **options: channels.append(arguments)
            options = {"endpoint_url": sys.argv[1], "token": "anon", "project": "test"}
            ds = wids.ShardListDataset("gs://bucket/d.json", storage_options=options, fields="cls")
            assert ds[3][".cls"] == 3 and not channels
            loader = torch.utils.data.DataLoader(ds, 20, num_workers=2, timeout=60)
            assert torch.cat([batch[".cls"] for batch in loader]).tolist() == list(range(200))
            """,
            server.url,
            env=os.environ | {"SSL_CERT_FILE": authority.path},
        )


@pytest.mark.parametrize("root", ["az://box", "abfss://box@account.dfs.core.windows.net"])
def test_a_descriptor_keeps_the_container_of_azure(served, tmp_path, root):
    require("adlfs")
    with Azure(served) as server:
        path = tmp_path / "out" / "d.json"
        spec = create_descriptor(f"{root}/*.tar", path, storage_options=server.options)
        assert f"{root}/" in spec.get("base", "") + "/" + spec["shardlist"][0]["url"]
        # Under a local descriptor, plain options go only where they themselves choose the host.
        options = server.options if root == "az://box" else {root: server.options}
        assert ShardListDataset(path, storage_options=options)[60][".cls"] == 60


@pytest.fixture
def s3(served):
    """A plain server is enough of S3 for reading objects, and can be made to fail."""
    require("s3fs")
    with FaultyServer(served.parent) as running:
        yield running


def test_an_s3_version_is_read_and_never_checked_again(s3, served):
    def open_dataset():
        url = f"s3://{served.name}/shard-000.tar?versionId=v1"
        return ShardListDataset(url, storage_options={"endpoint_url": s3.url})

    assert open_dataset()[7][".cls"] == 7
    assert all(request.target.endswith("?versionId=v1") for request in s3.log)
    s3.log.clear()
    assert open_dataset()[7][".cls"] == 7 and not s3.log


def test_an_expired_s3_token_names_the_credentials(s3, served):
    def open_dataset(name):
        url = f"s3://{served.name}/{name}"
        return ShardListDataset(url, storage_options={"endpoint_url": s3.url}, remote="range")

    ds = open_dataset("d.json")
    ds[0]
    said = b"<Error><Code>ExpiredToken</Code><Message>The token has expired.</Message></Error>"
    s3.fault = lambda request: lambda handler: handler.reply(400, said)
    with pytest.raises(DownloadError, match=r"400.*token has expired.*credentials"):
        ds[1]
    with pytest.raises(DownloadError, match=r"400.*credentials"):
        open_dataset("other.json")


def test_a_worker_that_finds_no_credentials_at_first_looks_again(s3, served, monkeypatch):
    url = f"s3://{served.name}/d.json"
    ds = ShardListDataset(url, storage_options={"endpoint_url": s3.url}, remote="range")
    for variable in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(variable, os.devnull)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(DownloadError, match=r"NoCredentials.*storage_options"):
        ShardListDataset(
            url, storage_options={"endpoint_url": f"{s3.url}/"}, cache_dir=served / "c"
        )

    def restore_after_five_pauses(retry, seconds):
        if ds.get_stats().retries >= 5:
            monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testkey")

    monkeypatch.setattr(Retry, "sleep", restore_after_five_pauses)
    worker = multiprocessing.get_context("fork").Process(target=ds.__getitem__, args=[7])
    worker.start()
    worker.join()
    assert worker.exitcode == 0


def test_an_index_on_s3_takes_one_request(s3, served):
    url = f"s3://{served.name}/d.json"
    ShardListDataset(url, storage_options={"endpoint_url": s3.url}, remote="range")[0]
    assert sum(request.path.endswith(".idx") for request in s3.log) == 1


def test_a_chained_url(server, tmp_path):
    options = {"simplecache": {"cache_storage": str(tmp_path / "copies")}}
    url = f"simplecache::{server.url}/shard-001.tar"
    assert ShardListDataset([url], storage_options=options)[0][".cls"] == 50


@pytest.fixture(params=["Sftp", "Ftp"])
def login_server(request, served):
    with getattr(require("file_servers"), request.param)(served) as running:
        yield running


def open_on(server, url=None):
    url = f"{url or server.url}/d.json"
    return ShardListDataset(url, storage_options=server.options, remote="range")


def test_batches_share_a_few_connections_and_reconnect(login_server):
    ds = open_on(login_server)
    for _ in range(2):
        assert ds.column("cls", range(0, 200, 5)) == list(range(0, 200, 5))
        assert 1 <= len(login_server.connections) <= 4
        login_server.hang_up()


def test_a_connection_that_falls_silent_is_given_up(login_server, monkeypatch):
    ds = open_on(login_server)
    ds[0]
    monkeypatch.setenv("WIDS_TIMEOUT", "0.3")
    monkeypatch.setenv("WIDS_RETRIES", "0")
    login_server.serving.clear()
    with pytest.raises(DownloadError, match="WIDS_TIMEOUT"):
        ds.column("cls", range(0, 50, 5))
    login_server.serving.set()
    monkeypatch.delenv("WIDS_TIMEOUT")
    assert ds[20][".cls"] == 20


def test_a_wrong_password_fails_at_once_and_is_not_shown(login_server):
    with pytest.raises(DownloadError, match=r"Authentication failed.*credentials") as raised:
        open_on(login_server, login_server.url.replace("secret", "hunter2"))
    assert "hunter2" not in str(raised.value) and len(login_server.connections) == 1
