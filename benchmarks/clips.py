"""A 16-frame clip from a 150 MB MP4: beside `tarfile` over fsspec, and beside the loose file."""

import io
import tarfile
from statistics import median

import av
import numpy as np

import wids
from benchmarks.harness import bounded, compared
from benchmarks.readers import OURS
from benchmarks.remote import SPEED
from tests.servers import FaultyServer

SECONDS, RATE, BITS_PER_SECOND = 120, 30, 9_000_000
STARTS = 9
"""How many clips are timed. They begin at evenly spread distances from a keyframe."""
TARFILE, LOOSE = "`tarfile` over fsspec", "the loose file"

_START = """
import json, sys, tarfile, time, tracemalloc, zlib
import av, fsspec
sys.modules["torch"] = None  # it takes seconds to import, and no side uses it
import wids

def clip(file, start):
    with file, av.open(file, format="mp4") as video:
        stream = video.streams.video[0]
        video.seek(first := round(start / stream.time_base), stream=stream)
        frames = (frame for frame in video.decode(stream) if frame.pts >= first)
        return [next(frames) for _ in range(16)]

def timed(opened, start):
    began = time.perf_counter()
    frames = clip(opened(), start)
    return time.perf_counter() - began, zlib.crc32(frames[-1].to_ndarray().tobytes())

place, starts = sys.argv[1], json.loads(sys.argv[2])
ds = wids.ShardListDataset(f"{place}/d.json")
ds.having("mp4")  # fetches the index, as listing the members does for tarfile
def ours():
    return ds.open(0, "mp4")
"""
_REMOTE = (
    _START
    + """
files = fsspec.filesystem("http")
size = files.size(url := f"{place}/0.tar")
tar = tarfile.open(fileobj=files.open(url, size=size), mode="r:")
(member,) = tar.getmembers()
def theirs():
    tar.fileobj = files.open(url, size=size)  # so that no clip has the blocks of the one before
    return tar.extractfile(member)
"""
)
_LOCAL = _START + "def theirs():\n    return open(f'{place}/video.mp4', 'rb')\n"
_RACE = """
timed(ours, 0), timed(theirs, 0)
print(json.dumps([[timed(ours, start), timed(theirs, start)] for start in starts * 3]))
"""
_COUNT = """
def counted(start):
    before = ds.get_stats()
    clip(ours(), start)
    after = ds.get_stats()
    return after.bytes - before.bytes, after.requests - before.requests
print(json.dumps(list(map(counted, starts))))
"""
_MEMORY = """
clip(ours(), 0)
tracemalloc.start()
clip(ours(), starts[-1])
print(tracemalloc.get_traced_memory()[1])
"""


def write_video(path, seconds):
    """720p H.264 with a keyframe each second. Two seconds are encoded, and then repeated."""
    rng, encoded = np.random.default_rng(0), io.BytesIO()
    scene = rng.integers(0, 256, (100, 180, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    rate = str(BITS_PER_SECOND)
    options = {"preset": "veryfast", "g": str(RATE), "b": rate, "maxrate": rate, "bufsize": rate}
    with av.open(encoded, "w", format="mp4") as video:
        stream = video.add_stream("libx264", RATE, options, width=1280, height=720)
        for at in range(2 * RATE):
            grain = rng.integers(0, 32, (720, 1280, 1), np.uint8)
            pixels = scene[at : at + 720, 2 * at : 2 * at + 1280] // 2 + grain
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        video.mux(stream.encode())
    with av.open(str(path), "w", format="mp4") as video:
        stream = None
        for start in range(0, seconds, 2):
            with av.open(io.BytesIO(encoded.getvalue())) as part:
                stream = stream or video.add_stream_from_template(part.streams.video[0])
                for packet in (each for each in part.demux() if each.size):
                    shift = round(start / packet.time_base)
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    video.mux(packet)


def _folder(bench):
    folder = bench.data / f"clips-{SECONDS}"
    if not (folder / "d.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_video(folder / "video.mp4", SECONDS)
        with tarfile.open(folder / "0.tar", "w") as tar:
            tar.add(folder / "video.mp4", "video.mp4")
        wids.create_descriptor(folder / "0.tar", folder / "d.json")
    return folder


def _starts():
    return [(at + 1) * SECONDS // (STARTS + 2) + at / STARTS for at in range(STARTS)]


def _race(bench, program, place, peer):
    rounds = bench.run(OURS, program + _RACE, place, _starts(), cache=bench.new_folder())
    if any(ours[1] != theirs[1] for ours, theirs in rounds):
        raise RuntimeError(f"wids and {peer} decode different frames")
    sides = zip((OURS, peer), zip(*rounds, strict=True), strict=True)
    return {name: 1000 * median(seconds for seconds, _ in each) for name, each in sides}


def counts(bench):
    folder = _folder(bench)
    with FaultyServer(folder) as server:
        clips = bench.run(OURS, _START + _COUNT, server.url, _starts(), cache=bench.new_folder())
    size, (moved, requests) = (folder / "video.mp4").stat().st_size, zip(*clips, strict=True)
    yield bounded("Remote clip, most bytes moved", 100 * max(moved) / size, "% of the video", 4)
    yield bounded("Remote clip, most requests", max(requests), "requests", 6)
    peak = bench.run(OURS, _START + _MEMORY, folder, _starts())
    yield bounded("Local clip, bytes in memory", 100 * peak / size, "% of the video", 4)


def times(bench):
    folder = _folder(bench)
    with FaultyServer(folder, **SPEED) as server:
        took = _race(bench, _REMOTE, server.url, TARFILE)
    yield compared("Remote clip", took, TARFILE, 2, "ms", True)
    yield compared("Local clip", _race(bench, _LOCAL, folder, LOOSE), LOOSE, 1 / 1.2, "ms", True)
