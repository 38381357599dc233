"""What matches what, and the errors when it does not."""

import json
import os
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import fields_of, finish_prefetching, require, write_tar
from servers import FaultyServer

import wids
from wids import JoinError, SampleError, ShardListDataset, to_tuple
from wids.joins import lookup, matching

KEYS = [f"s{i:06}" for i in range(12)]


def scores(numbers=range(11, -1, -1)):
    return {"key": [f"s{i:06}" for i in numbers], "score": [i / 2 for i in numbers]}


def side_dataset(numbers, path="side/0.tar", field="seg.cls", **options):
    write_tar(path, [(f"s{i:06}.{field}", b"%d" % (100 + i)) for i in numbers])
    return ShardListDataset(path, **options)


def write_side_files(ds):
    for entry in ds.shards:
        pq.write_table(pa.table(scores()), entry["url"].replace(".tar", ".parquet"))


def replace_file(path, members):
    os.replace(write_tar("new.tar", members), path)
    time.sleep(0.06)  # longer than the pause after which open shards are looked at again


@pytest.mark.parametrize(
    "make",
    [
        pa.table,
        pa.record_batch,
        lambda columns: require("pandas").DataFrame(columns).sample(frac=1),
        lambda columns: require("pandas").DataFrame(columns).set_index("key"),
        lambda columns: require("pandas").DataFrame(columns).astype({"key": "category"}),
        lambda columns: require("polars").DataFrame(columns),
    ],
)
def test_tables_match_by_key(ds, make):
    joined = ds.join(make(scores()))
    assert fields_of(joined[5]) == {".cls": 5, ".txt": "sample 5", "score": 2.5}
    assert joined.batch(range(12))["score"].tolist() == [i / 2 for i in range(12)]
    assert "score" not in ds[5]


def test_a_side_dataset_is_decoded_and_measured(ds):
    joined = ds.join(side_dataset(range(13, -1, -1)))
    assert joined["s000004"][".seg.cls"] == 104
    assert joined.table("cls seg.cls seg.cls@bytes").to_pylist()[2] == {
        "cls": 2,
        "seg.cls": 102,
        "seg.cls@bytes": 3,
    }


def test_a_join_on_any_column(ds):
    write_tar("m.tar", [(f"{i}.json", b'{"owner": {"id": %d}}' % (i % 2)) for i in range(4)])
    owners = pa.table({"id": [1.0, 0.0, None, None], "town": ["Oslo", "Lima", "-", "-"]})
    joined = ShardListDataset("m.tar").join(owners, on="json:owner.id")
    towns = pa.table({"name": ["Lima", "Oslo"], "north": [False, True]})
    assert joined.join(towns, on="town", right_on="name").column("north") == [False, True] * 2
    by_label = side_dataset(range(-100, -88)).select(range(11, -1, -1))
    assert ds.join(by_label, on="cls", right_on="seg.cls").column("seg.cls") == list(range(12))


def test_text_is_no_number(here):
    ds = ShardListDataset(write_tar("a.tar", [("000017.cls", b"1"), ("17.cls", b"2")]))
    with pytest.raises(JoinError, match=r"'000017'.*numbers.*begins with 17.*dtype=str"):
        ds.join(pa.table({"key": [17], "a": [1]}))
    assert ds.join(pa.table({"key": ["17", "000017"], "a": [2, 1]})).column("a") == [1, 2]


def test_keys_that_are_long_or_not_utf_8(here):
    keys = ["é" * 40, "é" * 41, "a", "caf\udce9"]
    ds = ShardListDataset(write_tar("a.tar", [(f"{key}.cls", b"0") for key in keys]))
    members = [(f"{key}.txt", b"%d" % at) for at, key in enumerate(keys)]
    joined = ds.join(ShardListDataset(write_tar("b.tar", members[::-1])))
    assert joined.column("txt") == ["0", "1", "2", "3"]


