"""Images in forms that Pillow reads but does not write."""

import io
import struct
import zlib

import numpy as np
from PIL import ExifTags, Image

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)).resize(
    (161, 123), Image.BICUBIC
)


def saved(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def with_orientation(orientation, format="JPEG"):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = orientation, "someone"
    return saved(PHOTO, format, exif=exif)


def paged(arrays, format="TIFF"):
    first, *others = map(Image.fromarray, arrays)
    return saved(first, format, save_all=True, append_images=others)


def deep_png(values):
    height, width, channels = values.shape
    header = struct.pack(">IIBB3x", width, height, 16, {2: 4, 3: 2, 4: 6}[channels])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def deep_tiff(values, order="<", deflate=False, tags=()):
    height, width, channels = values.shape
    pixels = values.astype(f"{order}u2").tobytes()
    pixels = zlib.compress(pixels) if deflate else pixels
    extra = dict(tags)
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 256}
    tags |= {277: channels, 278: height, 279: len(pixels)} | extra
    header = struct.pack(f"{order}2sHIH", b"II" if order == "<" else b"MM", 42, 8, len(tags))
    header += b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, tags[tag]) for tag in tags)
    return header.ljust(256, b"\0") + pixels


def deep_ppm(values):
    return b"P6 %d %d 65535\n" % values.shape[1::-1] + values.astype(">u2").tobytes()
