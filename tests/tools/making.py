"""Data and programs that these tests share."""

import io
import json
import os
import shutil
import subprocess
import sys
import wave
from pathlib import Path

from helpers import from_environment, missing
from PIL import Image

from wids import ShardListDataset

COMMAND = [sys.executable, "-m", "wids"]


def image_bytes(colour="red", format="JPEG", size=(16, 12)):
    buffer = io.BytesIO()
    Image.new("RGB", size, colour).save(buffer, format)
    return buffer.getvalue()


def wav_bytes():
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(16000))
    return buffer.getvalue()


def write_files(folder, files):
    for name, data in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(data)


def write_photos(folder):
    names = [f"{kind}/{number:03}.jpg" for kind in ("bird", "cat", "dog") for number in range(20)]
    write_files(folder, dict.fromkeys(names, image_bytes()))


def load(path):
    return json.loads(Path(path).read_text())


def listed(path, key):
    return [entry.get(key) for entry in load(path)["shardlist"]]


def edit(path, change):
    spec = load(path)
    change(spec)
    Path(path).write_text(json.dumps(spec))


def labels(source, **options):
    return ShardListDataset(source, **options).column("cls")


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or missing(f"install {names[0]}")


def run_old(code, *arguments):
    folder = from_environment("WIDS_OLD", "a folder that holds wids 0.1.11")
    command = [sys.executable, "-c", code, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout
