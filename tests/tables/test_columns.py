"""What each kind of column holds, on datasets and views."""

import gzip
import json
import pickle
import subprocess

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from helpers import write_shards, write_tar

import wids


def documents(folder, *shards):
    """One shard for each list of values. Bytes are stored as they are."""
    return wids.ShardListDataset([
        write_tar(folder / f"{number}.tar", [
            (f"k{number}-{row}.json", each if type(each) is bytes else json.dumps(each).encode())
            for row, each in enumerate(values)
        ])
        for number, values in enumerate(shards)
    ])  # fmt: skip


def scores(folder, *shards):
    return documents(folder, *([{"a": value} for value in values] for values in shards))


@pytest.mark.parametrize("io", ["map", "read"])
def test_rows_describe_samples(tmp_path, io):
    ds = wids.ShardListDataset(write_shards(tmp_path, [3, 0, 200, 1]), io=io)
    table = ds.table("__key__ cls .TXT txt@bytes __index__ __shard__ __shardindex__")
    assert table.to_pylist() == [
        {"cls": each[".cls"], ".TXT": each[".txt"], "txt@bytes": len(each[".txt"])}
        | {name: each[name] for name in ("__key__", "__index__", "__shard__", "__shardindex__")}
        for each in ds
    ]
    assert table.schema.types[:4] == [pa.string(), pa.int64(), pa.string(), pa.int64()]


@pytest.mark.parametrize("indices", [[8, 0, 4, 4], [7, 1, 8], [5], []])
def test_a_view_has_its_own_rows(tmp_path, indices):
    view = wids.ShardListDataset(write_shards(tmp_path, [3, 3, 3])).select(indices)
    for each in (view, pickle.loads(pickle.dumps(view))):
        assert each.table("cls __index__ __key__").to_pydict() == {
            "cls": indices,
            "__index__": indices,
            "__key__": [f"s{index:06}" for index in indices],
        }


def test_a_view_reads_only_its_shards(tmp_path):
    shards = write_shards(tmp_path, [3, 3])
    (tmp_path / "shard-000.tar").unlink()
    assert wids.ShardListDataset(shards).select([4]).table("cls")["cls"].to_pylist() == [4]


def test_absent_fields_are_null_and_alternatives_are_tried_in_order(tmp_path):
    members = [
        ("a.txt", b"x"),
        ("a.text", b"no"),
        ("b.cls", b"1"),
        ("c.TEXT", b"y"),
        ("c.id", b"07"),
    ]
    ds = wids.ShardListDataset(write_tar(tmp_path / "a.tar", members), fields="cls")
    assert ds.table("txt;text cls id id@bytes").to_pydict() == {
        "txt;text": ["x", None, "y"],
        "cls": [None, 1, None],
        "id": [None, None, b"07"],
        "id@bytes": [None, None, 2],
    }
    with pytest.warns(UserWarning, match="No sample has a value for the column 'jpg@width'"):
        assert ds.table("jpg@width").schema.types == [pa.int64()]


@pytest.mark.parametrize("extension", ["json", "meta.json.gz", "jsn", "mp", "msgpack"])
def test_paths(tmp_path, extension):
    values = [{"a": {"b": 1}, "list": [5, 6], "x.y": 2, 'p "q"': 3}, {"a": 7, "list": []}, {}]
    encode = msgspec.json.encode if "js" in extension else msgspec.msgpack.encode
    pack = gzip.compress if extension.endswith("gz") else bytes
    members = [(f"{at}.{extension}", pack(encode(value))) for at, value in enumerate(values)]
    ds = wids.ShardListDataset(write_tar(tmp_path / "a.tar", members))
    for paths, expected in [
        (["a.b", "list.0", "list.-1", r"x\.y"], [1, 5, 6, 2]),
        (['p "q"'], [3]),
    ]:
        table = ds.table([f"{extension}:{path}" for path in paths])
        assert list(table.to_pydict().values()) == [[first, None, None] for first in expected]


def test_json_as_python_writes_it(tmp_path):
    ds = documents(tmp_path, [b'{"a": Infinity}', b'\xef\xbb\xbf{"a": 2}', [1], None])
    assert ds.table("json:a")[0].to_pylist() == [float("inf"), 2, None, None]


