"""Sizes and durations, read from a member's header without decoding it."""

import io
import struct
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wids.codecs.formats import decode_gzip, require_extra
from wids.codecs.images import JPEG_START, open_image
from wids.member_file import MemberFile

Data = bytes | memoryview

_JPEG_SEGMENT = struct.Struct(">HHxHH")  # marker, length; in a frame header, height and width
_JPEG_FRAMES = frozenset({0xFFC0, 0xFFC1, 0xFFC2})
_JPEG_TABLES_AND_NOTES = frozenset({0xFFC4, 0xFFDB, 0xFFDD, 0xFFFE, *range(0xFFE0, 0xFFF0)})
_IS_JPEG_FRAME, _IS_JPEG_SKIPPED = np.zeros((2, 1 << 16), bool)
"""By marker."""
_IS_JPEG_FRAME[list(_JPEG_FRAMES)] = _IS_JPEG_SKIPPED[list(_JPEG_TABLES_AND_NOTES)] = True
_JPEG_HEADER_BYTES = 1 << 17
"""Enough for a camera's EXIF data and thumbnail."""
_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PNG_HEADER = struct.Struct(">16xII5xI")  # width, height, the chunk's CRC
_MAX_NPY_HEADER_BYTES = 1 << 14
"""NumPy refuses a header of over 10,000 bytes."""
_UNKNOWN_FRAMES = (1 << 63) - 1
"""libsndfile's SF_COUNT_MAX."""


class Measure(NamedTuple):
    names: tuple[str, ...]
    read: Callable[[Data | MemberFile], tuple[Any, ...]]
    """A value for each name, or None where the member has none. Raises if it is damaged."""
    read_starts: Callable[[list[bytes]], NDArray[np.int64]] | None = None
    """`read` for the first bytes of many members, as (names, members); 0 where they do not tell."""


def _image_size(data: Data | MemberFile) -> tuple[int, int]:
    start = data.read(_JPEG_HEADER_BYTES) if isinstance(data, MemberFile) else data
    return _common_image_size(start) or open_image(data).size


def _common_image_size(data: Data) -> tuple[int, int] | None:
    """For an ordinary JPEG or PNG, in a twentieth of Pillow's time."""
    try:
        if data[:3] == JPEG_START:
            at, marker = 2, 0xFFE0
            while marker in _JPEG_TABLES_AND_NOTES:
                marker, length, height, width = _JPEG_SEGMENT.unpack_from(data, at)
                at += 2 + length
            if marker in _JPEG_FRAMES and width and height:
                return width, height
        elif data[:16] == _PNG_START:
            width, height, checksum = _PNG_HEADER.unpack_from(data)
            if checksum == zlib.crc32(data[12:29]):
                return width, height
    except struct.error:
        pass
    return None


def _common_image_sizes(starts: list[bytes]) -> NDArray[np.int64]:
    """`_common_image_size` of each. NumPy steps through the segments of all the JPEGs at once."""
    lengths = np.fromiter(map(len, starts), np.int64, len(starts))
    ends = lengths.cumsum()
    data = b"".join([*starts, bytes(_JPEG_SEGMENT.size + 2)])
    # A big-endian number of two bytes begins at every byte.
    numbers = np.ndarray(len(data) - 1, ">u2", data, strides=1)
    at, last = ends - lengths + 2, ends - _JPEG_SEGMENT.size
    is_jpeg = numbers[at - 2] == int.from_bytes(JPEG_START[:2], "big")
    while (goes_on := _IS_JPEG_SKIPPED[numbers[at]] & is_jpeg & (at <= last)).any():
        at = np.minimum(at + goes_on * (numbers[at + 2].astype(np.int64) + 2), ends)
    is_told = _IS_JPEG_FRAME[numbers[at]] & is_jpeg & (at <= last)
    sizes = np.array([numbers[at + 7], numbers[at + 5]], np.int64)
    sizes *= is_told
    for row in np.flatnonzero(~is_jpeg).tolist():
        sizes[:, row] = _common_image_size(starts[row]) or 0
    return sizes


def _array_length(data: Data | MemberFile) -> tuple[int | None]:
    header = io.BytesIO(_start_of(data, _MAX_NPY_HEADER_BYTES))
    # Version 3 differs from 2 only in the encoding of a record's field names.
    is_first = np.lib.format.read_magic(header) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
    shape = read(header)[0]
    return (shape[0] if shape else None,)


def _audio_duration(data: Data | MemberFile) -> tuple[float, int]:
    with require_extra("soundfile", "audio").SoundFile(_as_file(data)) as file:
        if file.frames == _UNKNOWN_FRAMES:
            raise ValueError("it does not record its length. It is cut, or was written to a pipe")
        return file.frames / file.samplerate, file.frames


def open_media(file: object, demuxer: str) -> Any:
    """Open a file object as a PyAV container."""
    av = require_extra("av", "video")
    # Before version 19, which has no such option, a title that is not UTF-8 was an error.
    options = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    # Left to guess the format, FFmpeg would follow a playlist to other files and URLs.
    return av.open(file, "r", format=demuxer, **options)


def _media_duration(demuxer: str, data: Data | MemberFile) -> tuple[float, int | None, int | None]:
    av = require_extra("av", "video")
    with open_media(_as_file(data), demuxer) as file:
        codec = next((each.codec_context for each in file.streams.video), None)
        size = (None, None) if codec is None else (codec.width, codec.height)
        if file.duration is not None:
            return (file.duration / av.time_base, *size)
        # A live recording has no duration in its header.
        packets = (each for each in file.demux() if each.pts is not None)
        end = max((each.pts + (each.duration or 0)) * each.time_base for each in packets)
        return (float(end) - (file.start_time or 0) / av.time_base, *size)


def _start_of(data: Data | MemberFile, count: int | None) -> Data:
    return data.read(count) if isinstance(data, MemberFile) else data[:count]


def _as_file(data: Data | MemberFile) -> io.RawIOBase | MemberFile:
    return data if isinstance(data, MemberFile) else _InPlace(data)


class _InPlace(io.RawIOBase):
    """A file over a mapped member. `BytesIO` would copy it, and so read it all from disk."""

    def __init__(self, data: Data) -> None:
        self._data, self._position = data, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, len(self._data))[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        part = self._data[self._position : self._position + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


def gzipped(inner: Measure) -> Measure:
    return Measure(inner.names, lambda data: inner.read(decode_gzip(bytes(_start_of(data, None)))))


IMAGE = Measure(("width", "height"), _image_size, _common_image_sizes)
ARRAY = Measure(("length",), _array_length)
AUDIO = Measure(("seconds", "length"), _audio_duration)
DEMUXERS = {
    extension: demuxer
    for demuxer, extensions in {
        "mov": "mp4 m4v m4a mov",
        "matroska": "mkv webm",
        "avi": "avi",
    }.items()
    for extension in extensions.split()
}
MEDIA = {
    extension: Measure(("seconds", "width", "height"), partial(_media_duration, demuxer))
    for extension, demuxer in DEMUXERS.items()
}
"""By extension, the containers that PyAV reads."""
