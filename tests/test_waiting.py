"""Waits, the thread pool, and the gate that forks go through."""

import logging
import os
import threading
import time

import pytest
from helpers import run_python

from wids import waiting
from wids.forking import delay_fork, lazy_property
from wids.process import ThreadPool, in_threads

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")


def in_child(check=lambda: True):
    """Fork, and return what `check` says in the child, and how long the fork took."""
    began = time.monotonic()
    if not (pid := os.fork()):
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    seconds = time.monotonic() - began
    return os.waitpid(pid, 0)[1] == 0, seconds


def test_a_wait_ends_with_its_condition_or_its_bound():
    answers = iter([False, False, True])
    assert waiting.wait_until(lambda: next(answers), "the third answer", 30)
    assert not waiting.wait_until(lambda: False, "nothing", 0.1)


def test_threads_share_one_log_line_for_each_period(monkeypatch, caplog):
    monkeypatch.setattr(waiting, "FIRST_NOTICE_SECONDS", 0.2)
    caplog.set_level(logging.WARNING, "wids")
    waiting.wait_until(lambda: False, "a short time", 0.01)
    list(in_threads(lambda _: waiting.wait_until(lambda: False, "a lock", 0.5), range(4), 4))
    assert [message[:20] for message in caplog.messages] == ["Waiting for a lock ("]


def test_an_error_abandons_the_other_jobs():
    started, unwound = threading.Event(), threading.Event()

    def work(number):
        if number == 0:
            started.wait()
            raise KeyError
        try:
            started.set()
            waiting.wait_until(lambda: False, "ever", 100)
        finally:
            unwound.set()

    with pytest.raises(KeyError):
        list(in_threads(work, range(2), 2))
    assert unwound.wait(10)


@needs_fork
def test_no_child_inherits_a_lock_that_a_job_holds():
    lock = threading.Lock()

    def work():
        while True:
            with lock:
                time.sleep(0.002)
            waiting.safe_point()

    with ThreadPool(2) as pool:
        pool.submit(work), pool.submit(work)
        assert all(in_child(lambda: not lock.locked())[0] for _ in range(20))


@needs_fork
def test_a_fork_waits_once_for_a_blocked_thread_and_never_for_a_waiting_one():
    release = threading.Event()
    with ThreadPool(2) as pool:
        pool.submit(waiting.wait_until, release.is_set, "the test", 100)
        assert in_child()[1] < 1
        blocked = pool.submit(release.wait)
        assert waiting.wait_until(blocked.running, "the job", 10)
        assert 1 < in_child()[1] < 9
        assert in_child()[1] < 1
        release.set()


@needs_fork
def test_jobs_may_fork_at_the_same_time_and_their_children_may_use_threads():
    together = threading.Barrier(3)

    def work(_):
        together.wait()
        with delay_fork():
            return in_child(lambda: list(in_threads(abs, [-1, -2], 2)) == [1, 2])[0]

    assert all(in_threads(work, range(3), 3))


@needs_fork
def test_a_slow_import_is_waited_for(tmp_path):
    (tmp_path / "slow.py").write_text("import time, __main__; __main__.began.set(); time.sleep(2)")
    run_python(
        """
        import os, signal, sys, threading
        from wids.background import Background
        sys.path.insert(0, sys.argv[1])
        began = threading.Event()
        Background(1).submit("import", lambda: __import__("slow"))
        began.wait()
        if not (pid := os.fork()):
            signal.alarm(10)
            import slow
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0
        """,
        tmp_path,
    )


def test_a_lazy_property_is_kept_and_holds_up_no_other_instance():
    both = threading.Barrier(2, timeout=10)

    class Thing:
        @lazy_property
        def value(self):
            both.wait()
            return object()

    things = [Thing(), Thing()]
    values = list(in_threads(lambda thing: thing.value, things, 2))
    assert [thing.value for thing in things] == values
