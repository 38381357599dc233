"""Whatever happens to a shard, an open member gives one version of its own bytes, or an error."""

import os
import shutil

import fsspec
import pytest
import real_servers
from helpers import cached_shards, require
from large_members import SIZE, read_at, video, write_videos

from wids import ShardError, ShardListDataset, WidsError, create_descriptor
from wids.sources import positional

FAR = 2_000_000


def overwrite(path, data, at=0):
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(data)


def other_shard(shard, **options):
    return write_videos(shard.parent.parent / "other.tar", first_seed=10, **options)


CHANGES = {
    "replaced, with other keys": lambda shard: other_shard(shard, keys="cab").replace(shard),
    "replaced, with the same headers": lambda shard: other_shard(shard).replace(shard),
    "rewritten in place": lambda shard: overwrite(shard, other_shard(shard).read_bytes()),
    "cut": lambda shard: os.truncate(shard, 4096),
    "deleted": os.unlink,
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=list(CHANGES))
def test_a_change_while_it_is_open(shard, opened, route, change):
    file = opened(**route).open(1, "bin")
    assert file.read(9) == video(1)[:9]
    change(shard)
    if route.get("remote") == "download":
        assert read_at(file, FAR) == video(1)[FAR : FAR + 1000]
        return
    with pytest.raises(WidsError, match=r"0\.tar"):
        read_at(file, FAR)
    assert file.tell() == FAR


def test_another_sample_moves_in_before_the_first_read(shard, opened, route):
    file = opened(lazy="bin", **route)[1][".bin"]
    other_shard(shard, keys="cab").replace(shard)
    try:
        found = read_at(file, FAR)
    except WidsError:
        assert route.get("remote") != "download"
    else:
        assert found == video(1)[FAR : FAR + 1000]


def test_opening_after_a_change_gives_the_new_member(shard, opened):
    ds = opened()
    ds.open(1, "bin")
    other_shard(shard, keys="cab", size=SIZE + 1).replace(shard)
    assert ds.open("a", "bin").read() == video(11, SIZE + 1)


def test_a_server_without_etags_is_held_to_the_header(shard, opened, server):
    ds = opened(md5=False, remote="range")
    server.answer = lambda handler, _: handler.send_file(
        server.folder / handler.record.path[1:], headers={"ETag": None}
    )
    file = ds.open(1, "bin")
    assert read_at(file, FAR) == video(1)[FAR : FAR + 1000]
    other_shard(shard, keys="cab").replace(shard)
    with pytest.raises(ShardError, match="changed while"):
        read_at(file, FAR // 2)


def test_an_object_that_is_replaced_in_s3(tmp_path, shard, folder):
    require("s3fs")
    create_descriptor(folder, folder / "d.json", md5=False)
    with real_servers.minio(tmp_path / "minio") as url:
        options = {"endpoint_url": url, "key": "testkey", "secret": "testsecret"}
        store = fsspec.filesystem("s3", skip_instance_cache=True, **options)
        store.mkdir("bucket")
        store.put(str(folder), "bucket/data", recursive=True)
        ds = ShardListDataset("s3://bucket/data/d.json", storage_options=options, remote="range")
        file = ds.open(1, "bin")
        assert read_at(file, FAR) == video(1)[FAR : FAR + 1000]
        store.put(str(other_shard(shard)), "bucket/data/0.tar")
        with pytest.raises(ShardError, match="changed while"):
            read_at(file, FAR // 2)


@pytest.mark.parametrize("options", [{}, {"io": "read"}, {"remote": "range"}])
def test_damage_shows_in_its_own_block_alone(shard, opened, options):
    ds = opened(md5=True, **options)
    overwrite(shard, b"damage", FAR + 10_000)
    file = ds.open(0, "bin")
    assert read_at(file, FAR // 2) == video(0)[FAR // 2 :][:1000]
    with pytest.raises(ShardError, match="does not match its index"):
        read_at(file, FAR)


def test_check_false_reads_damage(shard, opened):
    ds = opened(md5=True, check=False)
    overwrite(shard, b"damage", FAR)
    assert b"damage" in ds.open(0, "bin").read()


def test_an_error_that_a_library_drops_ends_the_with_block(shard, opened):
    ds = opened(md5=True)
    overwrite(shard, b"damage", FAR)
    with pytest.raises(ShardError, match="does not match"), ds.open(0, "bin") as file:  # noqa: SIM117
        with pytest.raises(ShardError):
            file.read()


@pytest.mark.parametrize("fault", ["flip", "cut", "reset", 503])
def test_a_block_that_is_damaged_on_its_way_is_asked_for_again(shard, opened, server, fault):
    file = opened(md5=True, remote="range").open(1, "bin")
    server.faults.append(fault)
    assert file.read() == video(1)
    assert not server.faults


def test_a_damaged_copy_in_the_cache_is_fetched_again(shard, opened, server, cache):
    file = opened(md5=True, remote="download").open(0, "bin")
    (copy,) = cached_shards(cache)
    before = copy.stat()
    copy.chmod(0o600)
    overwrite(copy, b"damage", FAR)
    os.utime(copy, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.read() == video(0)
    assert len(server.downloads()) == 2


@pytest.mark.parametrize("md5", [True, False])
@pytest.mark.parametrize("io", ["map", "read"])
def test_eviction_does_not_disturb_it(shard, opened, cache, monkeypatch, md5, io):
    ds = opened(md5=md5, remote="download", io=io)
    file = ds.open(1, "bin")
    monkeypatch.setattr(positional, "_most_descriptors", lambda: 0)
    opened(io="read")[0]  # it takes the other shard's descriptor away
    shutil.rmtree(cache)
    assert file.read() == video(1)


@pytest.mark.parametrize("md5, check", [(True, True), (True, False), (False, True)])
def test_it_moves_to_a_finished_download_that_hashes_prove(shard, opened, server, md5, check):
    file = opened(md5=md5, check=check, remote="auto").open(1, "bin")
    opened(md5=md5, remote="download")[0]
    server.log.clear()
    assert file.read() == video(1)
    assert (sum(request.sent for request in server.log) <= 1) == (md5 and check)
