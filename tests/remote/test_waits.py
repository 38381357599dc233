"""Outages, stalls and Ctrl-C: every wait has a bound, and a good origin gets a long one."""

import contextlib
import logging
import select
import signal
import socket
import sys
import time
from functools import partial
from subprocess import PIPE, Popen

import psutil
import pytest
from helpers import cached_shards, no_time_for_first_contact, require, wait_until, write_shards
from servers import FaultyServer

from wids import DownloadError, ShardListDataset, create_descriptor, waiting
from wids.remote import retry

needs_shell = pytest.mark.skipif(sys.platform == "win32", reason="POSIX commands")


class Clock:
    """Stands in for the `time` module where retries pause, and sleeps in no time."""

    def __init__(self):
        self.slept = 0.0

    def monotonic(self):
        return time.monotonic() + self.slept

    def sleep(self, seconds):
        self.slept += seconds


@pytest.fixture
def clock(monkeypatch, short_pauses):
    clock = Clock()
    monkeypatch.setattr(retry, "FIRST_PAUSE_SECONDS", 0.2)
    monkeypatch.setattr(retry, "time", clock)
    monkeypatch.setattr(waiting, "time", clock)
    monkeypatch.setattr(waiting, "_last_notices", {})
    return clock


def uncached(server, query=""):
    return ShardListDataset([(f"{server.url}/shard-00{n}.tar{query}", 50) for n in range(4)])


@pytest.mark.parametrize("remote", ["range", "download"])
@pytest.mark.parametrize("fault", [503, "reset"])
def test_five_minutes_of_outage_are_survived_and_logged(server, remote, fault, clock, caplog):
    caplog.set_level(logging.WARNING, "wids")
    ds = ShardListDataset(f"{server.url}/d.json", remote=remote)
    ds[0]
    server.fault = lambda request: fault if clock.slept < 300 else None
    assert ds.column("cls", range(0, 200, 7)) == list(range(0, 200, 7))
    lines = [line for line in caplog.messages if f"Waiting for {server.url} to recover" in line]
    assert clock.slept >= 300 and 4 <= len(lines) <= 1 + clock.slept / 60


@pytest.mark.parametrize("has_answered, least, most", [(True, 890, 905), (False, 10, 30)])
def test_how_long_an_origin_may_fail(server, clock, has_answered, least, most):
    ds = uncached(server)
    if has_answered:
        ds[0]
    server.fault = lambda request: 503
    with pytest.raises(DownloadError, match=r"503.*Gave up"):
        ds[60]
    assert least < clock.slept < most


def test_a_count_of_retries_replaces_the_time_limit(server, clock, monkeypatch):
    monkeypatch.setenv("WIDS_RETRIES", "50")
    server.faults = [503] * 50
    assert uncached(server)[0][".cls"] == 0
    assert clock.slept > 30


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_new_workers_know_that_earlier_ones_were_answered(server, start, monkeypatch):
    data = require("torch.utils.data")
    ds = uncached(server)
    next(iter(data.DataLoader(ds, sampler=[0], num_workers=1, multiprocessing_context="fork")))
    server.faults = [503] * 4
    monkeypatch.setattr(retry, "FIRST_CONTACT_SECONDS", 0)
    loader = data.DataLoader(
        ds,
        sampler=[60],
        num_workers=1,
        multiprocessing_context=start,
        worker_init_fn=no_time_for_first_contact,
    )
    assert next(iter(loader))[".cls"] == 60
    server.faults = [503]
    with pytest.raises(DownloadError, match="503"):
        uncached(server)[110]  # another dataset starts afresh


@pytest.mark.parametrize("remote", ["range", "download"])
@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_refusal_after_good_replies_is_retried_briefly(server, remote, status, clock):
    ds = ShardListDataset(f"{server.url}/d.json", remote=remote)
    server.faults = [status]
    assert ds[0][".cls"] == 0
    server.faults = [status] * 99
    with pytest.raises(DownloadError, match=str(status)):
        ds[60]
    assert clock.slept < 3


