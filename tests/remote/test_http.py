"""HTTP as RFC 9110 has it, and logins, certificates and proxies as curl has them."""

import base64
import gzip
import pickle
import re
import select
import socket
import ssl
import time
import zlib
from email.utils import formatdate

import pytest
from helpers import run_python, write_shards, write_tar
from servers import FaultyServer

from wids import DownloadError, ShardError, ShardListDataset, create_descriptor
from wids.remote.http_headers import content_range, seconds_to_wait

LONG_AGO = "Wed, 01 Jan 2020 00:00:00 GMT"


def sending(server, fault="", headers=(), byte_range=None):
    """A fault that sends the file that was asked for, in another way."""
    return lambda handler: handler.send_file(
        server.folder / handler.record.path[1:], fault, headers, byte_range
    )


def with_other_ranges(server, change):
    def fault(request):
        if asked := re.fullmatch(r"bytes=(\d+)-(\d+)", request.range or ""):
            first, last = change(int(asked[1]), int(asked[2]))
            return sending(server, byte_range=f"bytes={first}-{last}")
        return None

    server.fault = fault


@pytest.mark.parametrize(
    "change",
    [lambda a, b: (a, min(b, a + 4095)), lambda a, b: (a // 8192 * 8192, b + 5000)],
    ids=["short", "widened"],
)
def test_a_206_need_not_hold_just_what_was_asked(server, change):
    with_other_ranges(server, change)
    ds = ShardListDataset(f"{server.url}/d.json", remote="range")
    assert ds.column("txt", [7])[0].startswith("sample 7.")
    assert ds.get_stats().retries == 0


def test_a_206_of_other_bytes_is_refused(server):
    with_other_ranges(server, lambda a, b: (a + 512, b + 512))
    with pytest.raises(DownloadError, match="has no bytes"):
        ShardListDataset(f"{server.url}/d.json", remote="range")[7]


@pytest.mark.parametrize(
    "text, stated",
    [
        ("bytes 5-9/20", (5, 10, 20)),
        ("Bytes 5-9/*", (5, 10, None)),
        ("bytes */20", (0, 0, 20)),
        ("bytes 9-5/20", (0, 0, None)),
        ("bytes 5-20/20", (0, 0, None)),
        ("pages 5-9/20", (0, 0, None)),
    ],
)
def test_content_range(text, stated):
    assert content_range({"Content-Range": text}) == stated


@pytest.mark.parametrize(
    "headers, condition",
    [
        ({"ETag": '"a"'}, '"a"'),
        ({"ETag": None, "Last-Modified": LONG_AGO}, LONG_AGO),
        ({"ETag": 'W/"a"', "Last-Modified": LONG_AGO}, None),
        ({"ETag": None, "Last-Modified": formatdate(time.time() + 9999, usegmt=True)}, None),
        ({"ETag": None}, None),
    ],
    ids=["strong tag", "old date", "weak tag", "recent date", "nothing"],
)
def test_a_download_resumes_only_under_a_strong_validator(server, served, headers, condition):
    write_tar(served / "big.tar", [("a.bin", bytes(8 << 20))])
    server.faults = [sending(server, "cut", headers), sending(server, "", headers)]
    assert ShardListDataset([(f"{server.url}/big.tar", 1)], remote="download")[0]["__key__"] == "a"
    second = server.shard_requests()[1]
    assert (second.headers.get("If-Range"), bool(second.range)) == (condition, bool(condition))


@pytest.mark.parametrize("coding, encode", [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_encoded_descriptors_and_indexes_are_decoded(server, served, coding, encode):
    def encoded(handler):
        data = (served / handler.record.path[1:]).read_bytes()
        handler.reply(200, encode(data), {"Content-Encoding": coding})

    server.fault = lambda request: None if request.path.endswith(".tar") else encoded
    assert ShardListDataset(f"{server.url}/d.json", remote="range")[7][".cls"] == 7


@pytest.mark.parametrize(
    "coding, body, cause",
    [("br", b"?", "Content-Encoding br"), ("gzip", gzip.compress(b"[]")[:-9], "not valid gzip")],
    ids=["unknown", "cut"],
)
def test_an_encoding_that_cannot_be_undone_is_named(server, coding, body, cause):
    server.fault = lambda _: lambda handler: handler.reply(200, body, {"Content-Encoding": coding})
    with pytest.raises(DownloadError, match=cause):
        ShardListDataset(f"{server.url}/d.json")


def test_ranges_of_an_encoded_shard_are_not_taken_for_its_bytes(server):
    server.faults = [sending(server, headers={"Content-Encoding": "gzip"})]
    with pytest.raises(DownloadError, match="ranges are of a gzip encoding"):
        ShardListDataset(f"{server.url}/d.json", remote="range")[7]


def test_a_shard_that_is_stored_with_an_encoding_is_unpacked_once(server, served):
    (served / "a.tar.gz").write_bytes(gzip.compress((served / "shard-000.tar").read_bytes()))
    server.faults = [sending(server, headers={"Content-Encoding": "gzip"})]
    entry = {"url": f"{server.url}/a.tar.gz", "filesize": (served / "a.tar.gz").stat().st_size}
    assert len(ShardListDataset([entry])) == 50


def test_an_empty_file_is_called_empty(server, served):
    (served / "a.tar").touch()
    with pytest.raises(ShardError, match="empty"):
        ShardListDataset(f"{server.url}/a.tar")


@pytest.mark.parametrize(
    "status, headers, seconds",
    [
        (503, {"Retry-After": "7"}, 7),
        (503, {"Retry-After": "Wed, 01 Jan 2020 00:01:30 GMT", "Date": LONG_AGO}, 90),
        (503, {"Retry-After": LONG_AGO}, 0),
        (503, {"Retry-After": "soon"}, 0),
        (429, {"RateLimit": '"api";r=4;t=200, "resolvers";r=0;t=55'}, 55),
        (500, {"RateLimit": '"api";r=0;t=55'}, 0),
    ],
)
def test_when_a_server_asks_us_back(status, headers, seconds):
    assert seconds_to_wait(status, headers) == seconds


@pytest.mark.parametrize("status", [405, 501, 505])
def test_what_no_retry_can_mend_gets_none(server, status):
    ds = ShardListDataset(f"{server.url}/d.json", remote="download")
    server.faults = [status]
    with pytest.raises(DownloadError, match=str(status)):
        ds[0]


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


@pytest.mark.parametrize(
    "login, options, sent",
    [
        ("", {}, basic("file:secret")),
        ("url:p%40ss@", {}, basic("url:p@ss")),
        ("", {"headers": {"authorization": "Bearer t"}}, "Bearer t"),
        ("url:pass@", {"client_kwargs": {"headers": {"Authorization": "Bearer t"}}}, "Bearer t"),
        ("", {"client_kwargs": {"trust_env": False}}, None),
    ],
)
def test_a_header_comes_before_the_url_and_that_before_netrc(
    server, tmp_path, monkeypatch, login, options, sent
):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login file password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    url = server.url.replace("://", f"://{login}")
    assert len(ShardListDataset(f"{url}/shard-00*0.tar", storage_options=options)) == 50
    found = {{k.lower(): v for k, v in r.headers.items()}.get("authorization") for r in server.log}
    assert found == {sent}


@pytest.fixture
def secure(served, authority):
    with FaultyServer(served, tls=authority.context) as running:
        yield running


def test_an_unknown_authority_is_refused_with_the_remedy(secure):
    with pytest.raises(DownloadError, match=r"certificate verify failed.*SSL_CERT_FILE"):
        ShardListDataset(f"{secure.url}/d.json")
    with pytest.raises(DownloadError, match=r"nope\.pem holds no certificate"):
        ShardListDataset(f"{secure.url}/d.json", storage_options={"ssl": "nope.pem"})
    assert not secure.log


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_private_authority_by_variable(secure, authority, variable, monkeypatch):
    monkeypatch.setenv(variable, authority.path)
    assert ShardListDataset(f"{secure.url}/d.json")[7][".cls"] == 7


def test_a_private_authority_by_context_which_cannot_be_pickled(secure, authority):
    context = ssl.create_default_context(cafile=authority.path)
    ds = ShardListDataset(f"{secure.url}/d.json", storage_options={"ssl": context})
    assert ds[7][".cls"] == 7
    with pytest.raises(TypeError, match="path of"):
        pickle.dumps(ds)


def tunnel(handler):
    with socket.create_connection(("127.0.0.1", int(handler.path.rpartition(":")[2]))) as far:
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        other = {far: handler.connection, handler.connection: far}
        while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
            other[ready].sendall(data)
    handler.close_connection = True


@pytest.fixture
def proxy(tmp_path, authority, monkeypatch):
    with FaultyServer(tmp_path) as running:
        running.fault = lambda request: (
            tunnel if request.headers.get("Proxy-Authorization") == basic("me:SECRET") else 407
        )
        monkeypatch.setenv("SSL_CERT_FILE", authority.path)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY")
        for variable in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(variable, running.url.replace("://", "://me:SECRET@"))
        yield running


def test_through_a_proxy_or_around_it(secure, proxy, monkeypatch):
    assert ShardListDataset(f"{secure.url}/d.json")[7][".cls"] == 7
    assert proxy.log and not any("Proxy-Authorization" in r.headers for r in secure.log)
    proxy.log.clear()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert ShardListDataset(f"{secure.url}/d.json")[8][".cls"] == 8
    assert not proxy.log


def test_a_proxy_that_refuses_is_named_and_the_cache_serves(secure, server, proxy):
    shards = f"{secure.url}/shard-00{{0..3}}.tar"
    ShardListDataset(shards)
    proxy.fault = lambda request: 407
    for url in (secure.url, server.url):
        with pytest.raises(DownloadError, match=r"proxy answered 407.*HTTPS_PROXY") as raised:
            # Other options make another session, which has no tunnel open.
            ShardListDataset(f"{url}/d.json", storage_options={"headers": {"X-New": "1"}})
        assert "SECRET" not in str(raised.value)
    assert len(ShardListDataset(shards, storage_options={"headers": {"X-New": "1"}})) == 200


def test_large_batches_keep_within_a_low_limit_on_open_files(tmp_path):
    write_shards(tmp_path, [600], size=17_000)
    create_descriptor(tmp_path, tmp_path / "d.json")
    with FaultyServer(tmp_path, 0.02) as a, FaultyServer(tmp_path, 0.02) as b:
        run_python(
            """
            import resource, sys, wids
            from concurrent.futures import ThreadPoolExecutor
            resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
            datasets = [wids.ShardListDataset(url, remote="range") for url in sys.argv[1:]]
            for labels in ThreadPoolExecutor(4).map(lambda ds: ds.column("cls"), datasets * 2):
                assert labels == list(range(600))
            assert not any(ds.get_stats().retries for ds in datasets)
            """,
            f"{a.url}/d.json",
            f"{b.url}/d.json",
        )
