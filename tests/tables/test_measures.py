"""Measures of real media files, held against what decoding them gives."""

import gzip
import io
import random

import numpy as np
import pytest
from helpers import require, write_tar
from PIL import Image

import wids
from wids.codecs import measures
from wids.codecs.audio import FORMATS, encode_audio


def measured(tmp_path, field, values, measures, **options):
    shard = write_tar(
        tmp_path / "a.tar", [(f"k{at}.{field}", each) for at, each in enumerate(values)]
    )
    table = wids.ShardListDataset(shard, **options).table(
        [f"{field}@{m}" for m in measures.split()]
    )
    return [tuple(row.values()) for row in table.to_pylist()]


def picture(kind, mode="RGB", **options):
    Image.new(mode, (37, 21)).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def array(value, version=None):
    np.lib.format.write_array(buffer := io.BytesIO(), np.asarray(value), version)
    return buffer.getvalue()


def video(container, codec, **options):
    """Two seconds."""
    av, buffer = require("av"), io.BytesIO()
    with av.open(buffer, "w", format=container, options=options) as file:
        stream = file.add_stream(codec, rate=10, width=64, height=48)
        for shade in range(20):
            file.mux(stream.encode(av.VideoFrame.from_image(Image.new("L", (64, 48), shade))))
        file.mux(stream.encode())
    return buffer.getvalue()


@pytest.mark.parametrize("io", ["map", "read"])
def test_images_whatever_their_extension_says(tmp_path, io):
    turned = Image.Exif()
    turned[0x0112] = 6
    images = [
        *(picture("JPEG", mode) for mode in ("RGB", "L", "CMYK")),
        picture("JPEG", progressive=True, icc_profile=bytes(200_000)),
        picture("JPEG", exif=turned),
        *map(picture, ("PNG", "WEBP", "GIF", "TIFF", "BMP", "PPM")),
    ]
    expected = [(37, 21, len(image)) for image in images]
    assert measured(tmp_path, "jpg", images, "width height bytes", io=io) == expected


def test_alternatives_under_a_published_index(tmp_path):
    members = [("a.png", picture("PNG")), ("b.cls", b"1"), ("c" * 200 + ".jpg", picture("JPEG"))]
    shard = write_tar(tmp_path / "a.tar", members)
    for md5 in (False, True):
        wids.create_descriptor(shard, tmp_path / "d.json", md5=md5)
        ds = wids.ShardListDataset(tmp_path / "d.json")
        assert ds.table("jpg;png@height")[0].to_pylist() == [21, None, 21]


def test_no_pixel_is_decoded(tmp_path):
    cut = [picture("JPEG")[:-8], picture("PNG")[:40]]
    assert measured(tmp_path, "seg.png", cut, "width") == [(37,), (37,)]


def test_arrays(tmp_path):
    arrays = [array(np.zeros((5, 3))), array(1.5), array([], (2, 0)), array([{}, {}], (3, 0))]
    assert measured(tmp_path, "npy", arrays, "length") == [(5,), (None,), (0,), (2,)]
    assert measured(tmp_path, "npy.gz", [gzip.compress(arrays[0])], "length") == [(5,)]


@pytest.mark.parametrize("extension", FORMATS)
def test_audio(tmp_path, extension):
    require("soundfile")
    sound = encode_audio(extension, (np.sin(np.arange(48_000).reshape(-1, 2) / 9) / 2, 16_000))
    assert measured(tmp_path, extension, [sound], "seconds length") == [(1.5, 24_000)]


@pytest.mark.parametrize(
    "extension, container, codec, options",
    [
        ("mp4", "mp4", "mpeg4", {}),
        ("mp4", "mp4", "mpeg4", {"movflags": "frag_keyframe+empty_moov"}),
        ("avi", "avi", "mpeg4", {}),
        ("mkv", "matroska", "mpeg4", {}),
        ("webm", "webm", "libvpx", {"live": "1"}),
    ],
)
def test_video(tmp_path, extension, container, codec, options):
    clip = video(container, codec, **options)
    assert measured(tmp_path, extension, [clip], "seconds width height") == [
        (pytest.approx(2), 64, 48)
    ]


def test_a_video_whose_metadata_is_not_utf_8(tmp_path):
    clip = video("mp4", "mpeg4")
    assert b"Lavf" in clip
    assert measured(tmp_path, "mp4", [clip.replace(b"Lavf", b"L\xe4vf")], "width") == [(64,)]


def test_a_playlist_in_place_of_a_video_is_not_followed(tmp_path):
    (tmp_path / "private.mp4").write_bytes(video("mp4", "mpeg4"))
    with pytest.raises(wids.SampleError):
        measured(
            tmp_path, "mp4", [b"ffconcat version 1.0\nfile private.mp4\nduration 2\n"], "seconds"
        )


@pytest.mark.parametrize("column", ["jpg@width", "npy@length", "flac@seconds", "mp4@seconds"])
@pytest.mark.parametrize(
    "damaged",
    [b"", b"<html>", picture("JPEG")[:100], picture("PNG").replace(b"\0%", b"\1%", 1)],
    ids=["empty", "html", "cut", "flipped"],
)
def test_a_damaged_header_is_named(tmp_path, column, damaged):
    field, measure = column.split("@")
    with pytest.raises(wids.SampleError, match=rf"a\.tar, key 'k0'.*'\.{field}' cannot be decoded"):
        measured(tmp_path, field, [damaged], measure)


def test_many_starts_tell_what_each_does_alone():
    """Cut anywhere, or with a byte changed, a start must not borrow from its neighbour."""
    rng, starts = random.Random(0), [b""]
    for whole in picture("JPEG"), picture("JPEG", progressive=True, comment="a"), picture("PNG"):
        starts += [whole[:end] for end in range(200)]
        for at in rng.choices(range(180), k=500):
            starts.append(
                whole[:at] + rng.choice([b"\0", b"\xff", b"\xc0", b"7"]) + whole[at + 1 :]
            )
    rng.shuffle(starts)
    told = [
        size if all(size) else None for size in map(tuple, measures.IMAGE.read_starts(starts).T)
    ]
    alone = [
        size if size and all(size) else None for size in map(measures._common_image_size, starts)
    ]
    assert told == alone and {(37, 21), None} < set(told)