def test_a_failed_handshake_is_retried(served, authority):
    class Restarting(FaultyServer):
        failures = 1

        def get_request(self):
            if self.failures:
                self.failures -= 1
                with self.socket.accept()[0] as connection:
                    connection.recv(4096)
                    connection.sendall(bytes.fromhex("15030300020250"))  # alert: internal_error
            return super().get_request()

    with Restarting(served, tls=authority.context) as server:
        ds = ShardListDataset(f"{server.url}/d.json", storage_options={"ssl": authority.path})
        assert (ds[0][".cls"], server.failures) == (0, 0)


@pytest.mark.parametrize("status", [400, 401, 403])
def test_the_cache_serves_once_a_signature_has_expired(server, status, caplog):
    list(uncached(server, "?sig=SECRET"))
    server.log.clear()
    server.fault = lambda request: status
    assert uncached(server, "?sig=SECRET").column("cls") == list(range(200))
    assert len(server.log) <= 4 and "unchecked" in caplog.text and "SECRET" not in caplog.text


@pytest.mark.parametrize("remote", ["range", "download"])
@pytest.mark.parametrize("fault", ["drip", "silent"])
def test_a_sick_connection_is_replaced(server, remote, fault, monkeypatch):
    monkeypatch.setenv("WIDS_TIMEOUT", "0.5")
    server.faults = [fault]
    assert ShardListDataset(f"{server.url}/d.json", remote=remote)[0][".cls"] == 0


def test_the_wait_for_a_silent_host_does_not_grow_with_the_batch(tmp_path, monkeypatch):
    write_shards(tmp_path, [2000], size=17_000)
    create_descriptor(tmp_path, tmp_path / "d.json")
    monkeypatch.setenv("WIDS_TIMEOUT", "1")
    monkeypatch.setenv("WIDS_RETRIES", "1")
    with FaultyServer(tmp_path) as server:
        ds = ShardListDataset(f"{server.url}/d.json", remote="range", fields="cls")
        ds[0]
        server.fault = lambda request: "silent"
        with pytest.raises(DownloadError, match="nothing came in 1 s"):
            ds.__getitems__(range(2000))
        assert len(server.shard_requests()) <= 1 + 2 * 256


@pytest.mark.parametrize("scheme", ["s3", "gs", "az", "hf", "sftp", "ftp"])
def test_no_back_end_waits_for_ever(scheme, monkeypatch):
    library = {
        "s3": "s3fs",
        "gs": "gcsfs",
        "az": "adlfs",
        "hf": "huggingface_hub",
        "sftp": "paramiko",
    }
    require(library.get(scheme, "ftplib"))
    monkeypatch.setenv("WIDS_TIMEOUT", "0.3")
    monkeypatch.setenv("WIDS_RETRIES", "0")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        login = "AccountName=a;AccountKey=dGVzdGtleQ=="
        place, options = {
            "s3": ("bucket", {"endpoint_url": f"http://{address}"}),
            "gs": ("bucket", {"endpoint_url": f"http://{address}", "token": "anon"}),
            "az": ("box", {"connection_string": f"{login};BlobEndpoint=http://{address}/a"}),
            "hf": ("datasets/org/name", {"endpoint": f"http://{address}"}),
        }.get(scheme, (address, {}))
        for name in ("a.tar", "*.tar"):
            with pytest.raises(DownloadError, match=r"WIDS_TIMEOUT|timed out|banner"):
                ShardListDataset(f"{scheme}://{place}/{name}", storage_options=options)


def test_a_long_wait_for_a_reply_is_logged_without_the_password(server, monkeypatch, caplog):
    monkeypatch.setattr(waiting, "FIRST_NOTICE_SECONDS", 0.1)
    server.latency = 0.4
    ShardListDataset(server.url.replace("://", "://me:SECRET@") + "/d.json")
    assert caplog.messages[0].startswith(f"Waiting for a reply from {server.url} (")


