"""Adding to a dataset, replacing one, and writing to URLs."""

import os
import tempfile
import uuid
from pathlib import Path
from typing import NamedTuple

import fsspec
import numpy as np
import pytest
from helpers import write_json, write_tar
from tools.making import edit, labels, listed, load, write_photos

import wids


class Output(NamedTuple):
    folder: str
    options: dict

    def write(self, numbers, pattern="%03d.tar", **options):
        options = {"maxcount": 2, "storage_options": self.options} | options
        with wids.ShardWriter(f"{self.folder}/{pattern}", **options) as writer:
            for number in numbers:
                writer.write({"__key__": f"k{number}", "cls": number})
        return writer

    def labels(self, name="shardindex.json", **options):
        return labels(f"{self.folder}/{name}", storage_options=self.options, **options)

    def files(self):
        file_system, path = fsspec.url_to_fs(self.folder, skip_instance_cache=True, **self.options)
        return {os.path.basename(name) for name in file_system.ls(path, detail=False)} - {".wids"}


@pytest.fixture(params=["", "memory://", "s3://bucket/"])
def output(request, here, monkeypatch):
    options = request.getfixturevalue("s3") if "s3" in request.param else {}
    (here / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(here / "scratch"))
    yield Output(request.param + uuid.uuid4().hex, options)
    assert list(Path(here, "scratch").glob("wids-*")) == []


@pytest.fixture
def local():
    return Output("out", {})


def test_append_adds_shards(output):
    output.write(range(3), append=True, metadata={"name": "mine"})
    writer = output.write(range(3, 6), append=True, metadata={"info": "more"})
    assert [str(shard)[-7:] for shard in writer.shards] == ["002.tar", "003.tar"]
    assert output.labels(remote="range") == output.labels("*.tar") == list(range(6))
    assert wids.verify(writer.descriptor, storage_options=output.options).findings == []
    spec = wids.ShardListDataset(writer.descriptor, storage_options=output.options).spec
    assert (spec["name"], spec["info"]) == ("mine", "more")


def test_an_append_that_fails_leaves_the_dataset_as_it_was(output):
    def failing():
        yield from range(3, 8)
        assert output.labels() == [0, 1, 2]
        raise KeyboardInterrupt

    output.write(range(3))
    before = output.files()
    with pytest.raises(KeyboardInterrupt):
        output.write(failing(), append=True)
    with pytest.raises(wids.SampleError, match=r"'k1'.*written before"):
        output.write([1], append=True)
    assert (output.files(), output.labels()) == (before, [0, 1, 2])


def test_a_later_start_is_told_to_append_and_loses_no_shard(output):
    output.write(range(6))
    with pytest.raises(FileExistsError, match="append=True"):
        output.write([6], start_shard=3)
    output.write([6], start_shard=3, overwrite=True)
    assert output.labels() == list(range(7))


def test_overwriting_leaves_nothing_of_the_earlier_run(output):
    output.write(range(6))
    with pytest.raises(FileExistsError, match=r"belongs to shardindex\.json"):
        output.write([9], descriptor="val.json", overwrite=True)
    output.write([9], overwrite=True)
    assert (output.files(), output.labels()) == ({"000.tar", "shardindex.json"}, [9])


def test_a_shard_in_several_parts_is_the_same_on_s3_as_on_disk(s3):
    noise = np.random.default_rng(0).bytes(1 << 20)
    specs = []
    for folder in ("s3://bucket/large", "large"):
        with wids.ShardWriter(f"{folder}/%d.tar", storage_options=s3) as writer:
            for number in range(110):
                writer.write({"__key__": str(number), "bin": noise})
        specs.append(wids.ShardListDataset(writer.descriptor, storage_options=s3).shards[0])
    assert specs[0]["md5sum"] == specs[1]["md5sum"]
    assert wids.verify("s3://bucket/large/shardindex.json", storage_options=s3).findings == []


def test_a_refusal_comes_before_any_sample_is_written(s3):
    with pytest.raises(wids.DownloadError, match="credentials"):
        wids.ShardWriter("s3://bucket/x/%d.tar", storage_options=s3 | {"secret": "wrong"})


def test_pack_to_a_url(widsindex):
    write_photos("photos")
    folder = f"memory://{uuid.uuid4().hex}"
    assert widsindex("pack", "photos", "-o", folder).status == 0
    assert sorted(labels(f"{folder}/shardindex.json")) == sorted([0, 1, 2] * 20)


def test_append_keeps_the_entries_and_the_base_of_a_descriptor(local):
    local.write(range(2), descriptor=None)
    wids.create_descriptor("out", "lists/i.json", base="out", md5=False)
    edit("lists/i.json", lambda spec: spec["shardlist"][0].update(fold=1))
    before = load("lists/i.json")["shardlist"]
    local.write([2], descriptor="../lists/i.json", append=True)
    assert load("lists/i.json")["shardlist"][:1] == before
    assert listed("lists/i.json", "url") == ["000.tar", "001.tar"]
    assert wids.verify("lists/i.json").findings == []


def test_shards_that_a_killed_run_left_are_pointed_out(local):
    local.write(range(2))
    write_tar("out/001.tar", [("k9.cls", b"9")])
    with pytest.warns(UserWarning, match=r"001\.tar is not of this run"):
        local.write([2], append=True)
    assert listed("out/shardindex.json", "url") == ["000.tar", "002.tar"]
    os.unlink("out/shardindex.json")
    with pytest.raises(FileExistsError, match="widsindex create"):
        local.write([3], append=True)
    with pytest.warns(UserWarning, match=r"002\.tar is not of this run"):
        local.write([3], start_shard=3)


def test_of_two_appenders_at_once_the_second_fails_whole(local):
    def after_another():
        yield 5
        local.write([2], append=True)

    local.write(range(2))
    with pytest.raises(FileExistsError, match="Append in turn"):
        local.write(after_another(), append=True)
    assert local.labels() == local.labels("*.tar") == [0, 1, 2]


def test_descriptors_that_cannot_take_the_samples(local):
    local.write(range(2))
    write_json(Path("out/mix.json"), {"datasets": ["shardindex.json"]})
    with pytest.raises(wids.DescriptorError, match="mixes datasets"):
        local.write([2], descriptor="mix.json", append=True)
    wids.update_descriptor("out/shardindex.json", key_dot="last")
    writer = wids.ShardWriter("out/%03d.tar", append=True)
    writer.write({"__key__": "a", "cls": 1, "b.cls": 2})
    with pytest.raises(wids.ShardError, match="would read as 2"):
        writer.close()
    assert local.labels("*.tar") == [0, 1]
