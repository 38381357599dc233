"""`derive` and `export`."""

import signal
import subprocess
import sys
import tarfile
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import fields_of, require, wait_until, write_shards, write_tar
from servers import FaultyServer

import wids
from wids import SampleError, ShardError, ShardListDataset


@pytest.fixture
def ds(here):
    return ShardListDataset(write_shards(here / "data", [3, 0, 5, 4]))


# A lambda, so that Dask sends its code: its workers cannot import this file.
squared = lambda sample: {"npy": np.full(2, sample[".cls"] ** 2)}  # noqa: E731


def members_of(folder):
    found = []
    for path in sorted(Path(folder).glob("*.tar")):
        with tarfile.open(path) as tar:
            found.append([(each.name, tar.extractfile(each).read()) for each in tar])
    return found


def test_derive_writes_a_side_shard_for_each_shard(ds):
    side = wids.derive(ds.select([9, 1, 2, 9]), squared, "side")
    assert [Path(entry["url"]).name for entry in side.shards] == ["shard-000.tar", "shard-003.tar"]
    assert ds.join(side, missing="drop").batch(range(3))[".npy"][:, 0].tolist() == [1, 4, 81]
    assert wids.verify("side/shardindex.json").findings == []


def test_derive_by_batches_gives_the_same_bytes(ds):
    sizes = []

    def by_batch(batch):
        sizes.append(len(batch[0]))
        return {"npy": np.stack([batch[0] ** 2] * 2, axis=1)}

    labels = ds.with_transforms(["PIL", wids.to_tuple("cls")])
    wids.derive(labels, by_batch, "batches", batch_size=4)
    with ThreadPoolExecutor(2) as threads:
        wids.derive(ds, squared, "samples", executor=threads)
    assert members_of("batches") == members_of("samples") and sizes == [3, 4, 1, 4]


