"""`lazy=` gives files in place of copies, by every way of reading."""

import io
import pickle

import numpy as np
import pytest
from helpers import fields_of, require, run_python, write_tar
from large_members import as_list, read_at, video, write_videos

import wids
from wids import MemberFile, ShardError, ShardListDataset

WAYS = {
    "ds[i]": lambda ds: [ds[i] for i in range(len(ds))],
    "__getitems__": lambda ds: ds.__getitems__(range(len(ds))),
    "iteration": list,
}


def contents(sample):
    """A sample's items in order, with the bytes of its files and those files' classes."""
    return [
        (name, (type(value), value.read()) if isinstance(value, io.IOBase) else value)
        for name, value in sample.items()
    ]


@pytest.mark.parametrize("read", WAYS.values(), ids=list(WAYS))
@pytest.mark.parametrize("fields", [None, "mp4", "txt;mp4 cls", "cls"])
def test_samples_differ_only_in_their_files(folder, opened, read, fields):
    names = "a.cls a.mp4 a.raw b.cls c.MP4 c.txt d.left.mp4 d.xmp4 d.cls e.mp4"
    write_tar(folder / "0.tar", [(name, b"%d" % at) for at, name in enumerate(names.split())])
    lazy, eager = read(opened(fields=fields, lazy="mp4")), read(opened(fields=fields))
    expected = [
        [(name, (MemberFile, v[1]) if name.lower().endswith(".mp4") else v) for name, v in sample]
        for sample in map(contents, eager)
    ]
    assert list(map(contents, lazy)) == expected


def test_batches_columns_and_tuples(shard, opened, route):
    ds, wanted = opened(lazy="bin", **route), [video(2), video(0)]
    batch = ds.batch([2, 0])
    assert list(batch) == [".cls", ".bin", "__key__", "__index__"]
    labels, files = ds.with_transforms(["PIL", wids.to_tuple("cls bin")]).batch([2, 0])
    assert batch[".cls"].tolist() == labels.tolist() == [2, 0]
    for column in (batch[".bin"], files, ds.column("bin", [2, 0])):
        assert [file.read() for file in column] == wanted


def test_a_lazy_field_is_not_decoded(folder, opened):
    np.save(buffer := io.BytesIO(), np.arange(3))
    write_tar(folder / "0.tar", [("a.npy", buffer.getvalue())])
    ds = opened(lazy="npy", transformations=["PIL", lambda sample: sample, wids.decode("rgb8")])
    for file in (ds[0][".npy"], ds.batch([0])[".npy"][0], next(iter(ds))[".npy"]):
        assert np.load(file).tolist() == [0, 1, 2]


@pytest.mark.parametrize("read", WAYS.values(), ids=list(WAYS))
def test_each_side_of_a_join_keeps_its_own(tmp_path, folder, opened, read):
    write_tar(folder / "0.tar", [("a.txt", b"old a"), ("b.txt", b"old b")])
    side = write_tar(tmp_path / "side.tar", [("b.txt", b"new b")])

    def texts(left, right, field=".txt", **options):
        joined = opened(lazy=left).join(ShardListDataset(side, lazy=right), **options)
        values = [sample[field] for sample in read(joined.select(range(len(joined))))]
        return [value if isinstance(value, str) else value.read() for value in values]

    assert texts("txt", None, replace=True, missing="keep") == [b"old a", "new b"]
    assert texts(None, "txt", replace=True, missing="keep") == ["old a", b"new b"]
    assert texts(None, "txt", ".new.txt", prefix="new", missing="drop") == [b"new b"]


def test_a_subclass_reads_its_batch_together(shard, opened, server):
    class Own(ShardListDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)

    opened(md5=True)
    samples = Own(f"{server.url}/d.json", lazy="bin").__getitems__([0, 1, 2])
    assert [sample[".cls"] for sample in samples] == [0, 1, 2]
    assert [request.sent for request in server.shard_requests()] == [513] * 3


def start_unless_second(sample):
    if sample[".cls"] == 1:
        raise ValueError("not a video")
    return sample[".bin"].read(9)


def test_on_error_meets_a_transforms_own_errors(shard, opened):
    ds = opened(lazy="bin", transformations=["PIL", start_unless_second], on_error="replace")
    assert ds[1] in (video(0)[:9], video(2)[:9])
    ds = opened(lazy="bin", transformations=ds.transformations, on_error=lambda error: error.key)
    assert list(ds) == ds.batch([0, 1, 2]) == [video(0)[:9], "b", video(2)[:9]]


@pytest.mark.parametrize("outcome", ["raised", "reworded", "dropped"])
def test_on_error_hides_no_fault_of_the_shard(shard, opened, outcome):
    def read(sample):
        try:
            return sample[".bin"].read()
        except ShardError:
            if outcome == "raised":
                raise
        return b"" if outcome == "dropped" else int("not a video")

    ds = opened(md5=True, lazy="bin", transformations=read, on_error="replace")
    with open(shard, "r+b") as file:
        file.seek(2_000_000)
        file.write(b"damage")
    with pytest.raises(ShardError, match="does not match its index"):
        ds[0]
    assert ds[1] == video(1)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_files_cross_from_workers(shard, opened, start):
    data = require("torch.utils.data")
    # A lambda, which only a fork can pass on, must not stop the files from coming back.
    options = {"rename": lambda name: name} if start == "fork" else {"md5": True, "remote": "range"}
    ds = opened(lazy="bin", **options)
    loader = data.DataLoader(
        ds, 2, num_workers=1, collate_fn=as_list, multiprocessing_context=start, timeout=120
    )
    found = [read_at(sample[".bin"], 2_000_000) for batch in loader for sample in batch]
    assert found == [video(seed)[2_000_000:2_001_000] for seed in range(3)]


def test_a_pickle_is_a_location_that_any_process_can_open(tmp_path, shard):
    entries = [{"url": f"{shard}.{number}", "nsamples": 3} for number in range(5000)]
    ds = ShardListDataset([*entries, {"url": str(shard), "nsamples": 3}])
    file = ds.open(-2, "bin")
    file.seek(2_000_000)
    (tmp_path / "file").write_bytes(pickled := pickle.dumps(file))
    assert len(pickled) < 5000
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).read(9).hex())"
    assert run_python(code, tmp_path / "file").stdout.strip() == video(1)[2_000_000:][:9].hex()


def test_writing_takes_the_whole_member(tmp_path, shard, opened):
    ds = opened(lazy="bin")
    with wids.ShardWriter(str(tmp_path / "written-%d.tar")) as writer:
        for sample in ds:
            sample[".bin"].read(5)
            writer.write(sample)
    exported = wids.export(ds, tmp_path / "exported" / "%d.tar")
    for copy in (exported, ShardListDataset(tmp_path / "written-0.tar")):
        assert list(map(fields_of, copy)) == list(map(fields_of, opened()))


def test_a_notebook_shows_lazy_fields(folder, opened):
    write_tar(folder / "0.tar", [("a.txt", b"a caption")])
    assert "a caption" in opened(lazy="txt")._repr_html_()


def test_lazy_names_fields(folder):
    with pytest.raises(TypeError, match='lazy="mp4 flac"'):
        ShardListDataset(write_videos(folder / "0.tar", size=1), lazy=True)
