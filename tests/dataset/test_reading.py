"""`ds[i]`, batches and transforms."""

import copy
import io
import pickle
import tracemalloc

import numpy as np
import pytest
from helpers import fields_of, tar_bytes, text_of, write_shards, write_tar

from wids import ShardError, ShardListDataset


@pytest.fixture
def entries(tmp_path):
    return write_shards(tmp_path, [3, 0, 4, 1])


@pytest.fixture
def ds(entries):
    return ShardListDataset(entries)


def test_a_sample_is_a_plain_dict_of_plain_values(ds, entries):
    sample = ds[np.int32(4)]
    assert sample == {
        ".cls": 4,
        ".txt": text_of(4),
        "__key__": "s000004",
        "__dataset__": "dataset",
        "__index__": 4,
        "__shard__": entries[2]["url"],
        "__shardindex__": 1,
    }
    assert type(sample) is dict and type(len(ds)) is int
    assert {type(value) for value in sample.values()} == {int, str}


@pytest.mark.parametrize(
    "counts", [[3, 3, 1], [3, 3, 0], [3, 3, 4], [0, 0, 2], [1, 3], [0]], ids=str
)
def test_every_index_finds_its_shard(tmp_path, counts):
    ds = ShardListDataset(write_shards(tmp_path, counts))
    assert [ds[i][".cls"] for i in range(len(ds))] == ds.column("cls") == list(range(sum(counts)))


@pytest.mark.parametrize("options", [{}, {"fields": "txt"}, {"fields": "png"}], ids=str)
def test_large_batches_over_shards_of_every_kind(tmp_path, entries, options):
    mixed = write_tar(tmp_path / "mixed.tar", [("a.txt", b"a"), ("bb.cls", b"1"), ("bb.txt", b"")])
    # Its last member is empty and lies at the very end of its map.
    (tmp_path / "page.tar").write_bytes(tar_bytes([("a.cls", b"1" * 900), ("a.txt", b"")])[:4096])
    page = {"url": tmp_path / "page.tar", "filesize": 4096}
    ds = ShardListDataset([*entries, mixed, page], **options)
    order = list(range(len(ds))) * 20
    assert ds.__getitems__(order) == [ds[i] for i in order]


def test_negative_indices_count_from_the_end_of_the_dataset(ds):
    assert (ds[-1], ds[-8]) == (ds[7], ds[0])
    assert ds.__getitems__([-1, 0]) == [ds[7], ds[0]]


@pytest.mark.parametrize("index", [8, -9, 10**30])
def test_out_of_range(ds, index):
    with pytest.raises(IndexError, match="8 samples"):
        ds[index]
    with pytest.raises(IndexError, match="8 samples"):
        ds.__getitems__([0, index])


@pytest.mark.parametrize("index", [1.0, None, slice(2), [1, 2]])
def test_what_is_no_index(ds, index):
    with pytest.raises(TypeError, match="integer"):
        ds[index]


def test_batches_and_iteration_equal_single_reads(ds):
    order = [7, 0, 3, 3, 5]
    singles = [ds[i] for i in order]
    assert ds.__getitems__(order) == ds.__getitems__(np.array(order, np.uint8)) == singles
    assert ds.__getitems__([sample["__key__"] for sample in singles]) == singles
    assert ds.__getitems__([]) == []
    assert list(ds) == [ds[i] for i in range(8)]
    with pytest.raises(TypeError):
        ds.__getitems__([0.5])


class Labels(ShardListDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)[".cls"] * 10


