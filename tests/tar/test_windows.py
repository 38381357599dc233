"""Scans that read the next window on a second thread."""

import errno
import io
import os
import random
import subprocess
import sys
import tarfile
import threading

import pytest
from helpers import link, run_python, tar_bytes

from wids import MMIndexedTar, ShardError, ShardListDataset
from wids.tar import windows

pytestmark = pytest.mark.skipif(not hasattr(os, "pread"), reason="reading ahead needs pread")


@pytest.fixture
def read_ahead(monkeypatch):
    """Makes windows small, and lists the offsets that other threads read."""
    offsets, pread = [], os.pread

    def recording(descriptor, size, offset):
        if threading.current_thread().name.startswith("wids-scan"):
            offsets.append(offset)
        return pread(descriptor, size, offset)

    monkeypatch.setattr(windows, "_MAX_WINDOW_BYTES", 64 << 10)
    monkeypatch.setattr(windows, "usable_cores", lambda: 2)
    monkeypatch.setattr(os, "pread", recording)
    return offsets


def small_members(count):
    return [(f"{n}.txt", b"x" * (n % 900)) for n in range(count)]


def listed(path):
    with open(path, "rb", buffering=0) as file:
        return list(MMIndexedTar(file))


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
@pytest.mark.parametrize("seed", range(4))
def test_windows_may_end_anywhere(tmp_path, read_ahead, format, seed):
    rng, inner = random.Random(seed), tar_bytes(small_members(30))
    members = []
    for number in range(1500):
        name = "n" * rng.choices([1, 200, 12_000], [90, 9, 1])[0] + f"{number}.bin"
        size = rng.choices([900, 20_000, 200_000], [200, 4, 1])[0]
        members.append((name, inner if rng.random() < 0.01 else rng.randbytes(rng.randrange(size))))
        if rng.random() < 0.01:
            members.append(link(f"link{number}", name, tarfile.LNKTYPE))
    (path := tmp_path / "x.tar").write_bytes(data := tar_bytes(members, format))
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        assert listed(path) == [(member.name, tar.extractfile(member).read()) for member in tar]
    assert len(read_ahead) > 10


def test_damage_in_a_later_window_is_found_and_the_thread_ends(tmp_path, read_ahead):
    data = bytearray(tar_bytes(small_members(2000), tarfile.GNU_FORMAT))
    data[(at := data.index(b"1500.txt")) + 400] = 1
    (path := tmp_path / "x.tar").write_bytes(data)
    with pytest.raises(ShardError, match=f"byte {at} fails its checksum"):
        listed(path)
    assert read_ahead and not any("wids-scan" in each.name for each in threading.enumerate())


def test_a_failed_read_on_the_thread_is_reported(tmp_path, read_ahead, monkeypatch):
    def failing(descriptor, size, offset):
        data = pread(descriptor, size, offset)
        if offset in read_ahead:
            raise OSError(errno.EIO, "Input/output error")
        return data

    pread = os.pread
    monkeypatch.setattr(os, "pread", failing)
    (path := tmp_path / "x.tar").write_bytes(tar_bytes(small_members(2000)))
    with pytest.raises(ShardError, match="cannot be read: Input/output error"):
        ShardListDataset([(str(path), 2000)])[0]


def test_a_scan_works_while_python_exits(tmp_path):
    (path := tmp_path / "x.tar").write_bytes(
        tar_bytes([(f"{n}.a", bytes(3000)) for n in range(3000)])
    )
    program = (
        "import atexit, sys; from wids import MMIndexedTar;"
        "atexit.register(lambda: print(len(MMIndexedTar(sys.argv[1]))))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, path]).strip() == b"3000"


def test_ctrl_c_just_after_any_lock_is_taken_leaves_no_hang(tmp_path):
    (path := tmp_path / "x.tar").write_bytes(tar_bytes(small_members(300)))
    run_python(
        """
        import itertools, sys, threading
        from wids.tar import scan, windows
        windows._MAX_WINDOW_BYTES, windows.usable_cores = 64 << 10, lambda: 2

        def interrupt(frame, event, value):
            if event == "return" and frame.f_code is threading.Condition.__enter__.__code__:
                if next(locks) == chosen:
                    raise KeyboardInterrupt

        for chosen in itertools.count():
            locks = itertools.count()
            with open(sys.argv[1], "rb", buffering=0) as file:
                try:
                    sys.setprofile(interrupt)
                    members = scan.scan(file, "x.tar")
                    break
                except KeyboardInterrupt:
                    pass
        assert chosen and len(members.spans) == 300
        """,
        str(path),
        timeout=30,
    )
