"""Every example of docs/command-line.md and docs/writing.md runs, in the order of its page."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT
from tools.making import COMMAND, image_bytes, load, write_photos

from wids import cli
from wids.verification.findings import KINDS

COMMANDS, WRITING = (
    (ROOT / "docs" / name).read_text("utf-8") for name in ("command-line.md", "writing.md")
)


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
    assert 2 * len(found) == page.count("```")
    return found


def test_the_commands():
    write_photos("photos")
    script = [f'widsindex() {{ {shlex.join(COMMAND)} "$@"; }}', *blocks(COMMANDS, "sh")]
    result = subprocess.run(["sh", "-ec", "\n".join(script)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert Path("cat.jpg").read_bytes() == image_bytes()
    assert load("report.json") == {"ok": True, "shards": 3, "samples": 60, "findings": []}
    assert os.path.exists("page.html")


def test_the_functions(scheduler_address):
    pytest.importorskip("torch")
    write_photos("photos")
    names = {"scheduler_address": scheduler_address}
    exec("\n".join(blocks(WRITING, "python")), names)
    assert (names["report"].samples, names["classes"]) == (101, ["bird", "cat", "dog"])


def test_every_option_and_finding_is_documented():
    options = [
        option.opts
        for command in cli.widsindex.commands.values()
        for option in command.params
        if option.param_type_name == "option"
        and not any(name in COMMANDS for name in option.opts + option.secondary_opts)
    ]
    assert options == []
    assert [kind for kind in KINDS if f"`{kind}`" not in COMMANDS] == []