def test_derive_names_the_sample_that_fails(ds):
    for function, size, message in [
        (
            lambda sample: {"cls": 1 // (sample[".cls"] - 4)},
            None,
            "'s000004'.*ZeroDiv.*derive.py, line",
        ),
        (lambda sample: None, None, "must return fields"),
        (lambda sample: {"txt": 5}, None, "'s000000'.*'txt' cannot be encoded"),
        (lambda batch: {"cls": [1]}, 2, "2 values under 'cls'"),
        (lambda batch: {"json": {"w": [1, 2], "h": [3, 4]}}, 2, "2 values under 'json'"),
    ]:
        with pytest.raises(SampleError, match=message):
            wids.derive(ds, function, "side", batch_size=size)
    assert sorted(path.name for path in Path("side").iterdir()) == [".wids", "shard-000.tar"]


def test_derive_stores_no_substitute_under_a_bad_samples_key():
    shard = write_tar("a.tar", [("a.cls", b"1"), ("b.cls", b"x")])
    with pytest.raises(SampleError, match="key 'b'"):
        wids.derive(ShardListDataset(shard, on_error="replace"), squared, "side")


def test_derive_overwrites_nothing(ds):
    with pytest.raises(FileExistsError, match="own shards"):
        wids.derive(ds, squared, "data")
    wids.derive(ds.select([0, 5]), squared, "side")
    with pytest.raises(ShardError, match="derived from other samples"):
        wids.derive(ds, squared, "side")
    with pytest.raises(FileExistsError, match="describes other shards"):
        wids.derive(ds.select([11]), squared, "side")


def test_shards_of_one_name_and_dotted_keys():
    paths = [write_tar(f"{n}/0.tar", [(f"v1.{n}.cls", b"%d" % n)]) for n in (2, 3)]
    ds = ShardListDataset(paths, key_dot="last")
    assert ds.join(wids.derive(ds, squared, "side")).batch([0, 1])[".npy"][:, 0].tolist() == [4, 9]
    assert wids.export(ds, "out/%d.tar", maxcount=2).column("__key__") == ["v1.2", "v1.3"]


KILLED = """
import pathlib, time, numpy, wids
def slow(sample):
    if sample[".cls"] == 6:
        pathlib.Path("stuck").touch()
        time.sleep(100)
    return {"npy": numpy.full(2, sample[".cls"] ** 2)}
wids.derive(wids.ShardListDataset("data"), slow, "side")
"""


def test_a_killed_derive_resumes(ds, here):
    with subprocess.Popen([sys.executable, "-c", KILLED]) as process:
        wait_until(lambda: Path("stuck").exists() or process.poll() is not None)
        process.send_signal(signal.SIGKILL)
    assert [path.name for path in here.glob("side/[!.]*")] == ["shard-000.tar"]
    assert list(here.glob("side/.*.tmp"))
    kept = Path("side/shard-000.tar").stat().st_ino
    seen = []
    side = wids.derive(ds, lambda sample: seen.append(sample[".cls"]) or squared(sample), "side")
    assert seen == list(range(12))  # the first three only to compare
    assert Path("side/shard-000.tar").stat().st_ino == kept
    assert not list(here.glob("side/.*.tmp"))
    assert [array[0] for array in ds.join(side).column("npy")] == [i * i for i in range(12)]


def test_export_copies_bytes_in_the_views_order():
    odd = [("d/é.JSON", b'{ "a" :1}'), ("d/é.txt.gz", b"not gzip"), ("k" * 200 + ".cls", b"007")]
    ds = ShardListDataset([write_tar("a.tar", odd), write_tar("b.tar", [("b.cls", b"")])])
    exported = wids.export(ds.select([2, 1, 0]).add_transform(str), "out/part-%02d.tar")
    assert members_of("out") == [[("b.cls", b""), odd[2]], odd[:2]]
    assert exported.lengths == [2, 1] and exported[1][".cls"] == 7
    with pytest.raises(FileExistsError, match="replaces nothing"):
        wids.export(ds, "out/part-%02d.tar")
    with pytest.raises(ShardError, match="2 of its samples have the key 'b'"):
        wids.export(ds.select([2, 2]), "twice/%d.tar", maxcount=5)
    assert not list(Path("twice").iterdir())


def joined_view(ds, **options):
    table = pa.table({"key": ds.column("__key__"), "score": [None, *range(1, 12)]})
    return ds.join(table).join(wids.derive(ds, squared, "side", **options)).select([11, 0, 5, 6])


def check_copy(exported, view):
    raw = [list(map(fields_of, each.with_transforms(None))) for each in (exported, view)]
    assert raw[0] == raw[1] and set(raw[0][0]) == {".cls", ".txt", ".npy", "score"}


def test_export_keeps_joined_data(ds):
    view = joined_view(ds)
    check_copy(wids.export(view, "out/%d.tar", maxcount=1), view)


@pytest.mark.xfail(
    pa.__version__.startswith("25."),
    reason="pyarrow 25 cannot read missing vectors from Parquet",
    raises=wids.JoinError,
    strict=True,
)
def test_export_keeps_the_types_of_columns_and_replaced_values(ds):
    vectors = pa.FixedSizeListArray.from_arrays(np.float32([1, 2]), 2)
    table = pa.table({"key": ["s000001"], "txt": ["new"], "clip": vectors})
    exported = wids.export(ds.join(table, missing="keep", replace=True), "out/%d.tar")
    assert exported.column("txt", [0, 1, 2]) == ["sample 0", "new", "sample 2"]
    assert exported.having("clip") == [1] and exported[1]["clip"].dtype == np.float32


def test_export_on_processes(ds):
    view = joined_view(ds)
    with ProcessPoolExecutor(2) as processes:
        check_copy(wids.export(view, "out/%d.tar", maxcount=2, executor=processes), view)


def test_on_a_dask_cluster_and_to_minio(ds, scheduler_address, s3):
    with require("distributed").Client(scheduler_address) as client:
        executor, folder = client.get_executor(), f"s3://bucket/{uuid.uuid4().hex}"
        view = joined_view(ds, executor=executor)
        options = {"executor": executor, "storage_options": s3}
        check_copy(wids.export(view, f"{folder}/part-%05d.tar", maxcount=3, **options), view)
        assert wids.verify(f"{folder}/shardindex.json", storage_options=s3).findings == []
        side = wids.derive(view, lambda x: {"a.cls": x[".npy"][0]}, f"{folder}/side", **options)
        assert side.column("a.cls") == [0, 25, 36, 121]
        with pytest.warns(UserWarning, match="another function"):
            side = wids.derive(view, lambda x: {"a.cls": 7}, f"{folder}/side", **options)
        assert side.column("a.cls") == [0, 25, 36, 121]


def test_output_goes_to_the_endpoint_of_the_input(ds, s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")  # where it would go otherwise
    folder = f"s3://bucket/{uuid.uuid4().hex}"
    remote = wids.export(ds, f"{folder}/%d.tar", storage_options=s3)
    assert len(wids.derive(remote, squared, f"{folder}/side")) == 12


def test_a_remote_dataset_with_published_columns_on_processes(ds):
    wids.create_descriptor("data", "data/d.json", table="cls")
    Path("data/new.csv").write_text("cls,txt\n" + "".join(f"{i}.0,new {i}\n" for i in range(12)))
    with FaultyServer("data") as server, ProcessPoolExecutor(2) as processes:
        remote = ShardListDataset(f"{server.url}/d.json")
        view = remote.join(f"{server.url}/new.csv", on="cls", replace=True).select([11, 2])
        assert not server.shard_requests()
        wids.export(view, "out/%d.tar", maxcount=1, executor=processes)
    assert ShardListDataset("out").column("txt") == ["new 11", "new 2"]


def test_derive_resumes_only_on_the_same_values(here):
    def upper(caption, joined=None):
        ds = ShardListDataset([write_tar("a.tar", [("0.txt", caption)])])
        if joined:
            ds = ds.join(pa.table({"key": ["0"], "note": [joined]}))
        side = wids.derive(ds, lambda x: {"up.txt": str(x).upper()}, f"side-{bool(joined)}")
        return side[0][".up.txt"]

    first = upper(b"cat")
    assert upper(b"cat") == first  # written anew, with the same bytes
    with pytest.raises(ShardError, match="changed since"):
        upper(b"dog")
    assert upper(b"cat", "old") == upper(b"cat", "old")
    with pytest.raises(ShardError, match="changed since"):
        upper(b"cat", "new")


def test_derive_notices_another_function(ds):
    wids.derive(ds, squared, "side")
    with pytest.raises(ShardError, match=r"\['.npy'\], but the function gives \['.cls'\]. Delete"):
        wids.derive(ds, lambda sample: {"cls": 1}, "side")
    for function, found in [
        (lambda sample: {"npy": np.full(2, sample[".cls"] ** 3)}, "value for '.npy' of 's000002'"),
        (lambda sample: {"npy": np.random.default_rng().random(3)}, "size for '.npy'"),
    ]:
        with pytest.warns(UserWarning, match=found) as caught:
            assert wids.derive(ds, function, "side")[2][".npy"][0] == 4
        assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batch_size", [None, 2])
def test_derive_resumes_with_a_random_function_and_with_a_rewritten_one(ds, batch_size):
    rng = np.random.default_rng(0)

    def noisy(given):
        labels = given[".cls"]
        return {"Noise.NPY": rng.random((*np.shape(labels), 3)), ".same.cls": labels}

    wids.derive(ds, noisy, "side", batch_size=batch_size)
    before = members_of("side")
    Path("side/shard-003.tar").unlink()
    wids.derive(ds, lambda given: noisy(given), "side", batch_size=batch_size)
    assert members_of("side")[:2] == before[:2] and len(members_of("side")) == 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(20))
def test_derive_resumes_with_a_function_that_seldom_varies(here, seed):
    ds = ShardListDataset([write_tar("a.tar", [(f"{n}.txt", b"cat") for n in range(8)])])
    rng = np.random.default_rng(seed)

    def drop_some_captions(sample):
        return {"new.txt": "" if rng.random() < 0.1 else sample[".txt"]}

    first = wids.derive(ds, drop_some_captions, "side").column("new.txt")
    assert wids.derive(ds, drop_some_captions, "side").column("new.txt") == first


def test_derive_refuses_keys_that_other_samples_have(here):
    cats = write_tar("a.tar", [("0.cls", b"1"), ("1.cls", b"2")])
    ds = ShardListDataset([cats, write_tar("b.tar", [("0.cls", b"3")])])
    with pytest.raises(SampleError, match="'0', belong to several"):
        wids.derive(ds.select([0]), squared, "side")
    assert len(wids.derive(ds.select([1]), squared, "side")) == 1


@pytest.mark.parametrize("batch_size", [None, 2])
def test_derive_reads_each_sample_once(ds, batch_size):
    joined = ds.join(pa.table({"key": ds.column("__key__"), "n": range(12)}))
    wids.create_descriptor("data", "data/d.json")
    with FaultyServer("data") as server:
        remote = ShardListDataset(f"{server.url}/d.json", remote="range").join(joined, prefix="b")
        wids.derive(remote, lambda x: {"cls": x[".cls"]}, "side", batch_size=batch_size)
        assert remote.get_stats().accesses == 12
        # With a join, only the hash can vouch for the side shards.
        side = wids.derive(remote, lambda x: {"cls": x[".cls"]}, "side")
        assert side.column("cls") == list(range(12))


def test_export_writes_new_captions_as_members(ds):
    captions = pa.table({"key": ["s000001"], "txt": ["new"]})
    wids.export(ds.join(captions, missing="keep", replace=True).select([0, 1]), "out/%d.tar")
    assert [data for _, data in members_of("out")[0]] == [b"0", b"sample 0", b"1", b"new"]
    assert not list(Path("out").glob("*.parquet"))
