import fcntl
import os
import struct
import subprocess
import sys
import termios

SLOW_JOB = """
import sys, threading, time
from wids.progress import ProgressBar
with ProgressBar("Packing", 2, "shard") as bar:
    time.sleep(1.1)
    bar.update()
    print("tqdm" in sys.modules, threading.active_count())
"""


def run_job(stderr):
    command = [sys.executable, "-c", SLOW_JOB]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=stderr, text=True, check=True)


def test_without_a_terminal_tqdm_is_not_imported():
    job = run_job(subprocess.PIPE)
    assert (job.stdout, job.stderr) == ("False 1\n", "")


def test_a_terminal_shows_the_bar_and_no_thread_starts():
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        assert run_job(stderr).stdout == "True 1\n"
        os.set_blocking(screen, False)
        assert b"Packing:  50%" in shown.read(4096)