@needs_shell
class TestPipe:
    @pytest.mark.parametrize("ending", ["sleep 600", "while sleep .05; do printf x; done"])
    def test_a_stalled_command_is_ended_with_its_children(self, served, ending, monkeypatch, cache):
        monkeypatch.setenv("WIDS_TIMEOUT", "0.3")
        monkeypatch.setenv("WIDS_RETRIES", "1")
        pids = served / "pids"
        command = f"head -c 5000 {served}/shard-000.tar; ({ending}) & echo $! >> {pids}; wait"
        with pytest.raises(DownloadError, match=r"came in 0.3 s.*attempt 2"):
            ShardListDataset([(f"pipe:{command}", 50)])[0]
        wait_until(lambda: not any(map(is_running, pids.read_text().split())))
        assert not cached_shards(cache)

    def test_a_command_that_fills_a_file_in_silence_has_time(self, served, monkeypatch):
        monkeypatch.setenv("WIDS_TIMEOUT", "0.8")
        monkeypatch.setenv("WIDS_RETRIES", "0")
        copy = f"dd if={served}/shard-000.tar bs=150k count=1 skip=$n >> $to.part; sleep .15"
        command = f"to={{local}}; for n in 0 1 2 3 4 5 6 7 8; do {copy}; done; mv $to.part $to"
        assert ShardListDataset([(f"pipe:{command}", 50)])[49][".cls"] == 49

    def test_a_host_that_a_command_has_read_gets_through_an_outage(self, server, clock):
        fetch = "import sys, urllib.request as r; "
        fetch += "sys.stdout.buffer.write(r.urlopen(sys.argv[1]).read())"
        command = f"pipe:{sys.executable} -S -c '{fetch}' {server.url}"
        ds = ShardListDataset(
            [(f"{command}/{name}.tar", 50) for name in ("shard-000", "shard-001", "x")]
        )
        ds[0]
        server.faults = [503] * 5
        assert ds[50][".cls"] == 50
        with pytest.raises(DownloadError, match=r"404.*attempt 3"):
            ds[100]


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


INTERRUPTED = """
import atexit, signal, sys, wids
signal.signal(signal.SIGINT, signal.default_int_handler)
atexit.register(print, "threads have ended", flush=True)
names = [(sys.argv[1].format(number), 50) for number in range(4)]
wids.ShardListDataset(names).__getitems__(range(0, 200, 50))
"""


@needs_shell
@pytest.mark.parametrize("kind", ["slow", "down", "pipe", "ftp"])
def test_ctrl_c_ends_several_downloads_within_a_second(served, kind, cache):
    with (
        FaultyServer(served, bytes_per_second=20_000) as server,
        socket.create_server(("127.0.0.1", 0)) as silent,
    ):
        url, started = f"{server.url}/shard-00{{}}.tar", lambda: len(server.log) >= 4
        if kind == "down":
            server.fault = lambda request: 503
        elif kind == "pipe":
            url = f"pipe:touch {served}/began{{}}; sleep 600"
            started = (served / "began3").exists
        elif kind == "ftp":
            url = f"ftp://127.0.0.1:{silent.getsockname()[1]}/{{}}.tar"
            started = partial(select.select, [silent], [], [], 60)
        with Popen([sys.executable, "-c", INTERRUPTED, url], stdout=PIPE, stderr=PIPE) as reader:
            try:
                wait_until(started)
                commands = [child.pid for child in psutil.Process(reader.pid).children(True)]
                began = time.monotonic()
                reader.send_signal(signal.SIGINT)
                assert reader.stdout.readline() == b"threads have ended\n"
                assert time.monotonic() - began < 1
                assert b"KeyboardInterrupt" in reader.communicate(timeout=20)[1]
            finally:
                reader.kill()
    assert not cached_shards(cache) and not any(map(is_running, commands))