@pytest.mark.parametrize(
    "first, second, kind",
    [
        (1, 0.5, pa.float64()),
        (None, "007", pa.string()),
        (2**53 + 1, -1, pa.int64()),
        (1, 2**64 - 1, pa.uint64()),
        ([], [1.5], pa.list_(pa.float64())),
        ([1], [0.5, None], pa.list_(pa.float64())),
        (
            {"x": 1, "y": None},
            {"y": "a", "x": 0.5},
            pa.struct({"x": pa.float64(), "y": pa.string()}),
        ),
    ],
)
def test_types_are_unified_within_and_between_shards(tmp_path, first, second, kind):
    for name, shards in {"one": [[first, second]], "two": [[first], [second]]}.items():
        column = scores(tmp_path / name, *shards).table("json:a")[0]
        assert (column.type, column.to_pylist()) == (kind, [first, second])


def test_objects_get_the_names_of_all_shards(tmp_path):
    column = documents(tmp_path, [{"b": 1}], [{}], [{"a": "x"}]).table("json")[0]
    assert column.to_pylist() == [
        {"b": 1, "a": None},
        {"b": None, "a": None},
        {"b": None, "a": "x"},
    ]


@pytest.mark.parametrize(
    "first, second",
    [
        (17, "017"),
        (0.5, True),
        (2**53 + 1, 0.5),
        (-1, 2**63),
        ([2**53 + 1], [0.5]),
        ({"x": 1}, {"x": "1"}),
        ([1], 1),
    ],
)
def test_no_value_is_changed_to_fit(tmp_path, first, second):
    with pytest.raises(wids.SampleError, match=r"0\.tar, key 'k0-2'.*does not fit.*'json:a'"):
        scores(tmp_path / "one", [first, None, second, first]).table("json:a")
    with pytest.raises(wids.WidsError, match=r"'json:a' is .* in .*0\.tar, but .* in .*2\.tar"):
        scores(tmp_path / "two", [first], [None], [second]).table("json:a")


def test_an_integer_past_64_bits_is_refused(tmp_path):
    with pytest.raises(wids.SampleError, match=r"key 'k0-0'.*64 bits"):
        scores(tmp_path, [2**64]).table("json:a")


@pytest.mark.parametrize("damaged", [b'{"a": 1', b"", b'{"a": 1}{"a": 2}', b'{"a": 1, "b": tru}'])
def test_a_damaged_member_is_named_and_a_view_can_leave_it_out(tmp_path, damaged):
    ds = documents(tmp_path, [{"a": 0}], [{"a": 1}, damaged, {"a": 3}])
    for each in (ds, ds.select([2])):
        with pytest.raises(wids.SampleError, match=r"1\.tar, key 'k1-1' \(index 2\)") as caught:
            each.table("json:a")
        assert (caught.value.index, caught.value.field) == (2, ".json")
    assert ds.select([3, 0, 1]).table("__key__ json:a")[1].to_pylist() == [3, 0, 1]


def test_sparse_members_are_measured_and_read_whole(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "u1", "fortran_order": False, "shape": (1 << 20,)}
        )
        size = file.truncate(file.tell() + (1 << 20))
    subprocess.run(["tar", "-Scf", "a.tar", "a.npy"], cwd=tmp_path, check=True)
    assert (tmp_path / "a.tar").stat().st_size < size
    table = wids.ShardListDataset(tmp_path / "a.tar").table("npy@bytes npy@length")
    assert table.to_pylist() == [{"npy@bytes": size, "npy@length": 1 << 20}]


def test_keys_that_are_not_utf8(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [("caf\udce9.cls", b"1"), ("猫.cls", b"2")])
    with pytest.raises(wids.ShardError, match='errors="latin-1"'):
        wids.ShardListDataset(shard).table("__key__")
    ds = wids.ShardListDataset(shard, errors="latin-1")
    assert ds.table("__key__")[0].to_pylist() == ["café", "猫"]


@pytest.mark.parametrize(
    "columns, advice",
    [
        ("", "Name columns"),
        ("__url__", "names no column"),
        ("json:", "names no column"),
        ("jpg", "jpg@width, jpg@height, jpg@bytes"),
        ("npy", "npy@length"),
        ("txt:a", "a path leads into"),
        ("flac@width", "only flac@seconds"),
    ],
)
def test_mistaken_names(tmp_path, columns, advice):
    with pytest.raises(ValueError, match=advice):
        wids.ShardListDataset(write_shards(tmp_path, [1])).table(columns)
