"""What every kind of origin must do, through its real client, against a server on loopback."""

import gc
import gzip
import itertools
import os
import pickle
import random
import shutil
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import fsspec
import pytest
import real_servers
from helpers import cached_shards, finish_prefetching, require, text_of, write_shards, write_tar
from hub_server import REPOSITORY, Hub
from servers import FaultyServer
from store_servers import Azure, Gcs

from wids import DownloadError, ShardError, ShardListDataset, ShardWriter, create_descriptor


@dataclass
class Site:
    """A local folder, and the URL under which it appears once it is published."""

    folder: Path
    url: str
    options: dict = field(default_factory=dict)
    copies_to: object = None

    def publish(self):
        for path in self.folder.rglob("*") if self.copies_to else ():
            if path.is_file():
                self.copies_to.pipe_file(
                    f"{self.url}/{path.relative_to(self.folder)}", path.read_bytes()
                )

    def open(self, shards="d.json", **options):
        shards = f"{self.url}/{shards}" if isinstance(shards, str) else shards
        return ShardListDataset(shards, storage_options=self.options, **options)


@pytest.fixture(scope="module")
def nginx(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nginx")
    with real_servers.nginx(folder) as url:
        yield url, folder / "www"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    require("s3fs")
    with real_servers.minio(tmp_path_factory.mktemp("minio")) as url:
        options = {"endpoint_url": url, "key": "testkey", "secret": "testsecret"}
        fsspec.filesystem("s3", skip_instance_cache=True, **options).mkdir("bucket")
        yield options


def fail_each_path_once():
    faults, seen = itertools.cycle([503, "cut", "reset", 429]), set()

    def fault(request):
        first = request.path not in seen
        seen.add(request.path)
        return next(faults) if first else None

    return fault


def start_site(kind, request, folder):
    def running(server):
        request.addfinalizer(server.__exit__)
        return server.__enter__()

    name = uuid.uuid4().hex
    match kind:
        case "nginx":
            url, root = request.getfixturevalue("nginx")
            return Site(root / name, f"{url}/{name}")
        case "minio":
            options = request.getfixturevalue("s3")
            return Site(folder, f"s3://bucket/{name}", options, fsspec.filesystem("s3", **options))
        case "memory":
            return Site(folder, f"memory://{name}", {}, fsspec.filesystem("memory"))
        case "faulty":
            server = running(FaultyServer(folder))
            server.fault = fail_each_path_once()
            return Site(folder, server.url)
        case "tls":
            authority = request.getfixturevalue("authority")
            server = running(FaultyServer(folder, tls=authority.context))
            return Site(folder, server.url, {"ssl": authority.path})
        case "hub":
            require("huggingface_hub")
            return Site(folder / "set", f"hf://{REPOSITORY}/set", running(Hub(folder)).options)
        case "gcs":
            require("gcsfs")
            options = {"endpoint_url": running(Gcs(folder)).url, "token": "anon", "project": "test"}
            return Site(folder / "set", "gs://bucket/set", options)
        case "azure":
            require("adlfs")
            url = "abfss://box@account.dfs.core.windows.net/set"
            return Site(folder / "set", url, running(Azure(folder)).options)
        case _:
            server = running(getattr(require("file_servers"), kind.capitalize())(folder))
            return Site(folder / "set", f"{server.url}/set", server.options)


@pytest.fixture(
    params=["nginx", "minio", "faulty", "memory", "tls", "hub", "gcs", "azure", "sftp", "ftp"]
)
def site(request, tmp_path):
    site = start_site(request.param, request, tmp_path)
    write_shards(site.folder, [20, 20, 20], size=30_000)
    create_descriptor(site.folder, site.folder / "d.json")
    site.publish()
    return site


def assert_right(samples, indices):
    assert [(s[".cls"], s[".txt"]) for s in samples] == [(i, text_of(i, 30_000)) for i in indices]


@pytest.mark.parametrize("remote", ["auto", "download", "range"])
def test_every_mode_gives_every_sample(site, remote, cache):
    ds = site.open(remote=remote)
    order = random.Random(0).sample(range(60), 60)
    assert_right(ds.__getitems__(order[:30]) + [ds[i] for i in order[30:]], order)
    assert_right(pickle.loads(pickle.dumps(ds)), range(60))
    assert ds[-1]["__shard__"] == f"{site.url}/shard-002.tar"
    assert_right([ds["s000041"]], [41])
    finish_prefetching()
    assert (len(cached_shards(cache)) == 0) == (remote == "range")


def test_a_range_read_moves_little(site):
    ds = site.open()
    assert_right([ds[7]], [7])
    assert ds.column("cls") == ds.having("txt") == list(range(60))
    assert ds.get_stats().bytes < 100_000 + 60 * 600


@pytest.mark.parametrize("pattern", ["*.tar", "", "shard-{000..002}.tar"])
def test_patterns_and_folders_without_counts(site, pattern):
    assert_right(site.open(pattern), range(60))


def test_a_warm_cache_moves_no_shard(site):
    for shards in ("d.json", [f"{site.url}/shard-000.tar"]):
        site.open(shards, remote="download")[0]
        again = site.open(shards, remote="download")
        assert (again[0][".cls"], again.get_stats().downloads) == (0, 0)


def test_a_changed_shard_is_fetched_again(site, cache):
    for round in range(2):
        path = write_tar(site.folder / "x.tar", [("a.cls", b"%d" % round)])
        os.utime(path, (time.time() + 10 * round,) * 2)  # nginx dates by the second
        site.publish()
        assert site.open("x.tar")[0][".cls"] == round
    assert len(cached_shards(cache)) == 1


def test_a_shard_that_changed_under_its_index_gives_no_wrong_bytes(site):
    shutil.copy(site.folder / "shard-001.tar", site.folder / "shard-000.tar")
    site.publish()
    with pytest.raises(ShardError, match=r"shard-000\.tar does not match its index"):
        site.open(remote="range")[3]
    with pytest.raises(DownloadError, match="md5sum"):
        site.open()[3]


def test_a_missing_shard_is_reported_and_leaves_nothing(site, cache):
    with pytest.raises(DownloadError, match=r"nope\.tar.*404"):
        site.open([(f"{site.url}/nope.tar", 1)])[0]
    assert not cached_shards(cache)


def test_odd_file_names_compression_and_empty_members(site):
    write_tar(site.folder / "odd" / "a b[1]#é+.tar", [("a.txt", b""), ("b.txt", b"b")])
    (site.folder / "odd" / "z.tgz").write_bytes(
        gzip.compress((site.folder / "shard-000.tar").read_bytes())
    )
    create_descriptor(site.folder / "odd", site.folder / "odd" / "d.json")
    site.publish()
    for remote in ("auto", "download"):
        assert site.open("odd/d.json", remote=remote).column("txt")[:3] == [
            "",
            "b",
            text_of(0, 30_000),
        ]


@pytest.mark.parametrize("remote", ["download", "range"])
def test_forked_workers_after_the_parent_has_read(site, remote):
    data = pytest.importorskip("torch").utils.data
    ds = site.open(remote=remote).add_transform(collect_then_pass)
    assert ds[0][".cls"] == 0
    batches = data.DataLoader(ds, 15, num_workers=2, multiprocessing_context="fork")
    assert [label for batch in batches for label in batch[".cls"].tolist()] == list(range(60))
    assert site.open(remote="range", cache_dir=site.folder / "other")[59][".cls"] == 59


def test_threads_share_a_dataset(site):
    ds = site.open(remote="range")
    batches = [range(first, 60, 6) for first in range(6)]
    with ThreadPoolExecutor(6) as pool:
        for samples, indices in zip(pool.map(ds.__getitems__, batches), batches, strict=True):
            assert_right(samples, indices)


def test_a_folder_with_a_dot_in_its_name(site):
    write_shards(site.folder / "set-v1.0", [2, 2])
    site.publish()
    slash = "/" if site.url.startswith("http") else ""  # a server would send the folder's page
    assert site.open(f"set-v1.0{slash}").column("cls") == [0, 1, 2, 3]


def collect_then_pass(sample):
    if sample["__index__"] == 15:
        gc.collect()  # would finalise an inherited session, which stalls the parent
    return sample


@pytest.mark.parametrize("kind", ["minio", "memory", "hub", "sftp", "ftp"])
def test_writing_and_replacing_a_dataset(kind, request, tmp_path):
    site = start_site(kind, request, tmp_path)
    for count in (9, 4):  # the second round deletes a shard, and replaces the others
        pattern = f"{site.url}/new/%d.tar"
        with ShardWriter(pattern, maxcount=3, overwrite=True, storage_options=site.options) as out:
            for number in range(count):
                out.write({"__key__": str(number), "cls": count + number})
        for name, remote in [("shardindex.json", "range"), ("*.tar", "download")]:
            # sftp and ftp date files by the second, so a cached copy could pass for the new one.
            ds = site.open(f"new/{name}", remote=remote, cache_dir=tmp_path / f"cache{count}")
            assert ds.column("cls") == list(range(count, 2 * count))


def test_nginx_without_ranges(nginx):
    url, root = nginx
    write_shards(root / "plain", [20], size=30_000)
    create_descriptor(root / "plain", root / "plain" / "d.json")
    with pytest.raises(DownloadError, match="ignores range requests"):
        ShardListDataset(f"{url}/norange/plain/d.json", remote="range")[3]
    assert_right([ShardListDataset(f"{url}/norange/plain/d.json")[3]], [3])


def test_s3_signatures(s3, tmp_path):
    file_system = fsspec.filesystem("s3", **s3)
    (entry,) = write_shards(tmp_path, [3])
    file_system.put_file(entry["url"], "bucket/signed/a~b.tar")
    for _ in range(2):  # the second round checks the cached copy, where HEAD would be refused
        assert len(ShardListDataset(file_system.sign("bucket/signed/a~b.tar", expiration=999))) == 3
    with pytest.raises(DownloadError, match=r"403.*credentials") as raised:
        ShardListDataset("s3://bucket/signed/a~b.tar", storage_options=s3 | {"secret": "hunter2"})
    assert "hunter2" not in str(raised.value)
    assert len(ShardListDataset("s3://bucket/signed", storage_options=s3)) == 3
