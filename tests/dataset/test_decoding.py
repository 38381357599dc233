import gzip
import io
import json
import math
import os
import pickle

import msgspec
import numpy as np
import pytest
from helpers import fields_of, write_tar
from pictures import PHOTO, saved
from PIL import Image

from wids import SampleError, ShardListDataset, decode, limits, to_tuple
from wids.codecs.images import SPECS


def written(save, value):
    buffer = io.BytesIO()
    save(buffer, value)
    return buffer.getvalue()


IMAGES = {
    "rgb.jpg": saved(PHOTO, "JPEG"),
    "fine.jpg": saved(PHOTO, "JPEG", subsampling=0, progressive=True),
    "half.jpg": saved(PHOTO, "JPEG", subsampling=1),
    "grey.JPEG": saved(PHOTO.convert("L"), "JPEG"),
    "cmyk.JPEG": saved(PHOTO.convert("CMYK"), "JPEG"),
    "png.JPEG": saved(PHOTO, "PNG"),
    "palette.png": saved(PHOTO.convert("P"), "PNG"),
    "alpha.png": saved(PHOTO.convert("RGBA"), "PNG"),
    "la.png": saved(PHOTO.convert("LA"), "PNG"),
    "bits.pbm": saved(PHOTO.convert("1"), "PPM"),
    "x.webp": saved(PHOTO, "WEBP"),
    "x.tiff": saved(PHOTO, "TIFF"),
    "x.gif": saved(PHOTO, "GIF"),
}


@pytest.fixture
def read(tmp_path):
    def read(fields, transformations="PIL"):
        path = write_tar(tmp_path / "x.tar", [(f"a.{name}", data) for name, data in fields.items()])
        sample = ShardListDataset(path, transformations=transformations)[0]
        return fields_of(sample) if isinstance(sample, dict) else sample

    return read


@pytest.mark.parametrize(
    "field, data, value",
    [
        ("txt", "é\n".encode(), "é\n"),
        ("TEXT", b"\xef\xbb\xbfone\r\ntwo\r\n", "one\ntwo\n"),
        ("txt", b"", ""),
        ("cls", b"\xef\xbb\xbf12\r\n", 12),
        ("fine.cls2", b"-1", -1),
        ("json", b'\xef\xbb\xbf{"a": [1]}\r\n', {"a": [1]}),
        (
            "json",
            json.dumps([math.inf, 10**30, "\ud800", 0.1]).encode(),
            [math.inf, 10**30, "\ud800", 0.1],
        ),
        ("json", b"[18446744073709551616, -9223372036854775809]", [2**64, -(2**63) - 1]),
        ("mp", msgspec.msgpack.encode({"a": b"b"}), {"a": b"b"}),
        ("json.GZ", gzip.compress(b"[1]", mtime=0), [1]),
        ("bin.gz", gzip.compress(b"raw", mtime=0), b"raw"),
        *((field, b"raw", b"raw") for field in ("gz", "tiff", "mp4", "pyd", "pkl", "jsonl")),
    ],
)
def test_default_decoders(read, field, data, value):
    assert read({field: data}) == read({field: data}, [dict, "PIL"]) == {f".{field}": value}


def test_nan_and_arrays(read):
    sample = read({"json": b"NaN", "npy": written(np.save, np.eye(2))})
    assert math.isnan(sample[".json"])
    assert (sample[".npy"] == np.eye(2)).all() and sample[".npy"].flags.writeable


class RunsCode:
    def __reduce__(self):
        return os.getpid, ()


def test_tensors(read):
    torch = pytest.importorskip("torch")
    safetensors = pytest.importorskip("safetensors.torch")
    tensors = {"w": torch.arange(3)}
    data = written(lambda file, value: torch.save(value, file), tensors)
    sample = read({"pt": data, "pth": data, "safetensors": safetensors.save(tensors)})
    assert [value["w"].tolist() for value in sample.values()] == [[0, 1, 2]] * 3
    with pytest.raises(SampleError, match=r"'\.pt'"):
        read({"pt": written(lambda file, value: torch.save(value, file), RunsCode())})


def test_data_runs_no_code_unless_allowed(read):
    data = pickle.dumps(RunsCode())
    assert read({"pkl": data}, decode()) == {".pkl": data}
    assert read({"pkl": data}, decode(allow_pickle=True)) == {".pkl": os.getpid()}
    with pytest.raises(SampleError, match="allow_pickle"):
        read({"npy": written(np.save, np.array([RunsCode()]))})