def test_colliding_hashes_are_told_apart(ds, monkeypatch):
    monkeypatch.setattr(lookup, "_hashes", lambda values: np.zeros(len(values), np.uint64))
    assert ds.join(pa.table(scores([7, 99, 2])), missing="drop").column("score") == [1, 3.5]


def test_samples_with_no_match(ds):
    table = pa.table(scores([9, 1, 4]))
    with pytest.raises(JoinError, match=r"9 of 12 samples .*'s000000', 's000002'.*'s000009'"):
        ds.join(table)
    assert ds.join(table, missing="drop").column("cls") == [1, 4, 9]
    assert ds.select([9, 4]).join(table).column("score") == [4.5, 2]
    kept = ds.join(table, missing="keep")
    assert kept.batch([0, 1])["score"] == [None, 0.5] and kept.having("score") == [1, 4, 9]
    with pytest.raises(SampleError, match="no field 'score'"):
        kept.column("score")
    with pytest.warns(UserWarning, match="12 of 12 samples have no match"):
        assert len(ds.join(pa.table(scores([99])), missing="drop")) == 0


def test_repeated_keys_and_wrong_arguments(ds):
    with pytest.raises(JoinError, match=r"more than once .* such as 's000003'"):
        ds.join(pa.table(scores([*range(12), 3])))
    with pytest.raises(JoinError, match=r"no column '__key__' or 'key', only \['id'\]"):
        ds.join(pa.table({"id": KEYS}))
    with pytest.raises(JoinError, match="matches no file"):
        ds.join("nowhere/*.csv")
    with pytest.raises(ValueError, match="ShardListDataset"):
        ds.join("side/0.tar")
    with pytest.raises(ValueError, match="missing must be"):
        ds.join(ds, missing="skip")
    with pytest.raises(TypeError, match="not a dict"):
        ds.join(scores())


def test_a_name_on_both_sides(ds):
    captions = pa.table({"key": ["s000001"], "txt": ["new"]})
    for other in (captions, ds):
        with pytest.raises(JoinError, match=r"already have .*txt.*replace=True"):
            ds.join(other, missing="keep")
    replaced = ds.join(captions, missing="keep", replace=True)
    assert fields_of(replaced[1]) == {".cls": 1, ".txt": "new"}
    assert replaced.column("txt", [0, 1]) == ["sample 0", "new"]
    assert replaced.table("txt")["txt"][:2].to_pylist() == ["sample 0", "new"]
    assert ds.join(captions, missing="keep", prefix="new_")[1]["new_txt"] == "new"
    assert ds.join(ds, prefix="old")[3][".old.cls"] == 3


def test_fields_narrows_a_side_that_it_names(ds):
    table = pa.table(scores() | {"caption": KEYS})

    def read(fields):
        return list(fields_of(ShardListDataset(ds.shards, fields=fields).join(table)[0]))

    assert read("cls") == [".cls", "score", "caption"]
    assert read("cls score") == [".cls", "score"]
    assert read("caption;txt") == ["caption"]


def test_columns_keep_their_values(ds):
    vectors = pa.FixedSizeListArray.from_arrays(np.arange(24, dtype=np.float32), 2)
    joined = ds.join(pa.table({"key": KEYS, "jpg": [b"no image"] * 12, "clip": vectors}))
    assert joined[1]["jpg"] == next(iter(joined))["jpg"] == b"no image"
    clip = joined.batch(range(1, 7))["clip"]
    assert (clip.dtype, clip.shape, clip[0].tolist()) == (np.float32, (6, 2), [2, 3])


def test_on_error_covers_joined_fields(ds):
    members = [(f"{key}.a.cls", b"x" if key == "s000004" else b"1") for key in KEYS]
    side = ShardListDataset(write_tar("side.tar", members))
    with pytest.raises(SampleError, match=r"key 's000004'.*'\.a\.cls' cannot be decoded"):
        ds.join(side)[4]
    view = ShardListDataset(ds.shards, on_error="replace").join(side).select([4, 6])
    assert view.with_transforms(["PIL", to_tuple("cls a.cls")]).__getitems__([0]) == [(6, 1)]


