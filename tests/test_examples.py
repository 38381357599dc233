import io
import re
import subprocess
import sys

import pytest
from helpers import ROOT, write_tar
from PIL import Image


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=150).stdout


def test_the_demo_learns(tmp_path):
    pytest.importorskip("torch")
    accuracy = re.findall(r"accuracy (\d+)%, [\d,]+ samples/s", run_example("demo.py", tmp_path))
    assert int(accuracy[-1]) >= 90


def test_conversion_to_ffcv(tmp_path):
    reader = pytest.importorskip("ffcv.reader")
    kinds = [("JPEG", "RGB", "JPEG"), ("JPEG", "L", "JPEG"), ("jpg", "CMYK", "JPEG")]
    kinds += [("JPEG", "RGBA", "PNG"), ("png", "P", "PNG")]
    for shard in range(3):
        members = []
        for number, (ending, mode, format) in enumerate(kinds, shard * len(kinds)):
            image = io.BytesIO()
            Image.new(mode, (40 + number, 30)).save(image, format)
            members += [(f"{number}.{ending}", image.getvalue()), (f"{number}.cls", b"%d" % number)]
        write_tar(tmp_path / f"train-{shard}.tar", members)
    run_example("to_ffcv.py", tmp_path / "train-*.tar", tmp_path / "out.beton")
    written = reader.Reader(str(tmp_path / "out.beton"))
    assert written.num_samples == 15
    assert written.metadata["f1"].tolist() == list(range(15))
    assert written.metadata["f0"]["width"].tolist() == list(range(40, 55))
