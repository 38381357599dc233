"""The datasets that the benchmarks read. They are seeded, and written with Python's own tarfile."""

import io
import json
import random
import sys
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

Fields = dict[str, bytes]

_WORDS = ["the", "of", "a", "cat", "on", "photo", "red", "street", "two", "people", "near", "house"]
_PROSE = " ".join(random.Random(0).choices(_WORDS, k=20_000)).encode()


def _text(rng: random.Random, low: int, high: int) -> bytes:
    start = rng.randrange(len(_PROSE) - high)
    return _PROSE[start : start + rng.randint(low, high)]


def _label(rng: random.Random) -> bytes:
    return b"%d" % rng.randrange(1000)


def small_sample(rng: random.Random) -> Fields:
    about = {"id": rng.randrange(10**9), "score": round(rng.random(), 4), "lang": "en"}
    return {"cls": _label(rng), "json": json.dumps(about).encode(), "txt": _text(rng, 200, 1200)}


@cache
def _photo(number: int, low: int, high: int) -> bytes:
    """A 500x375 JPEG of smooth colour and grain, of `low` to `high` bytes."""
    rng = np.random.default_rng(number)
    coarse = Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8))
    smooth = np.asarray(coarse.resize((500, 375), Image.BICUBIC))
    while True:
        grainy = smooth + rng.normal(0, rng.uniform(4, 40), (375, 500, 1))
        buffer = io.BytesIO()
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(buffer, "JPEG", quality=94)
        if low <= buffer.tell() <= high:
            return buffer.getvalue()


def image_sample(rng: random.Random) -> Fields:
    return {"cls": _label(rng), "jpg": _photo(rng.randrange(200), 60_000, 160_000)}


def _ragged_sample(rng: random.Random) -> Fields:
    extras = rng.sample(range(6), rng.randrange(4))
    return {"cls": _label(rng), **{f"part{n}.txt": _text(rng, 50, 500) for n in sorted(extras)}}


def _in_a_folder(index: int) -> str:
    """Keys of varying length, as in ImageNet."""
    return (
        f"train/n{index * 7919 % 1000:08}/image_{index * 104_729 % 10 ** (3 + index % 5)}_{index}"
    )


@dataclass(frozen=True)
class Workload:
    shards: int
    samples: int
    """In each shard."""
    sample: Callable[[random.Random], Fields]
    key: Callable[[int], str] = "{:09}".format
    format: int = tarfile.PAX_FORMAT
    shuffled_members: bool = False
    compression: str = ""


WORKLOADS = {
    "small": Workload(64, 4000, small_sample),
    "images": Workload(32, 500, image_sample),
    "unicode": Workload(8, 4000, small_sample, key=("训练集/" + "很长的名字" * 8 + "{:09}").format),
    "folders": Workload(8, 4000, small_sample, key=_in_a_folder),
    "unsorted": Workload(8, 4000, small_sample, shuffled_members=True),
    "gnu": Workload(8, 4000, small_sample, format=tarfile.GNU_FORMAT),
    "gzip": Workload(4, 4000, small_sample, compression="gz"),
    "tiny": Workload(8, 10_000, lambda rng: {"cls": _label(rng)}),
    "wide": Workload(8, 500, lambda rng: {f"f{n:02}.txt": _text(rng, 20, 200) for n in range(20)}),
    "ragged": Workload(8, 4000, _ragged_sample),
    "huge": Workload(4, 16, lambda rng: {"bin": rng.randbytes(8 << 20), "cls": _label(rng)}),
}


def write_shard(path: Path, workload: Workload, number: int) -> None:
    rng = random.Random(number)
    first = number * workload.samples
    members = [
        (f"{workload.key(index)}.{field}", data)
        for index in range(first, first + workload.samples)
        for field, data in workload.sample(rng).items()
    ]
    if workload.shuffled_members:
        rng.shuffle(members)
    with tarfile.open(path, f"w:{workload.compression}", format=workload.format) as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 1_700_000_000.5  # a float, as WebDataset writes
            tar.addfile(info, io.BytesIO(data))


def make(name: str, data: Path) -> Path:
    """Write a workload once, and return its folder. `list.json` there has the shards and counts."""
    folder, workload = data / name, WORKLOADS[name]
    if not (folder / "list.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"{name}-{number:04}.tar" for number in range(workload.shards)]
        for number, path in enumerate(paths):
            write_shard(path, workload, number)
        entries = [{"url": str(path), "nsamples": workload.samples} for path in paths]
        (folder / "list.json").write_text(json.dumps(entries))
    return folder


if __name__ == "__main__":
    for each in WORKLOADS:
        make(each, Path(sys.argv[1]).resolve())