def test_iteration_reads_few_large_joined_members_at_a_time(ds):
    side = ShardListDataset(write_tar("side.tar", [(f"{k}.bin", bytes(6 << 20)) for k in KEYS]))
    for number, sample in enumerate(ds.join(side)):
        assert sample[".cls"] == number and side.get_stats().accesses <= number + 2


def test_previews_show_joined_data(ds, here):
    joined = ds.join(pa.table({"key": KEYS, "note": ["<b>new"] * 12})).join(side_dataset(range(12)))
    wids.preview(joined, "page.html")
    for page in (joined._repr_html_(), (here / "page.html").read_text()):
        assert "&lt;b&gt;new" in page and ".seg.cls" in page
    assert wids.summarize(joined.select([3])).joined == [".seg.cls", "note"]


def test_a_subclass_sees_joined_data(ds):
    class Doubling(ShardListDataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)["score"]

    assert list(Doubling(ds.shards).select([7, 2]).join(pa.table(scores()))) == [7, 2]


@pytest.mark.parametrize("on", ["__key__", "cls"])
@pytest.mark.parametrize("per_shard", [False, True])
def test_a_replaced_shard_gets_its_own_matches(ds, on, per_shard):
    table = pa.table(scores() | {"number": range(11, -1, -1)})
    for entry in ds.shards:
        pq.write_table(table, entry["url"].replace(".tar", ".parquet"))
    right_on = "number" if on == "cls" else "key"
    joined = ds.join("{stem}.parquet" if per_shard else table, on=on, right_on=right_on)
    assert joined.column("score", [0, 1, 2]) == [0, 0.5, 1]
    replace_file("data/shard-000.tar", [(f"s{i:06}.cls", b"%d" % i) for i in (2, 9, 77)])
    assert [(each[".cls"], each["score"]) for each in joined.select([0, 1])] == [(2, 1), (9, 4.5)]
    assert joined[1]["score"] == joined.select([1]).table("score")["score"][0].as_py() == 4.5
    with pytest.raises(JoinError, match=r"1 of the 3 samples of .*shard-000.*77"):
        joined[2]


@pytest.mark.parametrize("ask", ["column", "table", "sample"])
def test_a_replaced_side_shard_is_matched_again(ds, ask):
    joined = ds.join(side_dataset(range(12)))
    assert joined[0][".seg.cls"] == 100
    replace_file("side/0.tar", [(f"s{i:06}.seg.cls", b"%d" % -i) for i in range(11, -1, -1)])
    read = {
        "column": lambda: joined.column("seg.cls"),
        "table": lambda: joined.table("seg.cls")["seg.cls"].to_pylist(),
        "sample": lambda: [joined[i][".seg.cls"] for i in range(12)],
    }
    assert read[ask]() == [-i for i in range(12)]


def test_sana_files(ds, here):
    for entry in ds.shards:
        with open(entry["url"].replace(".tar", "_vlm.json"), "w") as file:
            json.dump({key: {"caption": key.upper()} for key in reversed(KEYS)}, file)
    joined = ds.join("{stem}_vlm.json")
    assert joined.column("caption") == [key.upper() for key in KEYS]
    (here / "data/shard-000_vlm.json").write_text('{"s000000": {"caption": "changed"}}')
    again = ds.join("{stem}_vlm.json")
    assert again[0]["caption"] == "changed"
    with pytest.raises(JoinError, match=r"2 of the 3 samples.*shard-000_vlm\.json"):
        again[1]


