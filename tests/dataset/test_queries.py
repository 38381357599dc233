"""Keys, columns, `having` and views."""

import numpy as np
import pytest
from helpers import write_shards, write_tar

from wids import SampleError, ShardListDataset, WidsError, to_tuple


@pytest.fixture
def ds(tmp_path):
    return ShardListDataset(write_shards(tmp_path, [30, 0, 40, 30]))


@pytest.fixture
def videos(tmp_path):
    names = ["a.mp4", "a.cls", "b.cls", "c.WEBM", "c.cls", "d.mp4"]
    paths = [
        write_tar(tmp_path / f"{n}.tar", [(name, b"%d" % n) for name in names]) for n in (0, 1)
    ]
    return ShardListDataset(paths)


def test_keys(ds):
    assert [ds.index_of(f"s{i:06}") for i in range(100)] == list(range(100))
    assert ds["s000077"] == ds[77]
    with pytest.raises(KeyError, match="No sample has the key 's1'") as raised:
        ds["s1"]
    assert isinstance(raised.value, WidsError)


def test_a_look_up_opens_only_the_shard_that_has_the_key(ds):
    ds.index_of("s000000")
    ds.close()
    before = ds.get_stats().misses
    assert (ds.index_of("s000099"), ds.get_stats().misses - before) == (99, 1)


def test_a_key_in_several_shards_lists_them(videos):
    with pytest.raises(WidsError, match=r"2 samples.*0\.tar \(index 1\), .*1\.tar \(index 5\)"):
        videos["b"]
    assert videos.select([7, 5]).index_of("b") == 1


def test_column(ds):
    assert ds.column("CLS") == list(range(100))
    assert ds.column(".png;cls", [99, 0, -2, 0]) == [99, 0, 98, 0]
    assert ds.column("__key__") == [sample["__key__"] for sample in ds]
    assert ds.column("__key__", [71, 3]) == ["s000071", "s000003"]
    assert ds.column("cls", []) == ds.column("__key__", []) == []
    with pytest.raises(ValueError, match="one field"):
        ds.column("cls txt")


def test_column_decodes_whatever_the_dataset_returns(tmp_path):
    entries = write_shards(tmp_path, [3])
    for options in [
        {"transformations": None},
        {"transformations": to_tuple("txt")},
        {"fields": "txt"},
    ]:
        assert ShardListDataset(entries, **options).column("cls") == [0, 1, 2]


def test_a_column_with_a_gap_is_an_error_with_the_remedy(videos):
    with pytest.raises(SampleError, match=r"0\.tar, key 'd'.*no field 'cls'.*having"):
        videos.column("cls")
    assert videos.column("cls", videos.having("cls")) == [0, 0, 0, 1, 1, 1]


def test_having_reads_no_sample(videos):
    assert videos.having("mp4") == [0, 3, 4, 7]
    assert videos.having("mp4;webm .cls") == [0, 2, 4, 6]
    assert videos.having("wav") == []
    assert videos.get_stats().accesses == 0


def test_a_view_is_a_dataset(ds):
    view = ds.select([80, 5, -1, 31, 5])
    assert [sample["__index__"] for sample in view] == view.column("cls") == [80, 5, 99, 31, 5]
    assert (len(view), view[-2], view["s000099"]) == (5, ds[31], ds[99])
    assert view.__getitems__([3, 0]) == list(view.select([3, 0])) == [ds[31], ds[80]]
    assert (view.column("cls", [2]), view.having("txt")) == ([99], [0, 1, 2, 3, 4])
    with pytest.raises(KeyError, match="not in this selection"):
        view["s000000"]
    with pytest.raises(IndexError):
        view[5]
    assert list(ds.select([])) == []


def test_a_mask_selects_where_it_is_true(ds):
    assert ds.select(np.array(ds.column("cls")) % 40 == 1).column("cls") == [1, 41, 81]
    with pytest.raises(TypeError, match="mask of length 100"):
        ds.select([True, False])


def test_samplers_see_a_view_shard_by_shard(ds):
    view = ds.select([80, 5, 99, 31, 6])
    assert view.lengths == [2, 0, 1, 2]
    assert view.column("cls", view.layout.order) == [5, 6, 31, 80, 99]
    assert (
        len({ds.layout.fingerprint, view.layout.fingerprint, ds.select([5]).layout.fingerprint})
        == 3
    )


def test_a_view_follows_its_datasets_transforms_until_it_has_its_own(ds):
    view, other = ds.select([7]), ds.select([8])
    assert isinstance(view, ShardListDataset) and view[0][".cls"] == 7
    ds.add_transform(to_tuple("cls"))
    assert view[0] == (7,)
    view.add_transform(sum)
    assert (view[0], view.select([0])[0], other[0], ds[7]) == (7, 7, (8,), (7,))
    assert view.get_shard(0)[1] == 7 and view.cum_lengths.tolist() == [1, 1, 1, 1]
