"""Ordinary mistakes work, or say what to do; and the advice, once taken, works."""

import re
import shlex
import warnings
from pathlib import Path

import numpy as np
import pytest
from helpers import fields_of, tar_bytes, write_tar
from pictures import PHOTO, saved
from tools.making import labels

import wids
from wids import ShardListDataset, decode


def shard_of(names, path="a.tar"):
    return write_tar(path, [(name, b"1") for name in names.split()])


def warnings_of(shards, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(ShardListDataset(shards, transformations=None, **options))
    return [str(warning.message) for warning in caught if warning.category is UserWarning]


@pytest.mark.parametrize(
    "names, kind, words",
    [
        ("22.05.txt 22.06.txt", "dotted-key", r"'22\.05\.txt'.*key_dot=\"last\""),
        ("22.05.txt 22.06.txt 23.01.txt 23.02.txt", "dotted-key", "key_dot"),
        ("a.rf.9f.jpg a.rf.9f.txt b.rf.c4.jpg b.rf.c4.txt", "dotted-key", "key_dot"),
        ("Paris.jpg St.Louis.jpg Rome.jpg", "dotted-key", r"St\.Louis"),
        (" ".join(f"2301.{n:05}.pdf" for n in range(1, 50)), "dotted-key", "key_dot"),
        ("0.tar 1.tar", "nested-tar", r"'0\.tar'.*tar -xf"),
        ("0.tar.gz 0.parquet 0_stats.json", "nested-tar", "tar -xf"),
        ("i/a.jpg i/b.png i/c.jpg l/a.txt l/b.txt l/c.txt", "split-sample", "rename="),
        ("a/x.jpg a/y.cls b/x.jpg b/y.cls c/x.jpg c/y.cls", "split-sample", "rename="),
    ],
    ids=range(9),
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_doubtful_grouping_gets_one_warning_and_a_remark(names, kind, words):
    shards = [shard_of(names), shard_of(f"{names} ", "b.tar")]
    counted = [(shard, len(ShardListDataset(shard, transformations=None))) for shard in shards]
    for source in (shards, counted):
        (message,) = warnings_of(source)
        assert re.search(words, message)
    assert kind in [finding.kind for finding in wids.verify(shards[0]).findings]


@pytest.mark.parametrize(
    "names",
    [
        "a.1.jpg a.2.jpg a.json",
        "a.1.jpg a.2.jpg a.json b.1.jpg b.2.jpg b.3.jpg b.json",
        "a.0.jpg a.1.jpg b.0.jpg b.1.jpg b.2.jpg",
        "a.256.jpg a.512.jpg b.256.jpg b.512.jpg",
        "a.input.jpg a.target.jpg",
        "a.json.gz b.txt.gz",
        "a.tar.gz a.json b.tar.gz b.json",
        "a.jpg b.jpg c.jpg d.png e.png f.png",
    ],
)
def test_ordinary_samples_get_none(names):
    assert warnings_of(shard_of(names)) == []
    assert {finding.kind for finding in wids.verify("a.tar").findings} <= {"missing-field"}


def test_the_remedies_end_the_warnings():
    assert warnings_of(shard_of("22.05.txt 22.06.txt"), key_dot="last") == []
    folders = shard_of("a/x.jpg a/y.cls b/x.jpg b/y.cls c/x.jpg c/y.cls")
    assert warnings_of(folders, rename=lambda name: name.replace("/", ".")) == []


def test_fields_that_match_nothing_get_a_warning():
    shard_of("a.input.jpg a.outputs.txt a.cls")
    for fields in ("jpg txt", "jpg cls", "png"):
        (message,) = warnings_of("a.tar", fields=fields)
        assert message.endswith("input.jpg outputs.txt cls")
    assert warnings_of("a.tar", fields="png;input.jpg json") == []


def test_a_count_made_under_another_grouping_names_the_cause(widsindex):
    def rename(name):
        return name.replace("/", ".")

    wids.create_descriptor(shard_of("a/x.txt a/y.cls b/x.txt b/y.cls"), "i.json")
    with pytest.raises(wids.ShardError, match=r"before rename=.*without counts") as caught:
        ShardListDataset("i.json", rename=rename)[0]
    assert "--recount" not in str(caught.value) + str(wids.verify("i.json", rename=rename))
    assert len(ShardListDataset("*.tar", rename=rename)) == 2

    wids.create_descriptor(shard_of("1.0.cls 1.1.cls", "b.tar"), "j.json")
    with pytest.raises(wids.ShardError) as caught:
        ShardListDataset("j.json", key_dot="last")[0]
    command = re.search("`widsindex (.*)`", str(caught.value))[1].replace("DESCRIPTOR", "j.json")
    assert widsindex(*shlex.split(command)).status == 0
    assert labels("j.json", key_dot="last") == [1, 1]


def test_a_shard_that_grew_is_not_called_cut(described):
    with open("data/shard-000.tar", "ab") as file:
        file.write(tar_bytes([("z.cls", b"1")]))
    for bad_shards in ("error", "skip"):
        with pytest.raises(wids.ShardError, match=r"added to or replaced.*--recount") as caught:
            labels(described, bad_shards=bad_shards)
        assert "cut" not in str(caught.value).rpartition(".tar")[2]


def test_a_field_that_fields_left_out_is_not_blamed_on_the_sample(described):
    ds = ShardListDataset(described, fields="txt").add_transform(wids.to_tuple("txt cls"))
    with pytest.raises(wids.SampleError, match="'cls' was left out by fields="):
        ds[0]


class TestASecondDecode:
    @pytest.fixture
    def ds(self):
        fields = {"jpg": saved(PHOTO, "JPEG"), "png": saved(PHOTO.convert("P"), "PNG"), "id": b"7"}
        write_tar("a.tar", [(f"{key}.{name}", fields[name]) for key in "ab" for name in fields])
        return ShardListDataset("a.tar")

    def test_it_takes_effect_in_every_way_of_reading(self, ds):
        torch = pytest.importorskip("torch")
        direct = ShardListDataset("a.tar", transformations=decode("torchrgb"))[0]
        ds.add_transform(decode("torchrgb", also="id"))
        for field in (".jpg", ".png"):
            reads = ds[0][field], next(iter(ds))[field], ds.batch([0])[field][0]
            reads += ds.column(field)[0], ds.select([1])[0][field]
            assert all(torch.equal(value, direct[field]) for value in reads)
        assert ds[0][".id"] == 7

    def test_it_converts_what_a_transform_between_them_made(self, ds):
        ds.add_transform(lambda sample: sample | {".jpg": sample[".jpg"].resize((4, 2))})
        ds.add_transform(decode("rgb8"))
        assert (ds[0][".jpg"].shape, ds.batch([0, 1])[".png"].shape) == (
            (2, 4, 3),
            (2, 123, 161, 3),
        )

    def test_it_gets_the_bytes_that_a_function_of_the_first_returns(self):
        write_tar("a.tar", [("a.png", saved(PHOTO, "PNG")[::-1])])
        pipeline = [decode(decoders={"png": lambda data: data[::-1]}), decode("rgb8")]
        assert np.array_equal(ShardListDataset("a.tar", transformations=pipeline)[0][".png"], PHOTO)


def test_the_tools_take_a_dataset_or_a_view(described):
    ds = ShardListDataset(described)
    view = ds.select([8, 0])
    assert (wids.verify(ds).samples, wids.verify(view, decode=True).shards) == (9, 2)
    assert wids.verify(ds.select([])).ok and wids.summarize(view).samples == 2
    wids.preview(view, "page.html")
    assert re.findall("<b>(s0.*?)</b>", Path("page.html").read_text()) == ["s000008", "s000000"]
    with pytest.raises(TypeError, match="key_dot cannot be applied"):
        wids.verify(ds, key_dot="last")
    with pytest.raises(ValueError, match="ShardWriter"):
        wids.create_descriptor(view, "part.json")
    for shards in (ds, [ds, view]):
        with pytest.raises(TypeError, match="not an open dataset"):
            ShardListDataset(shards)
    with pytest.raises(TypeError, match="one sample"):
        wids.ShardWriter("out/%d.tar").write(view)


def test_a_dataset_brings_its_grouping_to_the_tools():
    ds = ShardListDataset(shard_of("22.05.cls 22.06.cls"), key_dot="last")
    assert wids.verify(ds).findings == []
    wids.create_descriptor(ds, "i.json")
    assert [fields_of(sample) for sample in ShardListDataset("i.json")] == [{".cls": 1}] * 2


def test_torchvisions_transform_is_pointed_to_ours(described):
    class Own(ShardListDataset):
        pass

    with pytest.raises(TypeError, match=r"'transform'.*transformations="):
        ShardListDataset(described, transform=dict)
    with pytest.warns(UserWarning, match="ds.transform has no effect"):
        ShardListDataset(described).transform = dict
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        Own(described).transform = dict


def test_a_mask_of_0_and_1_is_not_taken_for_indices(described):
    ds, mask = ShardListDataset(described), [0, 1, 1, 0, 0, 0, 0, 0, 1]
    for selecting in (ds.select, ds.select(range(9)).select, lambda m: ds.column("cls", m)):
        with pytest.raises(ValueError, match=r"np\.asarray\(mask, bool\)"):
            selecting(np.array(mask))
    assert ds.select(np.asarray(mask, bool)).column("cls") == [1, 2, 8]
    assert ds.select([0, 1, 1]).column("cls") == [0, 1, 1]
