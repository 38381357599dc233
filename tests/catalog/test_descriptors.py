"""Descriptors as people write them."""

import json
import os

import pytest
from helpers import write_json, write_shards, write_tar

from wids import DescriptorError, ShardError, ShardListDataset, limits

ENTRIES = [{"url": "shard-000.tar", "nsamples": 2}, {"url": "shard-001.tar", "nsamples": 3}]


@pytest.fixture
def load(tmp_path):
    write_shards(tmp_path, [2, 3])

    def load(value, **options):
        path = tmp_path / "d.json"
        path.write_bytes(value if isinstance(value, bytes) else json.dumps(value).encode())
        return ShardListDataset(path, **options)

    return load


@pytest.mark.parametrize(
    "value",
    [
        ENTRIES,
        {"shardlist": ENTRIES},
        {"__kind__": "other", "wids_version": 1, "shardlist": ENTRIES, "datasets": None},
        [entry | {"md5sum": "", "filesize": None, "mine": [1]} for entry in ENTRIES],
        [ENTRIES[0] | {"nsamples": "2"}, ENTRIES[1] | {"nsamples": 3.0}],
        ["shard-000.tar", ["./shard-001.tar", 3]],
        {"shardlist": ENTRIES[:1], "datasets": [{"shardlist": ENTRIES[1:]}]},
        *(
            json.dumps(ENTRIES, indent=2).replace("\n", "\r\n").encode(encoding)
            for encoding in ("utf-8-sig", "utf-16", "utf-16-be")
        ),
    ],
)
def test_shapes_that_load(load, value):
    assert load(value).column("cls") == [0, 1, 2, 3, 4]


def test_attributes(load, tmp_path):
    ds = load({"name": "n", "info": 1, "shardlist": [ENTRIES[0] | {"x": 1}, "shard-001.tar"]})
    assert ds.shards == [
        {"url": str(tmp_path / "shard-000.tar"), "nsamples": 2, "x": 1},
        {"url": str(tmp_path / "shard-001.tar"), "nsamples": 3},
    ]
    assert ds.spec == {"name": "n", "info": 1, "shardlist": ds.shards}
    assert (ds.lengths, list(ds.cum_lengths), ds.total_length) == ([2, 3], [2, 5], 5)
    assert ds[0]["__dataset__"] == ds.dataset_name == "n"
    assert load(ENTRIES, dataset_name="mine")[0]["__dataset__"] == "mine"
    assert load({"name": "n", "shardlist": ENTRIES}, options={"name": "o"}).spec["name"] == "o"


def test_base_comes_from_the_caller_then_the_descriptor(tmp_path):
    write_shards(tmp_path / "data", [2, 3])
    path = write_json(tmp_path / "meta" / "d.json", {"base": "../data", "shardlist": ENTRIES})
    assert ShardListDataset(path)[4][".cls"] == 4
    (tmp_path / "data").rename(tmp_path / "moved")
    assert ShardListDataset(path, base=tmp_path / "moved")[4][".cls"] == 4


def test_nested_datasets_keep_their_places_names_and_weights(tmp_path):
    for name in "abc":
        write_shards(tmp_path / name, [2, 3])
    write_json(tmp_path / "a" / "d.json", {"name": "inner-a", "shardlist": ENTRIES})
    write_json(tmp_path / "b" / "d.json", {"datasets": [{"shardlist": [e]} for e in ENTRIES]})
    datasets = [
        {"source_url": "a/d.json", "weight": 6},
        {"source_url": "b/d.json", "name": "b", "weight": 1},
        {"base": "c", "shardlist": ENTRIES, "name": "c"},
    ]
    ds = ShardListDataset(write_json(tmp_path / "all.json", {"datasets": datasets}))
    assert [os.path.dirname(entry["url"])[-1] for entry in ds.shards] == list("aabbcc")
    assert [ds[i]["__dataset__"] for i in (0, 5, 9, 10)] == ["inner-a", "b[0]", "b[1]", "c"]
    assert [source.share for source in ds.layout.components] == pytest.approx(
        [0.75, 0.05, 0.075, 0.125]
    )
    assert ShardListDataset(ds.shards)[0]["__dataset__"] == "inner-a"


def test_a_cycle_is_an_error_but_a_repeat_is_not(load, tmp_path):
    write_json(tmp_path / "leaf.json", ENTRIES)
    assert len(load({"datasets": [{"source_url": "leaf.json"}] * 2})) == 10
    write_json(tmp_path / "sub" / "e.json", {"datasets": [{"source_url": "../d.json"}]})
    with pytest.raises(DescriptorError, match=r"cycle: .*d\.json -> .*e\.json -> .*d\.json"):
        load({"datasets": [{"source_url": "sub/e.json"}]})


def test_nesting_has_limits(load, tmp_path, monkeypatch):
    def nested(levels):
        return {"datasets": [nested(levels - 1)]} if levels > 1 else {"shardlist": ENTRIES}

    assert len(load(nested(limits.MAX_DESCRIPTOR_DEPTH))) == 5
    with pytest.raises(DescriptorError, match="nest past the limit"):
        load(nested(limits.MAX_DESCRIPTOR_DEPTH + 1))
    # Each level doubles the datasets.
    monkeypatch.setattr(limits, "MAX_DATASETS", 500)
    write_json(tmp_path / "0.json", ENTRIES)
    for level in range(1, 30):
        write_json(tmp_path / f"{level}.json", {"datasets": [f"{level - 1}.json"] * 2})
    with pytest.raises(DescriptorError, match="nest past the limit"):
        ShardListDataset(tmp_path / "29.json")