def test_only_the_side_files_of_shards_that_are_read_are_fetched(ds, here):
    write_side_files(ds)
    wids.create_descriptor(ds, "data/d.json")
    with FaultyServer(here / "data") as server:

        def fetched():
            return {each.path for each in server.log if each.path.endswith(".parquet")}

        remote = ShardListDataset(f"{server.url}/d.json", remote="range")
        joined = remote.join("{stem}.parquet")
        assert list(wids.ShardedSampler(ds.join("{stem}.parquet"), shuffle=False)) == [*range(12)]
        assert not fetched()
        assert (joined[4]["score"], fetched()) == (2, {"/shard-002.parquet"})
        joined.prefetch([11])
        finish_prefetching()
        assert fetched() == {"/shard-002.parquet", "/shard-003.parquet"}
        assert len(remote.join("{stem}.parquet", missing="drop")) == 12 and len(fetched()) == 3
        assert ds.join(f"{server.url}/{{stem}}.parquet")[9]["score"] == 4.5
        assert ds.join(f"{server.url}/shard-000.parquet")[9]["score"] == 4.5


def test_a_remote_side_dataset_is_prefetched(ds, here):
    wids.create_descriptor(side_dataset(range(12)), "side/d.json")
    with FaultyServer(here / "side") as server:
        joined = ds.join(ShardListDataset(f"{server.url}/d.json", remote="download"))
        assert joined.layout.remote and joined.layout.fingerprint == ds.layout.fingerprint
        assert not server.downloads()
        joined.prefetch(range(12))
        finish_prefetching()
        assert server.downloads() == ["/0.tar"]
        assert joined.column("seg.cls") == list(range(100, 112))


def test_a_join_reads_only_the_samples_of_its_view():
    members = [("a.json", b'{"id": 1}'), ("b.json", b"{broken"), ("c.json", b'{"id": 2}')]
    ds = ShardListDataset([write_tar("0.tar", members)])
    view = ds.join(pa.table({"key": ["c", "a"], "group": [7, 8]}), missing="drop")
    view = view.join(pa.table({"id": [2, 1], "score": [20, 10]}), on="json:id")
    view = view.join(pa.table({"group": [7, 8], "name": ["seven", "eight"]}), on="group")
    assert [(each["score"], each["name"]) for each in view] == [(10, "eight"), (20, "seven")]


def test_a_match_follows_the_side_dataset_that_it_is_made_on(ds):
    names = pa.table({"group": [1, 2], "name": ["one", "two"]})
    side = ShardListDataset([write_tar("side.tar", [("s000000.g.cls", b"1")])])
    joined = ds.join(side, missing="drop").join(names, on="g.cls", right_on="group")
    assert joined[0]["name"] == "one"
    replace_file("side.tar", [("s000000.g.cls", b"2")])
    assert (joined[0][".g.cls"], joined[0]["name"]) == (2, "two")
    assert joined.table("name")["name"].to_pylist() == ["two"]


def test_columns_that_differ_in_case_stay_apart(ds):
    joined = ds.select([0]).join(pa.table({"key": ["s000000"], "Score": [1], "score": [2]}))
    assert joined.table("score Score").to_pylist() == [{"score": 2, "Score": 1}]


@pytest.mark.parametrize("per_shard", [False, True])
def test_a_column_that_replaces_a_field_becomes_that_field(ds, per_shard):
    other = pa.table({"key": ["s000001"], "TXT": ["né"], "cls": [70]})
    for entry in ds.shards:
        pq.write_table(other, entry["url"].replace(".tar", ".parquet"))
    joined = ds.join("{stem}.parquet" if per_shard else other, missing="keep", replace=True)
    batch = joined.batch([0, 1])
    assert (batch[".txt"], batch[".cls"].tolist()) == (["sample 0", "né"], [0, 70])
    assert joined.with_transforms(None)[1][".txt"].read() == "né".encode()
    assert joined.open(1, "txt").read() == "né".encode()
    assert joined.open(0, "txt").read() == b"sample 0"
    assert joined.table("txt txt@bytes cls").to_pylist()[:2] == [
        {"txt": "sample 0", "txt@bytes": 8, "cls": 0},
        {"txt": "né", "txt@bytes": 3, "cls": 70},
    ]


