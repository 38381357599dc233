"""`select`, `split` and `with_transforms`, and how views pickle."""

import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest
from helpers import require, run_python, write_shards, write_tar

from wids import KeyLookupError, ShardError, ShardListDataset, to_tuple

MASK = [True, None, False, True] + [None] * 7 + [True]


@pytest.mark.parametrize(
    "make",
    [
        list,
        pa.array,
        lambda mask: pa.chunked_array([mask[:5], mask[5:]]),
        lambda mask: require("pandas").Series(mask),
        lambda mask: require("pandas").Series(mask, dtype="boolean"),
        lambda mask: require("pandas").array(mask, dtype="boolean"),
        lambda mask: require("polars").Series(mask),
    ],
)
def test_a_null_in_a_mask_selects_nothing(ds, make):
    assert ds.select(make(MASK)).column("cls") == [0, 3, 11]
    with pytest.raises(TypeError, match="mask of length 12"):
        ds.select(make(MASK[1:]))


def test_a_mask_of_a_sorted_frame_is_refused(ds):
    require("pandas")
    frame = ds.table("cls").to_pandas().sort_values("cls", ascending=False)
    with pytest.raises(ValueError, match="sort_index"):
        ds.select(frame["cls"] > 9)
    assert ds.select((frame["cls"] > 9).sort_index()).column("cls") == [10, 11]
    assert ds.select(frame.index[:2]).column("cls") == [11, 10]


@pytest.mark.parametrize("make", [list, np.array, pa.array, lambda k: require("polars").Series(k)])
def test_select_by_keys(ds, make):
    assert ds.select(make(["s000009", "s000002", "s000009"])).column("cls") == [9, 2, 9]
    assert ds.select([7, 3, 1]).select(make(["s000001", "s000007"])).column("cls") == [1, 7]
    with pytest.raises(KeyLookupError, match="'s1'"):
        ds.select(make(["s000002", "s1"]))


def test_select_refuses_what_is_unclear(ds):
    with pytest.raises(KeyLookupError, match="2 samples have the key"):
        ShardListDataset(ds.shards * 2).select(["s000001"])
    with pytest.raises(ValueError, match="null"):
        ds.select(pa.array([1, None]))
    with pytest.raises(TypeError, match="list of keys"):
        ds.select("s000001")
    with pytest.raises(TypeError, match="one column"):
        ds.select(ds.table("cls"))


def test_splits_are_pinned(ds):
    parts = ds.split({"train": 0.7, "val": 0.3})
    assert parts["val"].column("cls") == [0, 7, 10]
    assert ds.split({"val": 0.3, "train": 0.7}, seed=1)["val"].column("cls") == [2, 4]
    assert sorted(parts["train"].column("cls") + parts["val"].column("cls")) == list(range(12))
    with pytest.raises(ValueError, match="add up to 1"):
        ds.split({"train": 90, "val": 10})


def test_a_split_holds_when_shards_are_added_or_reordered(here):
    entries, shares = write_shards(here, [700, 700, 600]), {"a": 0.8, "b": 0.15, "c": 0.05}
    few, more = ShardListDataset(entries[:2]), ShardListDataset(entries[::-1])
    shuffled = more.select(np.random.default_rng(0).permutation(2000))
    for name, view in shuffled.split(shares).items():
        labels = view.column("cls")
        assert len(labels) == pytest.approx(2000 * shares[name], abs=50)
        assert sorted(n for n in labels if n < 1400) == few.split(shares)[name].column("cls")


def test_views_with_transforms_of_their_own(ds):
    labels = ds.select([4, 5]).with_transforms(["PIL", to_tuple("cls")])
    raw = ds.with_transforms(None)
    ds.add_transform(to_tuple("txt"))
    assert (labels[0], labels.select([1])[0], ds[4]) == ((4,), (5,), ("sample 4",))
    assert raw[4][".cls"].read() == b"4"


def test_fingerprints_are_those_of_release_1(ds):
    assert ds.select([9, 2, 4]).layout.fingerprint == "11e3324c151caf5a78cb3297cb3aba7d"


@pytest.mark.parametrize("shuffled, most_bytes", [(True, 4.1), (False, 0.15)])
def test_a_pickle_is_compact_and_needs_no_file(shuffled, most_bytes, here, cache):
    (entry,) = write_shards(here, [1000])
    large, rng = ShardListDataset([entry] * 300), np.random.default_rng(0)
    view = large.select(rng.permutation(300_000) if shuffled else rng.random(300_000) < 0.9)
    assert view.layout.lengths.sum() == len(view)
    (here / "view.pickle").write_bytes(data := pickle.dumps(view))
    assert len(data) < most_bytes * 300_000 + 30_000
    shutil.rmtree(cache)
    code = "import pickle; print(pickle.load(open('view.pickle', 'rb'))[-7]['__index__'])"
    assert int(run_python(code).stdout) == view.indices[-7]
    assert np.array_equal(pickle.loads(data).indices, view.indices)


def test_a_mask_indexed_by_keys_must_be_in_their_order(ds):
    frame = require("pandas").DataFrame({"n": range(12)}, index=ds.column("__key__"))
    assert ds.select(frame["n"] > 9).column("cls") == [10, 11]
    with pytest.raises(ValueError, match="not the samples' keys in their order"):
        ds.select(frame[::-1]["n"] > 9)


@pytest.mark.parametrize("make", [lambda ds: ds.split({"a": 1})["a"], lambda ds: ds.select(["a"])])
def test_a_view_by_key_refuses_a_shard_with_other_keys(make):
    view = make(ShardListDataset([write_tar("0.tar", [("a.cls", b"1"), ("b.cls", b"2")])]))
    write_tar("new.tar", [("a.cls", b"3"), ("b.cls", b"4")]).replace("0.tar")
    assert pickle.loads(pickle.dumps(view))[0][".cls"] == 3
    write_tar("new.tar", [("b.cls", b"2"), ("a.cls", b"1")]).replace("0.tar")
    for each in view, pickle.loads(pickle.dumps(view)):
        with pytest.raises(ShardError, match="other keys, or another order"):
            each[0]
