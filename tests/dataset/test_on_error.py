import pytest
from helpers import write_shards, write_tar

from wids import SampleError, ShardError, ShardListDataset


@pytest.fixture
def path(tmp_path):
    """Samples 3 and 4 are broken."""
    members = [(f"k{n}.json", b"{oops" if n in (3, 4) else b"%d" % n) for n in range(10)]
    return write_tar(tmp_path / "x.tar", members)


def single(ds, index):
    return ds[index]


def batched(ds, index):
    return ds.__getitems__([0, index])[1]


def iterated(ds, index):
    return next(iter(ds.select([index])))


@pytest.mark.parametrize("read", [single, batched, iterated])
@pytest.mark.parametrize("transformations", ["PIL", [dict, "PIL"]])
def test_the_default_names_shard_key_and_field(path, read, transformations):
    with pytest.raises(SampleError, match=r"x\.tar, key 'k3'.*'\.json'.*JSONDecodeError") as raised:
        read(ShardListDataset(path, transformations=transformations), 3)
    error = raised.value
    assert (error.shard, error.key, error.field, error.index) == (str(path), "k3", ".json", 3)
    assert isinstance(error.__cause__, ValueError)


@pytest.mark.parametrize("read", [single, batched])
def test_replace_is_deterministic_logged_and_counted(path, read, caplog):
    ds = ShardListDataset(path, on_error="replace")
    sample = read(ds, 3)
    assert sample[".json"] == sample["__index__"] != 3
    assert ds.get_stats().replaced == 1 and "key 'k3'" in caplog.text
    assert ShardListDataset(path, on_error="replace")[3] == sample
    assert len(list(ds)) == 10


def test_a_view_borrows_only_from_itself(path):
    view = ShardListDataset(path, on_error="replace").select([9, 4, 3])
    samples = [view[1], view[2], *view.__getitems__([1, 2]), *view]
    assert {sample[".json"] for sample in samples} == {9}


def test_replace_leaves_a_shard_that_is_all_bad(path, tmp_path):
    bad = write_tar(tmp_path / "bad.tar", [(f"b{n}.json", b"{") for n in range(3)])
    assert ShardListDataset([bad, path], on_error="replace")[0]["__shard__"] == str(path)
    with pytest.raises(SampleError, match=r"key 'b0'.*No replacement"):
        ShardListDataset(bad, on_error="replace")[0]


@pytest.mark.parametrize("read", [single, batched])
def test_a_handler_gives_the_sample_or_raises(path, read):
    assert read(ShardListDataset(path, on_error=lambda error: error.key), 4) == "k4"
    with pytest.raises(ZeroDivisionError):
        read(ShardListDataset(path, on_error=lambda error: 1 / 0), 4)


@pytest.mark.parametrize("handler", [lambda error: None, lambda error: True, lambda error: [][0]])
def test_a_handler_cannot_lose_a_sample_quietly(path, handler):
    with pytest.raises(SampleError, match=r"key 'k3'.*Then on_error"):
        list(ShardListDataset(path, on_error=handler))


def pipeline(sample):
    sample[".cls"] += 1


def off_the_end(sample):
    return [sample][sample[".cls"]]


def exhausted(sample):
    return next(iter([]))


@pytest.mark.parametrize(
    "transform, message",
    [
        (pipeline, "pipeline returned None"),
        (off_the_end, "off_the_end raised IndexError"),
        (exhausted, "exhausted raised StopIteration"),
    ],
)
def test_a_failing_transform_is_named_and_ends_no_loop(tmp_path, transform, message):
    ds = ShardListDataset(write_shards(tmp_path, [3])).add_transform(transform)
    for read_all in (list, lambda ds: ds.__getitems__([0, 1, 2])):
        with pytest.raises(SampleError, match=message):
            read_all(ds)


def test_replace_covers_transforms_but_not_broken_shards(tmp_path):
    (entry,) = write_shards(tmp_path, [3])
    ds = ShardListDataset([entry], on_error="replace").add_transform(off_the_end)
    assert [sample[".cls"] for sample in ds] == [0, 0, 0]
    with pytest.raises(ShardError):
        ShardListDataset([entry | {"nsamples": 4}], on_error="replace")[0]


def test_replacements_come_from_the_same_shard_first(tmp_path):
    entries = write_shards(tmp_path / "others", [200] * 3)
    members = [(f"k{n}.json", b"{" if n % 10 == 3 else b"0") for n in range(100)]
    bad = write_tar(tmp_path / "bad.tar", members)
    ds = ShardListDataset([bad, *entries], on_error="replace")
    assert {ds[index]["__shard__"] for index in range(3, 100, 10)} == {str(bad)}


class Wrapped(ShardListDataset):
    def __getitem__(self, index):
        return super().__getitem__(int(index))


@pytest.mark.parametrize("kind", [ShardListDataset, Wrapped])
def test_a_view_and_a_dataset_that_its_transform_reads_each_keep_to_themselves(path, kind):
    side = ShardListDataset(path, on_error="replace")
    alone = side[3][".json"]
    ds = kind(path, on_error="replace").add_transform(lambda s: (s[".json"], side[3][".json"]))
    view = ds.select([3, 9 if alone != 9 else 8])
    assert {view[0], *view.__getitems__([0]), *view} == {(view.indices[1], alone)}
