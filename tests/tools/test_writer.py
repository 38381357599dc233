import errno
import io
import math
import os
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import fields_of
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from tools.making import labels, listed, load, program

import wids
from wids import ShardListDataset
from wids.tar import writing

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 6, 3), np.uint8)
KEYS = ["a", "训练/集", "v1.0/b", "c" * 96, "d" * 97, "e" * 150 + "/" + "f" * 90, "it\udc92s"]


def write(samples, pattern="out/%03d.tar", **options):
    with wids.ShardWriter(pattern, **options) as writer:
        for sample in samples:
            writer.write(sample)
    return writer


def numbered(count, first=0):
    return [{"__key__": f"k{n}", "cls": n} for n in range(first, first + count)]


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_values_read_back():
    values = {
        ".txt": "café\n",
        ".CLS": -3,
        ".json": {"a": [1, None, math.inf], "é": "\udc92"},
        ".b.json": "text",
        ".mp": {"a": b"\0"},
        ".json.gz": [1, 2],
        ".bin": b"\xff",
        ".bin.gz": b"raw",
        ".empty": b"",
    }
    arrays = dict.fromkeys([".npy", ".png", ".webp", ".ppm", ".npy.gz"], PIXELS)
    write([{"__key__": "a", **values, **arrays, "jpg": Image.new("L", (8, 8), 99)}])
    read = fields_of(ShardListDataset("out/shardindex.json", transformations="numpy")[0])
    assert all(np.array_equal(read.pop(name), PIXELS) for name in arrays)
    assert (read.pop(".jpg") == 99).all()
    assert read == values


def test_numpy_scalars():
    write([{"__key__": "a", "cls": np.int64(3), "json": {"x": np.float32(0.5), "y": np.arange(2)}}])
    assert fields_of(ShardListDataset("out")[0]) == {".cls": 3, ".json": {"x": 0.5, "y": [0, 1]}}


def test_tensors(here):
    torch = pytest.importorskip("torch")
    pytest.importorskip("safetensors")
    row = torch.arange(100_000.0).reshape(-1, 4)[1]
    sample = {"__key__": "a", "pt": row, "pth": {"n": 1}, "safetensors": {"row": row}}
    assert write([sample]).shards[0].stat().st_size < 20_000
    write([sample], "again/%03d.tar", metadata={"name": "out"})
    assert contents(here / "out") == contents(here / "again")
    read = ShardListDataset("out")[0]
    assert read[".pt"].tolist() == read[".safetensors"]["row"].tolist() == [4, 5, 6, 7]
    with pytest.raises(wids.SampleError, match="load safely"):
        write([{"__key__": "a", "pt": Path()}], "unsafe/%d.tar")


def test_a_raw_copy_and_another_field_order_give_the_same_bytes(here):
    fields = {"txt": "a", "json.gz": {"b": 1}, "png": PIXELS}
    write([{"__key__": key, **fields} for key in KEYS], "a/x-%d.tar", maxcount=3)
    reordered = [{**dict(reversed(fields.items())), "__key__": key} for key in KEYS]
    write(reordered, "b/x-%d.tar", maxcount=3)
    write(ShardListDataset("a", transformations=None), "c/x-%d.tar", maxcount=3)
    assert contents(here / "a") == contents(here / "b") == contents(here / "c")


def test_the_bytes_are_pinned():
    write(numbered(3))
    assert listed("out/shardindex.json", "md5sum") == ["e9b1bd4ed027d333db86d7ffad1626a1"]


@settings(max_examples=200)
@given(st.binary(min_size=1, max_size=120).filter(lambda b: 0 not in b), st.integers(0, 1 << 34))
def test_headers_are_those_of_tarfile(name, size):
    assert writing.header(name, size) == writing._by_tarfile(name, size)


def test_pax_only_where_a_name_needs_it():
    (shard,) = write({"__key__": key, "txt": key[0]} for key in KEYS).shards
    with tarfile.open(shard, encoding="utf-8") as tar:
        assert [member.name for member in tar if member.pax_headers] == ["d" * 97 + ".txt"]
    assert ShardListDataset(shard).column("__key__") == KEYS


