"""What a descriptor or a server may make us do."""

import pytest
from helpers import write_json
from servers import FaultyServer

from wids import DescriptorError, DownloadError, ShardListDataset

TOKEN = {"headers": {"X-Token": "t"}, "client_kwargs": {"headers": {"X-Session": "t"}}}


@pytest.fixture
def other(served):
    with FaultyServer(served) as running:
        yield running


def tokens(server):
    return {("X-Token" in r.headers) + ("X-Session" in r.headers) for r in server.log}


def test_credentials_stay_with_the_host_that_the_program_named(server, other, served):
    write_json(served / "mixed.json", ["shard-000.tar", f"{other.url}/shard-001.tar"])
    assert len(ShardListDataset(f"{server.url}/mixed.json", storage_options=TOKEN)) == 100
    assert (tokens(server), tokens(other)) == ({2}, {0})


def test_credentials_follow_no_redirect_to_another_host(server, other):
    server.faults = ["redirect /shard-001.tar", f"redirect {other.url}/shard-002.tar"]
    url = server.url.replace("://", "://user:password@")
    ds = ShardListDataset([(f"{url}/shard-000.tar", 50)], storage_options=TOKEN, remote="download")
    assert ds[0][".cls"] == 100
    assert (tokens(server), tokens(other)) == ({2}, {0})
    assert ["Authorization" in r.headers for r in server.log + other.log] == [True, True, False]


def test_a_host_that_only_a_descriptor_names_needs_its_own_options(server, tmp_path):
    server.fault = lambda request: None if "X-Token" in request.headers else 403
    path = write_json(tmp_path / "d.json", [f"{server.url}/shard-000.tar"])
    with pytest.raises(DownloadError, match=f"403.*were not sent.*storage_options=.*{server.url}"):
        ShardListDataset(path, storage_options=TOKEN)
    for prefix in (server.url[:-1], f"{server.url}/shard"):
        with pytest.raises(DownloadError, match="403"):
            ShardListDataset(path, storage_options={prefix: TOKEN})
    assert len(ShardListDataset(path, storage_options={server.url: TOKEN})) == 50


@pytest.mark.parametrize("template", ["file://{}", "local://{}", "dir://{}", "FILE://{}"])
def test_a_remote_descriptor_cannot_name_local_files(server, served, template):
    url = template.format(served)
    for value in [[f"{url}/shard-000.tar"], {"base": url, "shardlist": ["shard-000.tar"]}]:
        write_json(served / "bad.json", value)
        with pytest.raises(DescriptorError, match="may not name local files"):
            ShardListDataset(f"{server.url}/bad.json")
    write_json(served / "bad.json", {"datasets": [{"source_url": f"{url}/d.json"}]})
    with pytest.raises(DescriptorError, match="may not name local files"):
        ShardListDataset(f"{server.url}/bad.json")


def test_its_absolute_paths_stay_on_its_host(server, served):
    write_json(served / "deep" / "d.json", ["/shard-001.tar", "../../../shard-000.tar"])
    ds = ShardListDataset(f"{server.url}/deep/d.json")
    assert [entry["url"] for entry in ds.shards] == [
        f"{server.url}/shard-00{n}.tar" for n in (1, 0)
    ]


def test_the_program_may_point_it_at_a_local_mirror(server, served):
    assert ShardListDataset(f"{server.url}/d.json", base=served)[60][".cls"] == 60
    assert not server.shard_requests()
    write_json(served / "bad.json", ["../shard-000.tar"])
    with pytest.raises(DescriptorError, match="may not name local files"):
        ShardListDataset(f"{server.url}/bad.json", base=served / "mirror")
