"""Small shards, written with Python's own tarfile."""

import importlib
import io
import json
import os
import subprocess
import sys
import tarfile
import textwrap
import threading
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def tar_bytes(members, format=tarfile.PAX_FORMAT):
    """Members are `(name, bytes)` pairs, or `TarInfo` objects for entries without data."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format, encoding="utf-8") as tar:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                tar.addfile(member)
                continue
            name, data = member
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 1700000000.5  # a float, as WebDataset writes
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def write_tar(path, members, format=tarfile.PAX_FORMAT):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(tar_bytes(members, format))
    return path


def link(name, target, type=tarfile.SYMTYPE):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = type, target
    return info


def text_of(index, size=0):
    return f"sample {index}".ljust(size, ".")


def write_shards(folder, counts, size=0):
    """Sample `i` has the key `s00000i`, a `.cls` of `i`, and a `.txt` of `text_of(i, size)`.

    Returns the shard list: `[{"url": path, "nsamples": count}, ...]`.
    """
    entries, first = [], 0
    for number, count in enumerate(counts):
        members = [
            member
            for i in range(first, first + count)
            for member in [(f"s{i:06}.cls", b"%d" % i), (f"s{i:06}.txt", text_of(i, size).encode())]
        ]
        path = write_tar(Path(folder, f"shard-{number:03}.tar"), members)
        entries.append({"url": str(path), "nsamples": count})
        first += count
    return entries


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def fields_of(sample):
    """A sample's fields, with raw ones as bytes."""
    return {
        name: value.getvalue() if isinstance(value, io.BytesIO) else value
        for name, value in sample.items()
        if not name.startswith("__")
    }


def run_python(code, *arguments, timeout=120, **options):
    """Run code in a new interpreter, and return the finished process if it succeeded."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert result.returncode == 0, result.stderr
    return result


def from_environment(variable, how):
    """The path in an environment variable. Without it the test skips, except under CI."""
    if not os.environ.get(variable):
        missing(f"set {variable} to {how}")
    return Path(os.environ[variable])


def missing(remedy):
    (pytest.fail if os.environ.get("WIDS_NO_SKIP") else pytest.skip)(remedy)


def require(module):
    """Import an optional module. Without it the test skips, except under CI."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        missing(f"install {error.name}, as the dev extra does")


def cached_shards(cache):
    """The finished shards in a cache, and those being written."""
    return [*cache.glob("*/shards/*/*.tar"), *cache.glob("*/drafts/[!.]*")]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def finish_prefetching():
    wait_until(lambda: all(thread.name != "wids-prefetch" for thread in threading.enumerate()))


def no_time_for_first_contact(worker):
    """A `worker_init_fn`, here so that spawned workers can import it."""
    from wids.remote import retry

    retry.FIRST_CONTACT_SECONDS, retry.FIRST_PAUSE_SECONDS = 0, 0.01


def run_examples(blocks, server):
    """Run a page's code with `server` in the place of example.com. Return the names that it set."""
    names = {}
    for block in blocks:
        exec(block.replace("https://example.com", server.url), names)
    finish_prefetching()
    return names
