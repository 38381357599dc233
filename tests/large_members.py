"""Shards whose members are large enough to be read in blocks."""

import io
import random
from functools import cache

import numpy as np
from helpers import require, write_tar

SIZE = 2_500_001


@cache
def video(seed, size=SIZE):
    return random.Random(seed).randbytes(size)


def write_videos(path, keys=("a", "b", "c"), first_seed=0, size=SIZE, field="bin"):
    """Sample `i` has a `.cls` of `i`, and `video(first_seed + i)`."""
    members = [
        member
        for i, key in enumerate(keys)
        for member in [(f"{key}.cls", b"%d" % i), (f"{key}.{field}", video(first_seed + i, size))]
    ]
    return write_tar(path, members)


def read_at(file, position, count=1000):
    file.seek(position)
    return file.read(count)


def as_list(samples):
    """A `collate_fn`, here so that spawned workers can import it."""
    return samples


@cache
def real_video(seconds=12):
    """An MP4 of 1.3 MB a second. Each frame is noise, but for a corner of its second times ten."""
    av, buffer = require("av"), io.BytesIO()
    pixels = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    with av.open(buffer, "w", format="mp4") as file:
        stream = file.add_stream("mpeg4", 10, {"g": "1", "qmax": "1", "qmin": "1"})
        stream.codec_context.width, stream.codec_context.height = 320, 240
        for number in range(10 * seconds):
            pixels[:32, :32] = number // 10 * 10
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        file.mux(stream.encode())
    return buffer.getvalue()


@cache
def real_audio(format, seconds=200):
    """Noise at 16 kHz, of 32 kB a second."""
    buffer, samples = io.BytesIO(), np.frombuffer(video(0, 32_000 * seconds), np.int16)
    require("soundfile").write(buffer, samples, 16_000, format=format)
    return buffer.getvalue()
