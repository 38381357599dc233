"""The examples for the tools in release 1.0.0's manual run, in the order of their pages."""

import shlex
import subprocess
from pathlib import Path

from release_1_0.manual import blocks
from tools.making import COMMAND, image_bytes, load, write_photos


def test_the_commands():
    write_photos("photos")
    script = [f'widsindex() {{ {shlex.join(COMMAND)} "$@"; }}', *blocks("command-line.md", "sh")]
    result = subprocess.run(["sh", "-ec", "\n".join(script)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert Path("cat.jpg").read_bytes() == image_bytes()
    assert load("report.json") == {"ok": True, "shards": 3, "samples": 60, "findings": []}
    assert Path("page.html").exists()


def test_the_functions(scheduler_address):
    write_photos("photos")
    names = {"scheduler_address": scheduler_address}
    exec("\n".join(blocks("writing.md", "python")), names)
    assert (names["report"].samples, names["classes"]) == (100, ["bird", "cat", "dog"])
