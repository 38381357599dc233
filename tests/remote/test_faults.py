"""Downloads that go wrong."""

import errno
import logging
import sys
import time
import traceback

import pytest
from helpers import cached_shards, run_python, write_tar
from servers import FaultyServer

from wids import DownloadError, ShardError, ShardListDataset, WidsError, urls
from wids.cache.draft import Draft


def pinned(server):
    return ShardListDataset(f"{server.url}/d.json", remote="download")


def unpinned(server, **options):
    return ShardListDataset([(f"{server.url}/shard-000.tar", 50)], remote="download", **options)


@pytest.mark.parametrize("open_dataset", [pinned, unpinned])
@pytest.mark.parametrize("fault", ["cut", "stall", "reset", "html", "no-length-cut", 429, 500, 503])
def test_passing_faults_are_retried(server, open_dataset, fault, monkeypatch, cache):
    monkeypatch.setenv("WIDS_TIMEOUT", "1" if fault == "stall" else "30")
    server.faults = [fault]
    ds = open_dataset(server)
    assert ds.column("cls", range(50)) == list(range(50))
    assert len(server.shard_requests()) >= 2
    assert [path.read_bytes() for path in cached_shards(cache)] == [
        (server.folder / "shard-000.tar").read_bytes()
    ]


def test_a_cut_download_resumes_for_as_long_as_it_advances(server, served, monkeypatch):
    shard = write_tar(served / "shard-000.tar", [(f"{n}.cls", b"%-600000d" % n) for n in range(50)])
    monkeypatch.setenv("WIDS_RETRIES", "1")
    server.faults = ["cut"] * 4
    ds = unpinned(server)
    assert (ds[49][".cls"], ds.get_stats().retries, len(server.downloads())) == (49, 4, 1)
    assert sum(request.sent for request in server.shard_requests()) < 1.2 * shard.stat().st_size


def test_it_starts_again_where_the_server_cannot_resume(server):
    server.faults = ["cut", "no-range"]
    assert pinned(server)[49][".cls"] == 49


def test_two_versions_are_never_joined(server, served):
    other = (served / "shard-001.tar").read_bytes()

    def change_after_the_cut(request):
        if len(server.log) == 2:
            (served / "shard-000.tar").write_bytes(other)
        return "cut" if len(server.log) == 1 else None

    server.fault = change_after_the_cut
    assert unpinned(server).column("cls") == list(range(50, 100))


def test_a_flipped_bit_is_caught_by_the_md5sum(server, cache):
    server.faults = ["flip"] * 3
    with pytest.raises(DownloadError, match=r"has md5sum \w{32}, but the descriptor says"):
        pinned(server)[0]
    assert not cached_shards(cache)
    server.faults = ["flip"]
    assert pinned(server)[0][".cls"] == 0


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_refusal_from_a_host_that_never_answered_is_final(server, status, cache):
    server.faults = [status] * 9
    with pytest.raises(DownloadError, match=rf"shard-000\.tar: the server answered {status}"):
        unpinned(server)[0]
    assert len(server.log) == 1 and not cached_shards(cache)


def test_a_page_in_place_of_the_shard_is_shown_and_never_cached(server, cache):
    server.faults = ["html"] * 3
    with pytest.raises(ShardError, match="not a tar file: it begins b'<html>Please log in"):
        unpinned(server)[0]
    assert not cached_shards(cache)


def test_redirects_end(server):
    server.faults = ["redirect /shard-000.tar"] * 21
    with pytest.raises(DownloadError, match="more than 10 redirects"):
        unpinned(server)[0]
    assert unpinned(server)[0][".cls"] == 0


def test_options_for_another_back_end(server):
    with pytest.raises(DownloadError, match=r"anon.*storage_options"):
        unpinned(server, storage_options={"anon": True})[0]


def test_retries_end(server, monkeypatch):
    monkeypatch.setenv("WIDS_RETRIES", "2")
    server.faults = [503] * 9
    with pytest.raises(DownloadError, match=r"503.*Gave up after attempt 3"):
        unpinned(server)[0]


def test_a_wrong_filesize_stops_the_download_before_its_body(server, monkeypatch):
    monkeypatch.delattr(Draft, "write")
    with pytest.raises(ShardError, match=r"has \d+ bytes.* 5\."):
        ShardListDataset([{"url": f"{server.url}/shard-000.tar", "filesize": 5}])


def test_a_full_disk(server, cache, monkeypatch):
    def full(draft, chunk):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Draft, "write", full)
    with pytest.raises(DownloadError, match=r"No space left.*cache_dir"):
        unpinned(server)[0]
    assert len(server.log) == 1 and not cached_shards(cache)


def test_a_slow_download_that_moves_never_times_out(served, shard_bytes, monkeypatch):
    monkeypatch.setenv("WIDS_TIMEOUT", "1")
    with FaultyServer(served, bytes_per_second=shard_bytes / 2.5) as server:
        assert (pinned(server)[0][".cls"], len(server.downloads())) == (0, 1)


def test_a_copy_is_checked_once_for_each_dataset_object(server):
    unpinned(server)[0]
    server.log.clear()
    ds = unpinned(server)
    for _ in range(3):
        ds[0]
        ds.close()
    assert [request.range for request in server.log] == ["bytes=0-0"]