def test_new_captions_are_a_field_also_in_shards_that_had_none():
    shards = [write_tar("0.tar", [("a.txt", b"old")]), write_tar("1.tar", [("b.cls", b"1")])]
    captions = pa.table({"key": ["a", "b"], "txt": ["A", "B"]})
    assert ShardListDataset(shards).join(captions, replace=True).batch([0, 1])[".txt"] == ["A", "B"]


@pytest.mark.parametrize("document", ['{"a": 2}', {"a": 2}])
def test_a_column_can_replace_a_document(document):
    ds = ShardListDataset(write_tar("0.tar", [("k.json", b'{"a": 1}')]))
    joined = ds.join(pa.table({"key": ["k"], "json": [document]}), replace=True)
    assert joined[0][".json"] == {"a": 2}
    assert joined.table("json:a json").to_pylist() == [{"json:a": 2, "json": {"a": 2}}]


def test_a_column_that_its_field_cannot_hold_is_named(ds):
    joined = ds.join(pa.table({"key": KEYS, "cls": ["cat"] * 12}), replace=True)
    for read in (lambda: joined[0], lambda: joined.batch([0]), lambda: joined.table("cls")):
        with pytest.raises(JoinError, match=r"'cls' of the table cannot replace the field '\.cls'"):
            read()


@pytest.mark.parametrize("second", ["{stem}.parquet", pa.table(scores())])
def test_table_refuses_a_name_that_an_earlier_per_shard_join_has(ds, second):
    write_side_files(ds)
    joined = ds.join("{stem}.parquet").join(second)
    for read in (lambda: joined[0], lambda: joined.table("score")):
        with pytest.raises(JoinError, match="already have 'score'"):
            read()


def test_table_names_both_side_files_whose_types_differ(ds, here):
    write_side_files(ds)
    pq.write_table(pa.table({"key": KEYS, "score": KEYS}), here / "data/shard-003.parquet")
    with pytest.raises(wids.WidsError, match=r"in .*shard-000\.parquet, but .*shard-003\.parquet"):
        ds.join("{stem}.parquet").table("score")


def test_close_and_stats_cover_side_datasets(ds, here):
    wids.create_descriptor(side_dataset(range(12)), "side/d.json")
    with FaultyServer(here / "side") as server:
        remote = ShardListDataset(f"{server.url}/d.json", remote="download")
        local = side_dataset(range(12), "other/0.tar", "other.cls")
        joined = ds.join(remote.join(local)).join(local, prefix="again").select([0, 1])
        joined.batch([0, 1])
        stats = joined.get_stats()
        assert (stats.accesses, stats.downloads) == (2, 1) and stats.bytes > 0
        assert stats.misses == sum(each.get_stats().misses for each in (ds, remote, local))
        before = local.get_stats().misses
        joined.close()
        assert local[0][".other.cls"] == 100 and local.get_stats().misses == before + 1


def test_a_download_that_arrives_during_a_match_is_no_change(ds, here, monkeypatch):
    wids.create_descriptor(ds, "data/d.json", table="cls")
    with FaultyServer(here / "data") as server:

        def download_first(*arguments, values_of=matching.values_of):
            list(ShardListDataset(f"{server.url}/d.json", remote="download"))
            return values_of(*arguments)

        monkeypatch.setattr(matching, "values_of", download_first)
        other = pa.table({"cls": range(12), "n": range(100, 112)})
        joined = ShardListDataset(f"{server.url}/d.json").join(other, on="cls")
        assert joined.column("n") == list(range(100, 112))


@pytest.mark.parametrize("dtype", ["int8", "uint32", "uint64", "float16", "float32", "float64"])
def test_a_batch_of_joined_numbers_is_its_samples_collated(tmp_path, dtype):
    ds = ShardListDataset(write_tar(tmp_path / "x.tar", [(f"{key}.txt", b"") for key in KEYS]))
    joined = ds.join(pa.table({"__key__": KEYS, "n": np.arange(12).astype(dtype)}))
    column, collated = joined.batch([5, 2])["n"], np.array([joined[5]["n"], joined[2]["n"]])
    assert column.tolist() == [5, 2] and column.dtype == collated.dtype