def test_size_has_a_limit(tmp_path):
    with open(tmp_path / "big.json", "wb") as file:
        file.truncate(limits.MAX_DESCRIPTOR_BYTES + 1)
    with pytest.raises(DescriptorError, match="larger than a descriptor may be"):
        ShardListDataset(tmp_path / "big.json")


@pytest.mark.parametrize(
    "value, message",
    [
        (b'[\n {"url": "a.tar"},\n]', r"line [23], column \d+: JSON allows no comma"),
        (b'[{"url": "a.tar"} {"url": "b.tar"}]', "line 1, column 19: Expecting ','"),
        (b"<html>Log in</html>", "not JSON: it begins '<html>"),
        (b"", "not JSON"),
        (b"\x1d[", "line 1, column 1"),
        (b'["caf\xe9.tar"]', "byte 5.*Save it as UTF-8"),
        (b"[" * 100_000, "no descriptor|line 1"),
        (7, "holds a int"),
        ({"shards": ENTRIES}, r"no \"shardlist\".*\['shards'\]"),
        ({"shardlist": {}}, "must be a list"),
        ({"wids_version": 2, "shardlist": ENTRIES}, "wids_version 2"),
        ({"key_dot": "middle", "shardlist": ENTRIES}, "key_dot"),
        ({"datasets": [{"shardlist": ENTRIES, "weight": -1}]}, r"datasets\[0\].*weight"),
        ([ENTRIES[0], {"path": "a.tar"}], r"shard 1: expected.*\['path'\]"),
        ([{"url": "a.tar", "md5sum": "abc"}], "md5sum"),
        ([{"url": "a.tar", "nsamples": limits.MAX_SAMPLES}] * 2, "counts over"),
        *(
            ([{"url": "a.tar", "nsamples": n}], "whole number")
            for n in (-1, 1.5, True, "1.000", [])
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_malformed_descriptors_name_the_file_the_place_and_the_cause(load, value, message):
    with pytest.raises(DescriptorError, match=rf"d\.json.*({message})"):
        load(value)


@pytest.mark.parametrize("count", [1, 5])
def test_a_wrong_count_gives_both_numbers_and_the_repair(load, count):
    ds = load([{"url": "shard-001.tar", "nsamples": count}])
    with pytest.raises(
        ShardError, match=rf"holds 3 samples.* {count}\..*widsindex update --recount"
    ):
        list(ds)


@pytest.mark.parametrize("rename", [None, str.lower])
def test_a_shard_with_no_end_marker_reads_only_if_something_vouches_for_it(load, tmp_path, rename):
    whole = (tmp_path / "shard-001.tar").read_bytes()

    def read(members, **claims):
        (tmp_path / "x.tar").write_bytes(whole[: members * 2048])
        return load([{"url": "x.tar", **claims}], rename=rename).column("cls")

    assert read(6, nsamples=3) == read(6, filesize=6 * 2048) == [2, 3, 4]
    for members, claims in [(6, {}), (4, {}), (4, {"nsamples": 3}), (5, {"nsamples": 3})]:
        with pytest.raises(ShardError, match=r"x\.tar seems cut.*no end marker.*truncate"):
            read(members, **claims)


def test_a_wrong_size(load):
    with pytest.raises(ShardError, match=r"has 10240 bytes.* 999\..*--recount"):
        load([ENTRIES[0] | {"filesize": 999}])[0]


def test_recorded_grouping_applies_to_its_own_shards(tmp_path):
    write_tar(tmp_path / "x.tar", [("1.a.txt", b""), ("1.b.txt", b"")])
    datasets = [{"key_dot": "last", "shardlist": ["x.tar"]}, {"shardlist": ["x.tar"]}]
    ds = ShardListDataset(write_json(tmp_path / "d.json", {"datasets": datasets}))
    assert ds.column("__key__") == ["1.a", "1.b", "1"]


@pytest.mark.parametrize(
    "value",
    [
        [ENTRIES[0], {"url": "pipe:touch ran", "nsamples": 1}],
        [ENTRIES[0], {"url": "simplecache::file:///a.tar", "nsamples": 1}],
        [ENTRIES[0] | {"index": "pipe:touch ran"}],
        {"base": "pipe:touch ran;", "shardlist": ENTRIES},
        {"datasets": [{"source_url": "pipe:touch ran"}]},
    ],
)
def test_a_file_cannot_name_commands_or_chained_urls(load, value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DescriptorError, match="may not name a command"):
        load(value)[0]
    assert not (tmp_path / "ran").exists()


def test_a_nested_datasets_spec_is_not_read_twice(tmp_path):
    first, second = write_shards(tmp_path, [2, 3])
    ds = ShardListDataset({"shardlist": [first], "datasets": [{"shardlist": [second]}]})
    with pytest.raises(DescriptorError, match="read twice"):
        ShardListDataset(ds.spec)
    assert len(ShardListDataset(ds.shards)) == 5
