"""Mistakes with `pack` and `verify` that would cost data or labels."""

import os

import pytest
from PIL import Image

import wids


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(24):
        folder = tmp_path / "photos" / ("cat", "dog")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(folder / f"{number}.{'jpg' if number % 3 else 'png'}")
    return tmp_path / "photos"


def test_overwrite_spares_another_datasets_shards(photos):
    wids.pack(photos, "out", maxcount=10)
    with pytest.raises(FileExistsError, match=r"belongs to shardindex\.json"):
        wids.pack(photos, "out", descriptor="val.json", overwrite=True)
    wids.pack(photos, "out/val-%d.tar", descriptor="val.json")
    assert wids.verify("out/shardindex.json").samples == 24


def test_shards_of_an_interrupted_run_are_pointed_out(photos):
    wids.pack(photos, "out", maxcount=10)
    os.remove("out/shardindex.json")
    with pytest.warns(UserWarning, match=r"shard-000001\.tar is not of this run"):
        wids.pack(photos, "out", overwrite=True)


def test_a_stray_image_does_not_cost_the_labels(photos):
    Image.new("RGB", (4, 4)).save(photos / "cover.jpg")
    with pytest.raises(wids.SampleError, match=r"cover\.jpg.*--layout classes"):
        wids.pack(photos, "out")


@pytest.mark.parametrize(
    "output, options, message",
    [
        (
            "http://me:SECRET@127.0.0.1/up",
            {},
            r"^http://127\.0\.0\.1/up/\S+ cannot be written",
        ),
        ("photos/dog", {}, "would be left out"),
        ("out", {"key_dot": "last"}, "--layout names"),
    ],
)
def test_outputs_and_options_that_cannot_be_meant(photos, output, options, message):
    with pytest.raises(ValueError, match=message):
        wids.pack(photos, output, **options)
    assert os.listdir() == ["photos"]


def test_verifying_a_folder_points_to_its_descriptor_and_takes_mixed_image_formats(photos, caplog):
    wids.pack(photos, "out")
    assert wids.verify("out").findings == []
    assert "shardindex.json too" in caplog.text
