"""Decoding only as much of a JPEG or PPM file as a crop needs."""

import math
import re
from typing import NamedTuple

import numpy as np
from PIL import Image

from wids.codecs.images import HAS_SIMPLEJPEG, JPEG_START, is_too_large
from wids.codecs.resizing import over_packed, split_box
from wids.crops import Box, Size

if HAS_SIMPLEJPEG:
    import simplejpeg

_PROGRESSIVE_FRAME = 0xC2
_HUFFMAN_FRAMES = (0xC0, 0xC1, _PROGRESSIVE_FRAME)
"""The markers that begin the frame header of a baseline, extended or progressive JPEG."""
_TABLES_AND_METADATA = frozenset({0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)})
_APP1, _JPEG_END = b"\xff\xe1", b"\xff\xd9"
_MAX_SEGMENTS = 1000
_ROWS_LEFT_OVER = "extraneous bytes before marker"
_PPM_HEADER = re.compile(rb"P6\s(\d{1,5})\s(\d{1,5})\s255\s")

_SHRINKS = {8: 12, 4: 5, 2: 2.5}
"""The scales that libjpeg has SIMD code for, and how many times the result's size a box must have
for each. With less to spare, blurring twice puts sharp photographs over 2 levels from Pillow's."""


class Jpeg(NamedTuple):
    data: bytes
    size: Size
    is_grey: bool
    frame_offset: int

    @classmethod
    def of(cls, data: bytes) -> "Jpeg | None":
        """None for all but a well-formed 8-bit JPEG in grey or YCbCr, which simplejpeg can read."""
        if not HAS_SIMPLEJPEG or not data.startswith(JPEG_START):
            return None
        at = 2
        for _ in range(_MAX_SEGMENTS):
            if at + 10 > len(data) or data[at] != 0xFF:
                return None
            if data[at + 1] not in _TABLES_AND_METADATA:
                break
            at += 2 + (data[at + 2] << 8 | data[at + 3])
        if at + 10 > len(data) or data[at + 1] not in _HUFFMAN_FRAMES or data[at + 4] != 8:
            return None
        # libjpeg reports only its first warning, so one about left-over rows could hide a cut.
        if data.rfind(_JPEG_END, at) < 0:
            return None
        height, width = data[at + 5] << 8 | data[at + 6], data[at + 7] << 8 | data[at + 8]
        if data[at + 9] not in (1, 3) or not width * height or is_too_large(width, height):
            return None
        return cls(data, (width, height), data[at + 9] == 1, at)

    def may_have_exif(self) -> bool:
        """A quick look for the segment that holds EXIF or XMP, which Pillow is slow to parse."""
        return self.data.find(_APP1, 0, self.frame_offset) >= 0

    def region(self, box: Box, size: Size) -> tuple[Image.Image, Box] | None:
        """The pixels that resize to `size`, and the box within them. None if libjpeg objects."""
        width, height = self.size
        room = min((box[2] - box[0]) / size[0], (box[3] - box[1]) / size[1])
        shrink = next((each for each, least in _SHRINKS.items() if room >= least), 1)
        if width < 64:
            shrink = 1  # several of the library's scales would round to the same width
        scaled = box[0] / shrink, box[1] / shrink, box[2] / shrink, box[3] / shrink
        (left, top, right, bottom), inner = split_box(scaled)

        # Two more rows give the last one's colour its neighbours. A lower height in the frame
        # header makes libjpeg stop there. The rows above cannot be skipped: codes vary in length.
        # libjpeg then warns of the rows left over, and it reports only its first warning. In a
        # progressive file, that would come after the first scan and hide damage in all the others.
        data: bytes | bytearray = self.data
        is_progressive = data[self.frame_offset + 1] == _PROGRESSIVE_FRAME
        if (rows := (bottom + 2) * shrink) < height and not is_progressive:
            data, height = bytearray(data), rows
            data[self.frame_offset + 5 : self.frame_offset + 7] = rows.to_bytes(2, "big")
        across, down = math.ceil(width / shrink), math.ceil(height / shrink)
        # Pillow wants a whole row after the box's last, even where the box starts in mid-row.
        buffer = np.empty(4 * across * (down + 1), np.uint8)
        last_alpha = 4 * across * down - 1
        buffer[last_alpha] = 0
        try:
            simplejpeg.decode_jpeg(
                data,
                "RGBA",
                fastdct=False,  # with AVX2, the accurate transform is as fast
                fastupsample=room >= shrink,  # blocks of colour show only in an enlarged image
                min_height=down,
                min_width=across,
                buffer=buffer,
            )
        except ValueError as error:
            # A damaged header can give the same warning, before any pixel has been written.
            is_expected = data is not self.data and _ROWS_LEFT_OVER in str(error)
            if not (is_expected and buffer[last_alpha]):
                return None
        start = buffer[4 * (top * across + left) :]
        return over_packed(start, (right - left, bottom - top), 4 * across), inner


class Ppm(NamedTuple):
    """Uncompressed RGB."""

    data: bytes
    size: Size
    pixels_offset: int

    @classmethod
    def of(cls, data: bytes) -> "Ppm | None":
        if not (header := _PPM_HEADER.match(data)):
            return None
        width, height = int(header[1]), int(header[2])
        is_whole = 0 < 3 * width * height <= len(data) - header.end()
        return cls(data, (width, height), header.end()) if is_whole else None

    def region(self, box: Box, size: Size) -> tuple[Image.Image, Box]:
        (left, top, right, bottom), inner = split_box(box)
        width = self.size[0]
        start = memoryview(self.data)[self.pixels_offset + 3 * (top * width + left) :]
        kept = right - left, bottom - top
        return Image.frombytes("RGB", kept, start, "raw", "RGB", 3 * width, 1), inner
