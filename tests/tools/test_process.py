"""The command as a process of its own: what it imports, a terminal, and signals."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest
from helpers import run_python, write_tar
from servers import FaultyServer
from tools.making import COMMAND, labels, write_photos

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs terminals and signals")


def test_help_is_light_and_no_command_imports_torch():
    write_photos("photos")
    code = """
        import sys
        from wids.cli import run
        assert run(["--help"]) == run(["create", "--help"]) == 0
        assert "numpy" not in sys.modules
        sys.modules["torch"] = None  # importing it now fails, also in forked workers
        for line in ["pack photos -o d", "create d", "update --recount shardindex.json", "info d",
                     "sample d", "verify --decode d", "preview d", "cache"]:
            assert run(line.split()) == 0, line
    """
    assert "OK: shards 1, samples 60" in run_python(code).stdout


def test_create_imports_neither_codecs_nor_the_reader():
    write_tar("a.tar", [("a.txt", b"a")])
    code = """
        import sys, wids
        wids.create_descriptor("a.tar", "d.json")
        print({"PIL", "wids.codecs", "wids.rows.rows"} & set(sys.modules))
    """
    assert run_python(code).stdout.strip() == "set()"


def on_terminal(stream, *words):
    import fcntl
    import pty
    import termios

    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, bytes([24, 0, 80, 0, 0, 0, 0, 0]))
    subprocess.run([*COMMAND, *words], check=True, **{stream: theirs})
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        return terminal.read(1 << 16)


def test_cat_gives_a_pipe_bytes_and_a_terminal_text():
    write_tar("a.tar", [("a.bin", b"\x1b[2J\xff")])
    words = "sample", "a.tar", "--cat", "bin"
    assert subprocess.check_output([*COMMAND, *words]) == b"\x1b[2J\xff"
    assert on_terminal("stdout", *words) == b"\\x1b[2J\\xff\r\n"


def test_a_slow_job_shows_progress_on_a_terminal(described):
    with FaultyServer("data", latency=1.1) as server:
        assert b"Verifying" in on_terminal("stderr", "verify", f"{server.url}/shard-000.tar")


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_an_interrupted_create_leaves_no_worker_and_goes_on_later(described, how):
    with FaultyServer("data") as server:
        stalled = threading.Event()

        def stall_on_the_last(request):
            if request.path.endswith("002.tar") and not stalled.is_set():
                stalled.set()
                server.stopped.wait()

        server.fault = stall_on_the_last
        command = [*COMMAND, "create", "-j", "1", server.url + "/shard-{000..002}.tar"]
        with psutil.Popen(
            command,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            assert stalled.wait(60)
            workers = process.children(recursive=True)
            os.killpg(process.pid, signal.SIGINT) if how == "ctrl-c" else process.kill()
            said = process.communicate()[1]
        if how == "ctrl-c":
            assert (process.returncode, said.strip()) == (130, b"widsindex: interrupted.")
        while not all(map(has_ended, workers)):
            time.sleep(0.01)
        assert not os.path.exists("shardindex.json")

        subprocess.run(command, check=True, capture_output=True)
        assert sorted(server.downloads()) == [f"/shard-00{number}.tar" for number in range(3)]
        assert labels("shardindex.json") == list(range(9))
