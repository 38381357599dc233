"""Read-ahead goes on behind the reader, who waits only for the bytes that it asked for."""

import multiprocessing
import os
import random
import signal
import threading

import pytest
from helpers import require
from large_members import read_at, video, write_videos

from wids import DownloadError, ShardError, ShardListDataset, WidsError, create_descriptor
from wids.remote import lanes
from wids.remote.host import max_connections
from wids.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded")

SIZE, SEEK, KEYFRAME = 24 << 20, 4 << 20, 300_000
LATER = SEEK + 2_000_000
DATA = video(0, SIZE)


class Gate:
    """Holds back the replies for bytes from `start` on until it opens, and then ends in `fault`."""

    def __init__(self, server, start, fault=""):
        self.held, self.opened = [], threading.Event()
        self._server, self._start, self._fault = server, start, fault
        server.fault = self._choose

    def _choose(self, request):
        if request.range and not self.opened.is_set() and first_byte(request) >= self._start:
            self.held.append(request)
            return self._reply
        return None

    def _reply(self, handler):
        self.opened.wait(60)
        if self._fault == 503:
            handler.reply(503)
        else:
            self._server.answer(handler, self._fault)

    def holds(self, count):
        return wait_until(lambda: len(self.held) >= count, "", 30)


def first_byte(request):
    return int(request.range.removeprefix("bytes=").partition("-")[0])


@pytest.fixture(autouse=True)
def shard(folder):
    return write_videos(folder / "0.tar", "a", size=SIZE, field="mp4")


@pytest.fixture
def after_a_seek(opened, server):
    """A file whose keyframe has been read, and the gate that holds back the frames after it."""
    gates = []

    def seek(fault="", md5=True):
        file = opened(md5=md5, remote="range").open(0, "mp4")
        gates.append(gate := Gate(server, SEEK + KEYFRAME, fault))
        assert read_at(file, SEEK, KEYFRAME) == DATA[SEEK:][:KEYFRAME]
        assert gate.holds(2) and not any(request.status for request in gate.held)
        server.log.clear()
        return file, gate

    yield seek
    for gate in gates:
        gate.opened.set()


@pytest.mark.parametrize("md5", [True, False])
def test_a_keyframe_is_read_while_later_frames_are_on_their_way(after_a_seek, server, md5):
    file, gate = after_a_seek(md5=md5)
    gate.opened.set()
    assert file.read(1_500_000) == DATA[SEEK + KEYFRAME :][:1_500_000]
    assert not server.log


def test_a_long_run_asks_for_more_before_it_runs_out(opened, server):
    file = opened(md5=True, remote="range").open(0, "mp4")
    gate = Gate(server, 8 << 20)
    try:
        assert b"".join(file.read(1 << 15) for _ in range(7 << 5)) == DATA[: 7 << 20]
        assert gate.holds(1)
    finally:
        gate.opened.set()
    assert b"".join(iter(lambda: file.read(1 << 15), b"")) == DATA[7 << 20 :]


@pytest.mark.parametrize("fault", ["flip", "cut", 503])
def test_read_ahead_that_fails_is_asked_for_again_when_it_is_needed(after_a_seek, server, fault):
    file, gate = after_a_seek(fault)
    gate.opened.set()
    assert read_at(file, LATER) == DATA[LATER:][:1000]
    assert len(server.log) == 1


@pytest.mark.parametrize("fault, error", [("flip", ShardError), (503, DownloadError)])
def test_its_error_comes_at_the_read_that_needs_it(after_a_seek, server, monkeypatch, fault, error):
    monkeypatch.setenv("WIDS_RETRIES", "0")
    file, gate = after_a_seek(fault)
    gate.opened.set()
    assert read_at(file, SEEK + 5) == DATA[SEEK + 5 :][:1000]
    server.fault = lambda request: fault if request.path.endswith(".tar") else None
    with pytest.raises(error):
        read_at(file, LATER)
    assert file.tell() == LATER


def test_an_error_in_what_nobody_reads_is_not_raised(after_a_seek, caplog):
    file, gate = after_a_seek(503)
    with file:
        gate.opened.set()
        assert read_at(file, SIZE // 2) == DATA[SIZE // 2 :][:1000]
    assert not caplog.records


@pytest.mark.parametrize("md5", [True, False])
def test_read_ahead_from_another_version_is_refused(after_a_seek, shard, tmp_path, md5):
    file, gate = after_a_seek(md5=md5)
    write_videos(tmp_path / "new.tar", "a", 1, SIZE, "mp4").replace(shard)
    gate.opened.set()
    with pytest.raises(WidsError, match=r"0\.tar"):
        read_at(file, LATER)


def test_a_forked_child_asks_again_and_leaves_the_parent_its_replies(after_a_seek, server):
    file, gate = after_a_seek()
    server.fault = lambda request: None

    def read_and_close():
        with file:
            assert read_at(file, LATER) == DATA[LATER:][:1000]

    (child := multiprocessing.get_context("fork").Process(target=read_and_close)).start()
    child.join(60)
    child.kill()
    assert child.exitcode == os.EX_OK
    server.log.clear()
    gate.opened.set()
    assert read_at(file, LATER) == DATA[LATER:][:1000]
    assert not server.log


def test_closing_gives_back_the_connections(after_a_seek):
    file, _ = after_a_seek()
    assert lanes.connections()._value <= max_connections() - 2
    file.close()
    assert wait_until(lambda: lanes.connections()._value == max_connections(), "", 20)


def test_ctrl_c_gives_back_the_connections_of_a_read(after_a_seek):
    file, gate = after_a_seek()

    def interrupt():
        if gate.holds(4):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt).start()
        file.read(8 << 20)
    file.close()
    assert wait_until(lambda: lanes.connections()._value == max_connections(), "", 10)


@pytest.mark.parametrize("md5", [True, False])
def test_closing_files_early_keeps_to_the_four_connections_of_ftp(folder, md5):
    create_descriptor(folder, folder / "d.json", md5=md5)
    with require("file_servers").Ftp(folder) as ftp:
        ds = ShardListDataset(f"{ftp.url}/d.json", remote="range")
        for _ in range(8):
            with ds.open(0, "mp4") as file:
                assert read_at(file, SEEK, KEYFRAME) == DATA[SEEK:][:KEYFRAME]
                assert b"".join(file.read(1 << 18) for _ in range(16)) in DATA
        assert len(ftp.connections) <= 4


@pytest.mark.parametrize("md5", [True, False])
def test_seeks_into_before_and_across_read_ahead(opened, md5):
    file, rng, at = opened(md5=md5, remote="range").open(0, "mp4"), random.Random(0), 0
    for _ in range(200):
        step = rng.choice([0, 0, rng.randint(-(3 << 20), 3 << 20), rng.randrange(SIZE)])
        at, count = (at + step) % SIZE, rng.choice([1, 1 << 15, KEYFRAME, 3 << 20])
        assert read_at(file, at, count) == DATA[at : at + count]
        at += count
