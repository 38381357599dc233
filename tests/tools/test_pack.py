import os

import pytest
from helpers import fields_of
from tools.making import image_bytes, listed, write_files, write_photos

import wids
from wids import ShardListDataset


def packed(names, **options):
    """Pack files that hold their own names, and return each key's fields."""
    write_files("in", {name: os.fsencode(name) for name in names})
    dataset = ShardListDataset(wids.pack("in", "out", **options).descriptor, transformations=None)
    return {sample["__key__"]: fields_of(sample) for sample in dataset}


def test_an_image_folder(widsindex):
    write_photos("photos")
    result = widsindex("pack", "photos/", "--maxcount", 25)
    assert result.out.endswith("photos-shards/shardindex.json: shards 3, samples 60\n")
    dataset = ShardListDataset("photos-shards/shardindex.json", transformations=None)
    assert dataset.spec["classes"] == ["bird", "cat", "dog"]
    assert fields_of(dataset["cat/007"]) == {".cls": b"1", ".jpg": image_bytes()}
    assert set(dataset.column("cls", range(25))) == {0, 1, 2}


def test_every_image_is_a_sample_whatever_its_name(caplog):
    images = ["cat/cat.0.JPEG", "cat/cat.1.jpg", "cat/cat_1.jpg", "dog/x/a.png", "dog/x/a.jpg"]
    samples = packed([*images, "dog/Thumbs.db", "dog/._a.jpg", ".git/b.jpg"])
    assert sorted(data for s in samples.values() for data in s.values() if b"/" in data) == sorted(
        name.encode() for name in images
    )
    assert samples["cat/cat_0"] == {".cls": b"0", ".jpg": b"cat/cat.0.JPEG"}
    assert "(1): 'dog/Thumbs.db'" in caplog.text


@pytest.mark.parametrize("companion", [".txt", ".seg.png"])
def test_files_grouped_by_name(companion):
    names = ["é/a.jpg", f"é/a{companion}", "v1.0/b.jpg", "v1.0/it\udc92s.jpg"]
    assert {key: sorted(fields) for key, fields in packed(names).items()} == {
        "é/a": [".jpg", companion],
        "v1.0/b": [".jpg"],
        "v1.0/it\udc92s": [".jpg"],
    }


def test_layout_and_key_dot():
    assert packed(["x/22.05.jpg", "x/22.06.jpg"], layout="names", key_dot="last") == {
        "x/22_05": {".jpg": b"x/22.05.jpg"},
        "x/22_06": {".jpg": b"x/22.06.jpg"},
    }


def test_the_seed_decides_the_bytes(widsindex):
    write_photos("photos")
    flags = {"a": ["--seed", 1], "b": ["--seed", 1], "c": ["--seed", 2], "d": ["--no-shuffle"]}
    for output, words in flags.items():
        widsindex("pack", "photos", "-o", output, "--maxsize", "50kB", *words)
    a, b, c, _ = (listed(f"{output}/shardindex.json", "md5sum") for output in flags)
    assert a == b != c
    assert 40_000 < max(listed("a/shardindex.json", "filesize")) <= 50_000
    assert ShardListDataset("d").column("__key__") == sorted(
        ShardListDataset("a").column("__key__")
    )


def test_symlinks_are_followed_but_not_in_circles():
    write_files("real", {"a.txt": b"a"})
    os.mkdir("in")
    os.symlink("../real", "in/linked")
    os.symlink("../in", "real/back")
    assert list(packed([])) == ["linked/a"]
    os.symlink("gone", "in/b.txt")
    with pytest.raises(wids.SampleError, match=r"b\.txt is a broken link"):
        wids.pack("in", "other")


def test_output_inside_the_folder_is_not_packed(widsindex):
    write_photos("photos")
    words = "pack", "photos", "-o", "photos/out/x-%d.tar", "--descriptor", "x.json"
    assert [widsindex(*words, *more).status for more in ([], [], ["--force"])] == [0, 1, 0]
    dataset = ShardListDataset("photos/out/x.json")
    assert (len(dataset), len(dataset.spec["classes"])) == (60, 3)
