"""Read a video clip or an audio segment from each of a dataset's first samples, and nothing more.

    python examples/clips.py videos/train.json --start 30
    python examples/clips.py https://example.com/videos/train.json --start 30

It needs `pip install "wids[video,audio]"`.
"""

import argparse
from itertools import islice

import av
import numpy as np
import soundfile

import wids


def read_clip(file, start, count=16):
    """(frames, height, width, 3), from `start` seconds on."""
    with file, av.open(file, format="mp4") as video:
        stream = video.streams.video[0]
        first = round(start / stream.time_base)
        video.seek(first, stream=stream)  # decoding has to begin at the keyframe before it
        frames = (frame for frame in video.decode(stream) if frame.pts >= first)
        # PyAV's shared reformatter keeps threads, on which a forked worker can hang.
        convert = av.video.reformatter.VideoReformatter().reformat
        return np.array([convert(f, format="rgb24").to_ndarray() for f in islice(frames, count)])


def read_segment(file, start, seconds=2):
    """(frames, channels), from `start` seconds on."""
    with file, soundfile.SoundFile(file) as audio:
        audio.seek(min(round(start * audio.samplerate), audio.frames))
        return audio.read(seconds * audio.samplerate, dtype="float32", always_2d=True)


READERS = {".mp4": read_clip, ".flac": read_segment, ".wav": read_segment, ".ogg": read_segment}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("shards", help="a descriptor, folder or pattern, at a path or a URL")
    parser.add_argument("--start", type=float, default=0, help="in seconds")
    parser.add_argument("--samples", type=int, default=4)
    arguments = parser.parse_args()

    ds = wids.ShardListDataset(arguments.shards, lazy=list(READERS))
    stored = 0
    for sample in islice(ds, arguments.samples):
        for field, file in sample.items():
            if field in READERS:
                stored += file.size
                shape = READERS[field](file, arguments.start).shape
                print(f"{sample['__key__']}{field}: {shape}")
    print(f"{stored:,} bytes are stored, and {ds.get_stats().bytes:,} came over the network")


if __name__ == "__main__":
    main()