def test_gnu_tar_extracts_it():
    (shard,) = write({"__key__": key, "txt": key[0]} for key in KEYS).shards
    result = subprocess.run([program("gtar", "tar"), "xf", shard], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    assert [Path(key + ".txt").read_text("utf-8") for key in KEYS] == [key[0] for key in KEYS]


def test_webdataset_reads_it():
    webdataset = pytest.importorskip("webdataset")
    (shard,) = write({"__key__": key, "cls": 1, ".json": [2], "npy": PIXELS} for key in KEYS).shards
    read = list(webdataset.WebDataset(str(shard), shardshuffle=False).decode())
    assert [(s["__key__"], s["cls"], s["json"]) for s in read] == [(key, 1, [2]) for key in KEYS]


@pytest.mark.parametrize(
    "sample, words",
    [
        ({"__key__": "k0", "cls": 5}, "written before"),
        ({"__key__": "a.b", "cls": 5}, "has a dot"),
        ({"__key__": "", "cls": 5}, "no file name"),
        ({"__key__": "a/", "cls": 5}, "no file name"),
        ({"__key__": "../a", "cls": 5}, "leads out"),
        ({"__key__": "/a", "cls": 5}, "leads out"),
        ({"__key__": "a\0", "cls": 5}, "NUL"),
        ({"__key__": "__meta__/a", "cls": 5}, "readers skip"),
        ({"__key__": 7, "cls": 5}, "a str"),
        ({"cls": 5}, "__key__"),
        ({"__key__": "k2"}, "no field"),
        ({"__key__": "k2", "cls": 1, ".CLS": 2}, "same field"),
        ({"__key__": "k2", "a/b": b""}, "no field name"),
        ({"__key__": "k2", "a": b"", "cls": 1.5}, "'cls' cannot be encoded"),
        ({"__key__": "k2", "txt": None}, "not NoneType"),
        ({"__key__": "k2", "jpg": "photo.jpg"}, "PIL image"),
        ({"__key__": "k2", "png": PIXELS / 255}, "uint8"),
        ({"__key__": "k2", "npy": [{}]}, "npy"),
        ({"__key__": "k2", "bin": {}}, "not dict"),
    ],
)
def test_a_refused_sample_does_no_damage(sample, words):
    first, second, third = numbered(3)
    with wids.ShardWriter("%d.tar", maxcount=1, descriptor=None) as writer:
        writer.write(first)
        writer.write(second)
        with pytest.raises(wids.SampleError, match=words):
            writer.write(sample)
        writer.write(third)
    assert [fields_of(each) for each in ShardListDataset(".")] == [{".cls": n} for n in range(3)]


def test_rolling_over_by_count_leaves_no_empty_shard():
    writer = write(numbered(6), maxcount=3, start_shard=4, metadata={"name": "mine"})
    assert sorted(os.listdir("out")) == [".wids", "004.tar", "005.tar", "shardindex.json"]
    assert (writer.total, load(writer.descriptor)["name"]) == (6, "mine")
    assert wids.verify(writer.descriptor).findings == []


def test_rolling_over_by_size():
    sizes = [9000, 9000, 9000, 50_000, 10]
    write(({"__key__": str(n), "bin": bytes(s)} for n, s in enumerate(sizes)), maxsize=20_480)
    assert listed("out/shardindex.json", "nsamples") == [2, 1, 1, 1]
    assert listed("out/shardindex.json", "filesize") == [20_480, 20_480, 61_440, 10_240]


def test_shards_appear_whole_or_not_at_all():
    def failing():
        yield from numbered(3)
        assert [path.name for path in Path("out").glob("[!.]*")] == ["000.tar"]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(failing(), maxcount=2)
    assert sorted(os.listdir("out")) == [".wids", "000.tar"]


def test_a_full_disk_cannot_be_skipped_like_a_bad_sample():
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    writer = wids.ShardWriter("out/%d.tar")
    first, second = numbered(2)
    writer.write(first)
    writer._file = Full()
    with pytest.raises(OSError, match="No space"):
        writer.write(second)
    with pytest.raises(wids.ShardError, match="samples are lost"):
        writer.close()
    assert os.listdir("out") == []


def test_a_writer_that_is_never_closed_says_so():
    with pytest.warns(UserWarning, match="never closed"):
        wids.ShardWriter("%d.tar").write(numbered(1)[0])


def test_nothing_is_replaced_unasked(here):
    write(numbered(2), start_shard=1)
    before = contents(here / "out")
    for options in [{"pattern": "out/val-%d.tar"}, {"start_shard": 1, "descriptor": None}]:
        with pytest.raises(FileExistsError, match="overwrite=True"):
            write([], **options)
    with pytest.raises(FileExistsError, match=r"001\.tar"):
        write(numbered(2), maxcount=1, descriptor=None)
    assert contents(here / "out").items() >= before.items()


def test_overwriting_leaves_nothing_of_the_earlier_run():
    write(numbered(6), maxcount=2)
    write(numbered(1), "out/val-%d.tar", descriptor="val.json")
    write(numbered(2, first=10), overwrite=True)
    assert labels("out/0*.tar") == labels("out/shardindex.json") == [10, 11]
    assert (labels("out/val.json"), len(os.listdir("out/.wids"))) == ([0], 2)


@pytest.mark.parametrize(
    "pattern", ["a.tar", "%d/a.tar", "%d-%s.tar", "%d.tar.gz", "https://127.0.0.1/%d.tar"]
)
def test_bad_patterns(pattern):
    with pytest.raises(ValueError, match=r"one number|compressed|cannot be written"):
        wids.ShardWriter(pattern)