def test_a_gz_member_cannot_expand_without_limit(read, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE_BYTES", 1000)
    with pytest.raises(SampleError, match="expand past the limit"):
        read({"txt.gz": gzip.compress(bytes(10**6))})


def test_the_default_keeps_images_as_stored(read):
    assert [image.mode for image in read(IMAGES).values() if not isinstance(image, bytes)] == [
        *("RGB", "RGB", "RGB", "L", "CMYK", "RGB", "P", "RGBA", "LA", "1", "RGB")
    ]
    for field, pixels in read(IMAGES, "numpy").items():
        if not isinstance(pixels, bytes):
            assert np.array_equal(pixels, Image.open(io.BytesIO(IMAGES[field[1:]]))), field


@pytest.mark.parametrize("spec", [name for name, spec in SPECS.items() if spec.mode])
def test_each_spec_gives_its_shape_and_pillows_pixels(read, spec):
    if "torch" in spec:
        pytest.importorskip("torch")
    mode = (
        "RGBA"
        if "rgba" in spec
        else "L"
        if spec.removeprefix("pil").strip("8")[-1:] == "l"
        else "RGB"
    )
    for field, value in read(IMAGES, decode(spec)).items():
        expected = np.asarray(Image.open(io.BytesIO(IMAGES[field[1:]])).convert(mode))
        if "torch" in spec and mode != "L":
            expected = expected.transpose(2, 0, 1)
        if not (spec.endswith("8") or spec.startswith("pil")):
            expected = (expected / 255).astype(np.float32)
        assert type(value).__module__.startswith(
            {"pil": "PIL", "tor": "torch"}.get(spec[:3], "numpy")
        )
        found = value.numpy() if "torch" in spec else np.asarray(value)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), field
        assert np.array_equal(found, expected), field


def test_16_bit_grey_is_scaled_not_clipped(read):
    data = saved(Image.fromarray(np.array([[0, 0x8000, 0xFFFF]], np.uint16)), "PNG")
    assert read({"png": data}, decode("l8"))[".png"].tolist() == [[0, 128, 255]]
    assert read({"png": data}, "numpy")[".png"].tolist() == [[0, 0x8000, 0xFFFF]]


@pytest.mark.parametrize(
    "min_size, shape", [(30, (31, 41)), (31, (62, 81)), ((10, 70), (62, 81)), (500, (123, 161))]
)
def test_min_size_lets_jpeg_decode_smaller(read, min_size, shape):
    arrays = read(IMAGES, decode("rgb8", min_size=min_size))
    images = read(IMAGES, decode("pil", min_size=min_size))
    for field in (".rgb.jpg", ".grey.JPEG", ".cmyk.JPEG"):
        assert arrays[field].shape == (*shape, 3)
        assert np.array_equal(arrays[field], images[field])
    assert arrays[".alpha.png"].shape == (123, 161, 3)


@pytest.mark.parametrize("transformations", ["PIL", "numpy", decode("rgb8"), decode("pil")])
@pytest.mark.parametrize(
    "data", [IMAGES["rgb.jpg"][:-900], IMAGES["alpha.png"][:-900], b"<html>"], ids=range(3)
)
def test_a_cut_image_is_an_error_at_once(read, transformations, data):
    with pytest.raises(SampleError, match=r"x\.tar, key 'a'.*'\.jpg'"):
        read({"jpg": data}, transformations)


def test_an_image_cannot_expand_without_limit(read, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(SampleError, match="exceeds limit"):
        read({"jpg": IMAGES["rgb.jpg"]}, decode("rgb8"))


def test_user_decoders_come_first_and_the_longest_extension_wins(read):
    decoder = decode(decoders={".TXT;bin": bytes.upper, "raw.txt": len})
    fields = {"txt": b"a", "x.bin.gz": gzip.compress(b"b"), "raw.txt": b"abc", "cls": b"1"}
    assert list(read(fields, pickle.loads(pickle.dumps(decoder))).values()) == [b"A", b"B", 3, 1]


def test_to_tuple_follows_each_samples_own_fields(tmp_path):
    members = [("a.JPEG", IMAGES["grey.JPEG"]), ("a.cls", b"1"), ("b.cls", b"2")]
    members += [("b.png", IMAGES["alpha.png"]), ("c.cls", b"3")]
    pipeline = pickle.loads(pickle.dumps([decode("rgb8"), to_tuple("jpg;png;jpeg cls", "__key__")]))
    ds = ShardListDataset(write_tar(tmp_path / "x.tar", members), transformations=pipeline)
    assert [(image.shape, *rest) for image, *rest in ds.__getitems__([0, 1])] == [
        ((123, 161, 3), 1, "a"),
        ((123, 161, 3), 2, "b"),
    ]
    with pytest.raises(
        SampleError, match=r"key 'c'.*no field 'jpg;png;jpeg', only \['\.cls'\].*having"
    ):
        ds[2]


@pytest.mark.parametrize("option", [{"images": "rgb16"}, {"min_size": 0}])
def test_bad_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        decode(**option)


@pytest.mark.parametrize(
    ("field", "odd", "value"),
    [
        *[("cls", b"007", 7), ("cls", b"9" * 30, int("9" * 30)), ("cls", b" 5\n", 5)],
        *[("cls", b"", None), ("cls", b"1,2", None), ("json", b"Infinity", float("inf"))],
        *[("json", b"\xef\xbb\xbf3", 3), ("json", b"1,2", None), ("json", b"", None)],
    ],
)
def test_an_odd_value_in_a_column_of_plain_ones(tmp_path, field, odd, value):
    members = [(f"{key}.{field}", data) for key, data in zip("abc", [b"1", odd, b"2"], strict=True)]
    path, failed = write_tar(tmp_path / "x.tar", members), {f".{field}": None}
    ds = ShardListDataset(path, on_error=lambda _: failed)
    assert list(ds.batch([0, 1, 2])[f".{field}"]) == [1, value, 2]