class Twice(Labels):
    def __len__(self):
        return 2 * self.total_length

    def __getitem__(self, index):
        return super().__getitem__(index // 2)


def test_a_subclasss_getitem_is_honoured_everywhere(entries):
    ds = Labels(entries)
    assert ds.__getitems__([1, 5]) == list(ds.select([1, 5])) == [10, 50]
    assert list(ds) == list(range(0, 80, 10))
    assert Twice(entries).__getitems__([15, 2]) == [70, 10]


class Forgiving(ShardListDataset):
    def __getitem__(self, index):
        try:
            return super().__getitem__(index)[".cls"]
        except ShardError:
            return -1


def test_a_subclass_can_handle_a_bad_shard_in_a_batch(entries, tmp_path):
    assert Forgiving([*entries, (tmp_path / "gone.tar", 1)]).__getitems__([2, 8]) == [2, -1]


@pytest.mark.parametrize("transformations", [None, []])
def test_raw_values_are_real_bytesio(entries, transformations):
    value = ShardListDataset(entries, transformations=transformations)[2][".cls"]
    assert (type(value), value.read()) == (io.BytesIO, b"2")


def test_transforms_run_in_order_and_can_be_changed_after_use(entries):
    ds = ShardListDataset(entries, transformations=["PIL", lambda sample: sample[".cls"]])
    assert ds[3] == 3
    assert ds.add_transform(str) is ds and ds[3] == "3"
    ds.transformations.append(len)
    assert ds.__getitems__([3]) == [1]
    ds.transformations.clear()
    assert ds[3][".cls"].read() == b"3"
    ds.transformations = [dict, "numpy"]
    assert ds[3][".cls"] == pickle.loads(pickle.dumps(ds))[3][".cls"] == 3


def test_a_copy_has_its_own_transforms(ds):
    assert ds[0][".cls"] == 0
    other = copy.copy(ds).add_transform(len)
    assert (other[0], ds[0][".cls"], copy.deepcopy(other)[0]) == (7, 0, 7)


@pytest.mark.parametrize("fields", ["JSON png;jpg", [".json", "webp;.Jpg;txt"]])
def test_fields_reads_only_what_is_named(tmp_path, fields):
    members = [
        ("a.json", b"1"),
        ("a.JPG", b"j"),
        ("a.txt", b"t"),
        ("a.x.json", b"2"),
        ("b.json", b"3"),
    ]
    ds = ShardListDataset(write_tar(tmp_path / "x.tar", members), fields=fields, transformations=[])
    assert [fields_of(sample) for sample in ds] == [{".json": b"1", ".JPG": b"j"}, {".json": b"3"}]


def test_an_unwanted_member_is_not_even_copied(tmp_path):
    path = write_tar(tmp_path / "x.tar", [("a.mp4", bytes(8 << 20)), ("a.json", b"{}")])
    ds = ShardListDataset(path, fields="json")
    tracemalloc.start()
    assert fields_of(ds[0]) == {".json": {}}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def test_odd_keys_round_trip(tmp_path, monkeypatch):
    keys = ["it\udc92s", "k" * 121, "中文的名字"]
    write_tar(tmp_path / "lines-000000.tar", [(f"{key}.txt", b"x") for key in keys])
    monkeypatch.chdir(tmp_path)
    entries = [{"url": "lines-000000.tar", "nsamples": 3}]
    ds = ShardListDataset(entries, keep=True)
    assert [sample["__key__"] for sample in ds] == keys
    assert ds[0]["__key__"].encode(errors="surrogateescape") == b"it\x92s"
    assert [ds.index_of(key) for key in keys] == [0, 1, 2]
    assert ShardListDataset(entries, errors="latin-1")["it\x92s"]["__index__"] == 0
    with pytest.raises(ShardError, match=r"lines-000000\.tar.*encoding="):
        ShardListDataset(entries, errors="strict")[0]


def test_get_shard(ds, entries):
    shard, inner, entry = ds.get_shard(5)
    assert (len(shard), inner, entry) == (4, 2, entries[2])
    assert shard[inner][".cls"].read() == b"5"


def test_stats_close_and_lru_size(entries):
    for lru_size, misses in [(None, 2), (1, 4)]:
        ds = ShardListDataset(entries, lru_size=lru_size)
        assert [ds[i][".cls"] for i in (0, 3, 1, 4)] == [0, 3, 1, 4]
        assert ds.get_stats() == pickle.loads(pickle.dumps(ds.get_stats())) == (4, misses)
        ds.close()
        assert (ds[4][".cls"], ds.get_stats().misses) == (4, misses + 1)


@pytest.mark.parametrize(
    "option",
    [
        {"on_error": "skip"},
        {"remote": "yes"},
        {"io": "mmap"},
        {"check": "no"},
        {"duplicates": "all"},
        {"key_dot": "middle"},
        {"lru_size": 0},
        {"fields": []},
        {"cache_size": "lots"},
        {"cache_size": -1},
        {"transformations": "rgb8"},
    ],
    ids=str,
)
def test_bad_options_are_refused_at_once(entries, option):
    with pytest.raises(ValueError, match=next(iter(option))[:5]):
        ShardListDataset(entries, **option)


class Shorter(ShardListDataset):
    def __len__(self):
        return 3


class Batching(ShardListDataset):
    def __getitems__(self, indices):
        self.batches = getattr(self, "batches", 0) + 1
        return [sample[".cls"] for sample in super().__getitems__(indices)]


def test_other_overrides_are_honoured_by_loops_and_views(entries):
    assert [sample[".cls"] for sample in Shorter(entries)] == [0, 1, 2]
    ds = Batching(entries, on_error="replace")
    view = ds.select([5, 1])
    assert (view.__getitems__([1, 0]), view.batch([0]).tolist(), ds.batches) == ([1, 5], [5], 2)
