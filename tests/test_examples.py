import io
import re
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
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
        for number, (extension, mode, format) in enumerate(kinds, shard * len(kinds)):
            image = io.BytesIO()
            Image.new(mode, (40 + number, 30)).save(image, format)
            members += [
                (f"{number}.{extension}", image.getvalue()),
                (f"{number}.cls", b"%d" % number),
            ]
        write_tar(tmp_path / f"train-{shard}.tar", members)
    run_example("to_ffcv.py", tmp_path / "train-*.tar", tmp_path / "out.beton")
    written = reader.Reader(str(tmp_path / "out.beton"))
    assert written.num_samples == 15
    assert written.metadata["f1"].tolist() == list(range(15))
    assert written.metadata["f0"]["width"].tolist() == list(range(40, 55))


def test_recaptioning_a_folder_in_img2datasets_layout(tmp_path):
    image = io.BytesIO()
    Image.new("RGB", (32, 24)).save(image, "JPEG")
    for shard in range(2):
        # Rows are in order of completion, and the download of the last has failed.
        rows = [
            {"key": f"{shard:05}{n:04}", "url": f"u{shard}{n}", "score": 2.0 * n}
            for n in (4, 0, 3, 1, 2, 5)
        ]
        fields = {"jpg": image.getvalue(), "json": b"{}", "txt": b"old"}
        members = [(f"{row['key']}.{end}", fields[end]) for row in rows[:-1] for end in fields]
        write_tar(tmp_path / f"images/{shard:05}.tar", members)
        pq.write_table(pa.Table.from_pylist(rows[::-1]), tmp_path / f"images/{shard:05}.parquet")
        (tmp_path / f"images/{shard:05}_stats.json").write_text('{"successes": 5}')
    (tmp_path / "new.csv").write_text("url,txt\nu13,a dog\nu04,a cat\n")
    said = run_example("recaption.py", *(tmp_path / name for name in ("images", "new.csv", "out")))
    assert "4 of 10 samples" in said
    assert "(4, 8, 8, 3) ['a cat', 'old', 'old', 'a dog'] [8.0, 6.0, 8.0, 6.0]" in said
