"""One frame of a video, for a preview. It reads only the blocks that the frame needs."""

from contextlib import suppress
from itertools import islice
from typing import IO

from PIL import Image

from wids.codecs.formats import require_extra
from wids.codecs.measures import DEMUXERS, open_media

EXTENSIONS = tuple(extension for extension in DEMUXERS if extension != "m4a")
_MAX_PACKETS = 300


def frame_of(file: IO[bytes], extension: str, pixels: tuple[int, int]) -> Image.Image:
    """The key frame before the middle, since many videos begin with black, scaled to fit."""
    av = require_extra("av", "video")
    with open_media(file, DEMUXERS[extension]) as video:
        if not video.streams.video:
            raise ValueError("it has no video stream")
        stream = video.streams.video[0]
        if (codec := stream.codec_context) is None:
            raise ValueError("FFmpeg has no decoder for it")
        if Image.MAX_IMAGE_PIXELS and codec.width * codec.height > Image.MAX_IMAGE_PIXELS:
            raise ValueError(f"its frames of {codec.width} by {codec.height} are too large")
        with suppress(av.FFmpegError):  # a live recording has no index
            video.seek((video.start_time or 0) + (video.duration or 0) // 2)
        for packet in islice(video.demux(stream), _MAX_PACKETS):
            for frame in packet.decode():
                scale = min(1, pixels[0] / frame.width, pixels[1] / frame.height)
                width, height = (
                    max(1, round(side * scale)) for side in (frame.width, frame.height)
                )
                # PyAV's shared reformatter keeps threads, on which a forked child can hang.
                scaler = av.video.reformatter.VideoReformatter()
                image: Image.Image = scaler.reformat(frame, width, height, "rgb24").to_image()
                return image.rotate(frame.rotation, expand=True)
    raise ValueError("it has no frame")