def test_a_copy_of_unstated_length_is_recognised(server):
    server.fault = lambda request: None if request.range else "no-length"
    assert [unpinned(server)[0][".cls"] for _ in range(2)] == [0, 0]
    assert len(server.downloads()) == 1


def test_a_busy_origin_is_not_taken_for_an_absent_one(server, served):
    unpinned(server)[0]
    (served / "shard-000.tar").write_bytes((served / "shard-001.tar").read_bytes())
    server.faults = [503, 429, 503]
    assert unpinned(server)[0][".cls"] == 50


def test_a_glob_loses_no_folder_to_a_fault(server, served, monkeypatch):
    monkeypatch.setenv("WIDS_TIMEOUT", "1")
    for name in "ab":
        write_tar(served / "deep" / name / "x.tar", [("k.txt", name.encode())])
    stalls = [1.5]

    def stall_once(request):
        if request.path.startswith("/deep/b") and stalls:
            time.sleep(stalls.pop())

    server.fault = stall_once
    assert ShardListDataset(f"{server.url}/deep/*/*.tar").column("txt") == ["a", "b"]


@pytest.mark.parametrize(
    "url, shown",
    [
        ("https://me:SEC/RET@host/a.tar", "https://host/a.tar"),
        ("http://host:80/a@1.tar", "http://host:80/a@1.tar"),
        ("hf://datasets/org/name@main/a.tar", "hf://datasets/org/name@main/a.tar"),
        ("pipe:AUTH='Bearer SECRET' get -H 'X: SECRET' s3://b/a.tar", "pipe:get ... s3://b/a.tar"),
    ],
)
def test_how_urls_are_shown(url, shown):
    assert urls.redact(url) == shown


@pytest.mark.parametrize("name", ["d.json", "*.tar"])
def test_a_warm_cache_works_offline(served, name):
    with FaultyServer(served) as server:
        list(ShardListDataset(f"{server.url}/{name}", remote="download"))
    assert ShardListDataset(f"{server.url}/{name}").column("cls") == list(range(200))


@pytest.mark.parametrize(
    "fault", [403, 500, "reset", "html", "redirect ftp://127.0.0.1/?sig=SECRET"]
)
def test_secrets_appear_in_no_error_log_or_file(server, cache, fault, caplog, monkeypatch):
    monkeypatch.setenv("WIDS_RETRIES", "1")
    caplog.set_level(logging.DEBUG, "wids")
    url = server.url.replace("://", "://user:SECRET@")
    ShardListDataset(f"{url}/d.json?sig=SECRET")[0]
    ShardListDataset(f"{url}/shard-00*1.tar")[0]
    server.faults = [fault] * 9
    with pytest.raises(WidsError) as raised:
        ShardListDataset(f"{url}/shard-000.tar?sig=SECRET")
    said = "".join(traceback.format_exception(raised.type, raised.value, None)) + caplog.text
    assert "shard-000.tar" in said and "SECRET" not in said
    for path in cache.rglob("*"):
        assert "SECRET" not in path.name and (path.is_dir() or b"SECRET" not in path.read_bytes())


def test_signed_urls_and_redirects_are_sent_verbatim(server):
    query = "?sig=a%2Fb%7E%3A%2B&x=1"
    server.faults = [f"redirect /shard-001.tar{query}"]
    shards = [(f"{server.url}/shard-000.tar{query}", 50)]
    assert ShardListDataset(shards, remote="download")[0][".cls"] == 50
    assert [request.target[14:] for request in server.log] == [query, query]


def test_a_missing_back_end_names_the_extra():
    result = run_python(
        """
        import sys, wids
        from wids import ShardListDataset
        sys.modules.update(s3fs=None, gcsfs=None, huggingface_hub=None)
        for url in ["s3://b/a.tar", "gs://b/a.tar", "hf://datasets/o/n/a.tar"]:
            try:
                ShardListDataset(url)
            except wids.DownloadError as error:
                print(error)
        """
    )
    assert [line.split()[-1] for line in result.stdout.splitlines()] == [
        *("wids[s3].", "wids[gcs].", "wids[hf].")
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX commands")
class TestPipe:
    @pytest.mark.parametrize("command", ["cat {}", "cp {} {{local}}", "gzip < {}"])
    def test_commands(self, served, command, cache):
        url = "pipe:" + command.format(f"{served}/shard-00{{0..1}}.tar")
        assert ShardListDataset(url).column("cls") == list(range(100))
        assert len(cached_shards(cache)) == 2

    def test_output_that_stops_between_members_is_never_cached(self, served, cache):
        with pytest.raises(DownloadError, match="before its end"):
            ShardListDataset([f"pipe:head -c 2048 {served}/shard-000.tar"])
        assert not cached_shards(cache)

    def test_a_descriptor(self, served):
        assert ShardListDataset(f"pipe:cat {served}/d.json", base=served)[199][".cls"] == 199

    def test_a_failure_shows_what_was_said_but_not_the_arguments(self, tmp_path, cache):
        path = write_tar(tmp_path / "a.tar", [("a.txt", b"")])
        with pytest.raises(DownloadError, match=r"pipe:cat .*a\.tar.*status 3.*denied") as raised:
            ShardListDataset([f"pipe:TOKEN=SECRET cat {path} ; echo denied >&2; exit 3"])
        assert "SECRET" not in str(raised.value) and not cached_shards(cache)
