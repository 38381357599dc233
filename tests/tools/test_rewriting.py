"""A sample that was read and not changed is written byte for byte; a changed one never is."""

import gc
import gzip
import io
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import fields_of, write_tar
from pictures import PHOTO, deep_png, paged, saved, with_orientation
from PIL import ExifTags, Image
from servers import FaultyServer
from tools.making import wav_bytes

import wids
from wids import ShardListDataset, decode

STORED = {
    ".jpg": with_orientation(6),
    ".palette.png": saved(PHOTO.convert("P"), "PNG", compress_level=1),
    ".txt": b"\xef\xbb\xbfone\r\ntwo",
    ".cls": b"007\n",
    ".json": '{ "a": [1.50, NaN],\n  "é": 1 }'.encode(),
    ".json.gz": gzip.compress(b"[1, 2]", mtime=5),
    ".bin.gz": gzip.compress(b"raw", 1, mtime=5),
}


def source(fields=STORED, name="in/a.tar"):
    return write_tar(Path(name).absolute(), [(f"k{field}", data) for field, data in fields.items()])


def rewritten(sample):
    with wids.ShardWriter("out/%d.tar", overwrite=True) as writer:
        writer.write(sample)
    return fields_of(ShardListDataset("out", transformations=None)[0])


@pytest.mark.parametrize("spec", ["PIL", "numpy"])
def test_an_untouched_sample(spec):
    ds = ShardListDataset(source(), transformations=spec)
    assert type(ds[0]) is dict
    assert rewritten(ds[0]) == STORED
    assert rewritten(pickle.loads(pickle.dumps(ds[0])) | {"__key__": "other"}) == STORED


@pytest.mark.parametrize("spec", ["pil", "rgb8", "rgb", "torchrgb8", "torchrgb"])
def test_an_untouched_jpeg_under_each_container(spec):
    if "torch" in spec:
        pytest.importorskip("torch")
    sample = ShardListDataset(source(), transformations=decode(spec), fields="jpg")[0]
    assert rewritten(sample) == {".jpg": STORED[".jpg"]}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_pillow_does_not_load_is_kept_too():
    pytest.importorskip("soundfile")
    fields = {".png": deep_png(np.full((2, 2, 3), 32_900)), ".wav": wav_bytes() + b"note"}
    fields[".tiff"] = paged(np.arange(12, dtype=np.uint8).reshape(3, 2, 2))
    decoder = decode("PIL", also="all", pages="first")
    sample = ShardListDataset(source(fields), transformations=decoder)[0]
    assert rewritten(sample) == fields
    one_page = rewritten(sample | {".tiff": sample[".tiff"].copy()})[".tiff"]
    assert Image.open(io.BytesIO(one_page)).n_frames == 1


@pytest.mark.parametrize(
    "spec, field, change",
    [
        ("PIL", ".jpg", lambda image: image.putpixel((3, 3), (1, 2, 3))),
        ("PIL", ".jpg", lambda image: image.thumbnail((50, 50))),
        ("PIL", ".jpg", lambda image: image.info.clear()),
        ("PIL", ".jpg", lambda image: image.getexif().pop(ExifTags.Base.Artist)),
        ("PIL", ".palette.png", lambda image: image.putpalette(image.getpalette()[::-1])),
        ("numpy", ".jpg", lambda pixels: pixels[0, 0].fill(1)),
        ("PIL", ".json", lambda value: value["a"].append(2)),
        ("PIL", ".json", lambda value: value.update({"é": True})),
        ("PIL", ".json.gz", lambda value: value.reverse()),
        ("PIL", ".bin.gz", lambda file: file.write(b"R")),
    ],
)
def test_a_change_in_place_is_stored(spec, field, change):
    sample = ShardListDataset(source(), transformations=spec)[0]
    change(sample[field])
    written = rewritten(sample)
    assert [name for name in STORED if written[name] != STORED[name]] == [field]
    unplaced = {name: value for name, value in sample.items() if name != "__shard__"}
    assert written[field] == rewritten(unplaced)[field]


def test_an_image_that_decoding_turned_is_stored_upright():
    sample = ShardListDataset(source(), transformations=decode("PIL", exif=True))[0]
    stored = Image.open(io.BytesIO(rewritten(sample)[".jpg"]))
    assert (stored.size, dict(stored.getexif())) == (PHOTO.size[::-1], {})


def test_a_shard_that_changed_since_lends_no_bytes():
    sample = ShardListDataset(source({".txt": b"old"}))[0]
    source({".txt": b"new"})
    assert rewritten(sample) == {".txt": b"old"}


def test_the_dataset_may_be_gone_and_even_the_shard(caplog):
    sample = ShardListDataset(source())[0]
    gc.collect()
    assert rewritten(sample) == STORED
    os.unlink("in/a.tar")
    assert rewritten(sample)[".cls"] == b"7"
    assert "encoded anew" in caplog.text


def test_a_remote_sample_is_fetched_as_its_dataset_fetches():
    wids.create_descriptor(source(), "in/i.json")
    with FaultyServer("in") as server:
        ds = ShardListDataset(f"{server.url}/i.json", remote="range")
        assert rewritten(ds[0]) == STORED
        assert server.downloads() == []


def test_a_renamed_sample_from_a_worker_process():
    data = pytest.importorskip("torch.utils.data")
    shard = write_tar("in/a.tar", [("k/image.jpg", STORED[".jpg"])])
    ds = ShardListDataset(shard, rename=lambda name: name.replace("/", "."))
    (sample,) = data.DataLoader(ds, batch_size=None, num_workers=1)
    assert rewritten(sample) == {".image.jpg": STORED[".jpg"]}
