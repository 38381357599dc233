"""Columns that `create --table` publishes, and readers that take them from a stranger."""

import json
import shutil
from concurrent.futures import ProcessPoolExecutor

import msgspec
import pytest
from helpers import ROOT, write_json, write_tar
from servers import FaultyServer

import wids
from wids.index import container

SCORES = [index / 2 for index in range(12)]


@pytest.fixture
def server(data):
    wids.create_descriptor(data, data / "d.json", table="json:score jpg@width")
    with FaultyServer(data) as running:
        yield running


def remote(server, **options):
    return wids.ShardListDataset(f"{server.url}/d.json", **options)


def spec_of(data):
    return json.loads((data / "d.json").read_text())


def table_files(data):
    return sorted(data.glob(".wids/*.table.*"))


def kinds(data, **options):
    return [finding.kind for finding in wids.verify(data / "d.json", **options).findings]


@pytest.mark.parametrize("mode", ["auto", "range", "download"])
def test_remote_readers_need_no_sample_bytes(data, server, mode):
    columns = "__key__ .JSON:score jpg@width jpg@bytes"
    assert remote(server, remote=mode).table(columns) == wids.ShardListDataset(data).table(columns)
    assert server.shard_requests() == []


def test_other_columns_come_from_the_shards(server):
    table = remote(server).table("json:score json")
    assert table[0].to_pylist() == [each["score"] for each in table[1].to_pylist()] == SCORES
    assert server.shard_requests()


def test_the_command_on_processes(data, widsindex):
    with ProcessPoolExecutor(1) as executor:
        spec = wids.create_descriptor(data, data / "p.json", table="json:score", executor=executor)
    assert widsindex("create", data, "-o", data / "d.json", "--table", "JSON:score").status == 0
    assert spec_of(data) == spec and spec["wids_columns"] == ["json:score"]


def test_a_compressed_shard_needs_no_download(data):
    shutil.make_archive(data / "packed", "gztar", write_json(data / "in/a.json", {"n": 1}).parent)
    wids.create_descriptor(data / "packed.tar.gz", data / "d.json", table="__key__ json:n")
    with FaultyServer(data) as server:
        assert remote(server).table("__key__ json:n").to_pylist() == [
            {"__key__": "./a", "json:n": 1}
        ]
        assert server.shard_requests() == []


def test_renamed_or_regrouped_samples_are_not_served(server):
    ds = remote(server, rename=lambda name: name.replace("json", "old.json"))
    with pytest.warns(UserWarning, match="No sample has"):
        assert ds.table("json:score")[0].null_count == 12


def test_a_local_shard_is_never_taken_on_trust(data, server):
    path = data / "0.tar"
    path.write_bytes(path.read_bytes().replace(b'"score": 0.5', b'"score": 9.5'))
    with pytest.raises(wids.ShardError, match="does not match its index"):
        wids.ShardListDataset(data / "d.json").table("json:score")
    assert (
        wids.ShardListDataset(data / "d.json", check=False).table("json:score")[0][1].as_py() == 9.5
    )


def forge(data, columns, **about):
    entry = spec_of(data)["shardlist"][0]
    about = {"nsamples": 4, "md5sum": entry["md5sum"], "grouping": {}} | about
    body = columns if isinstance(columns, bytes) else msgspec.msgpack.encode(columns)
    return container.pack(b"WIDSTABL", [json.dumps(about).encode(), body])


FAULTS = {
    "empty": lambda data, old: b"",
    "cut": lambda data, old: old[:-64],
    "flipped": lambda data, old: old[:130] + b"\xff" + old[131:],
    "later version": lambda data, old: old[:8] + b"\2" + old[9:],
    "another shard's": lambda data, old: table_files(data)[1].read_bytes(),
    "count": lambda data, old: forge(data, {"json:score": [1] * 5}, nsamples=5),
    "grouping": lambda data, old: forge(
        data, {"json:score": [1] * 4}, grouping={"key_dot": "last"}
    ),
    "short column": lambda data, old: forge(data, {"json:score": [1]}),
    "no list": lambda data, old: forge(data, {"json:score": 1}),
    "mixed": lambda data, old: forge(data, {"json:score": [1, "a", 2, 3]}),
    "text for a measure": lambda data, old: forge(data, {"jpg@width": ["1"] * 4}),
    "odd name": lambda data, old: forge(data, {"__x": [1] * 4}),
    "deep": lambda data, old: forge(data, b"\x81\xaajson:score" + b"\x91" * 100_000 + b"\0"),
    "huge length": lambda data, old: forge(data, b"\x81\xaajson:score\xdd\xff\xff\xff\xff"),
}


@pytest.mark.parametrize("fault", [*FAULTS, "missing"])
def test_a_bad_table_is_reported_and_not_used(data, server, fault):
    path = table_files(data)[0]
    path.unlink() if fault == "missing" else path.write_bytes(
        FAULTS[fault](data, path.read_bytes())
    )
    with pytest.warns(UserWarning, match="missing, damaged or of another shard"):
        assert remote(server).table("json:score jpg@width")[0].to_pylist() == SCORES
    assert {request.path for request in server.shard_requests()} == {"/0.tar"}
    assert kinds(data, md5=False) == ["missing-table" if fault == "missing" else "wrong-table"]


def test_false_values_fail_verify_and_stay_with_their_descriptor(data, server):
    assert kinds(data) == []
    spec = spec_of(data)
    (data / "false.idx").write_bytes(forge(data, {"json:score": [9.0] * 4}))
    spec["shardlist"][0]["wids_table"] = "false.idx"
    other = write_json(data / "other.json", spec)
    assert [finding.kind for finding in wids.verify(other).findings] == ["wrong-table"]
    assert wids.ShardListDataset(f"{server.url}/other.json").table("json:score")[0][0].as_py() == 9
    assert remote(server).table("json:score")[0].to_pylist() == SCORES


@pytest.mark.parametrize("scheme", ["file://", "pipe:cat "])
def test_a_remote_descriptor_cannot_name_a_local_table(data, server, scheme):
    spec = spec_of(data)
    spec["shardlist"][1]["wids_table"] = f"{scheme}{table_files(data)[1]}"
    write_json(data / "d.json", spec)
    with pytest.raises(wids.DescriptorError, match="may not name"):
        remote(server).table("json:score")


@pytest.mark.parametrize("command", [["update", "--recount"], ["create", "data", "-o"]])
def test_later_runs_keep_tables_right(data, server, widsindex, command):
    remote(server).table("json:score")
    write_tar(data / "2.tar", [("new.json", b'{"score": 7}')])
    assert widsindex(*command, data / "d.json").status == 0
    assert remote(server).table("json:score")[0].to_pylist() == [*SCORES[:8], 7]
    assert server.shard_requests() == [] and len(table_files(data)) == 3


def test_appending_publishes_the_new_shards_columns(data, server):
    with wids.ShardWriter(str(data / "%d.tar"), descriptor="d.json", append=True) as writer:
        writer.write({"__key__": "new", "json": {"score": 7}})
    assert remote(server).table("json:score")[0].to_pylist() == [*SCORES, 7]
    assert server.shard_requests() == []


def test_update_changes_and_removes_columns(data, server, widsindex):
    assert widsindex("update", data / "d.json", "--table", "jpg@height").status == 0
    remote(server).table("jpg@height")
    assert server.shard_requests() == [] and len(table_files(data)) == 3
    assert "tied to its shard" in widsindex("update", data / "d.json", "--recount", "--no-md5").err
    assert widsindex("update", data / "d.json", "--table", "").status == 0
    assert table_files(data) == [] and "wids_table" not in str(spec_of(data))
    assert "wids_columns" not in spec_of(data)


@pytest.mark.parametrize("options", [{"rebase": True}, {"base": "data"}])
def test_tables_follow_a_new_base(data, options):
    shards = [str(path) for path in sorted(data.glob("*.tar"))]
    base = {} if "rebase" in options else {"base": "/nowhere"}
    wids.create_descriptor(shards, "elsewhere/d.json", table="json:score", **base)
    wids.update_descriptor("elsewhere/d.json", **options)
    assert wids.verify("elsewhere/d.json").findings == []


def test_a_damaged_member_stops_create(data, widsindex):
    write_tar(data / "3.tar", [("bad.json", b"{")])
    result = widsindex("create", data, "-o", data / "d.json", "--table", "json:score")
    assert result.status == 1 and "3.tar, key 'bad'" in result.err
    assert not (data / "d.json").exists()


def test_the_frozen_table_still_reads():
    """Never write these files again. Their shard is left out, so only they can answer."""
    with FaultyServer(ROOT / "tests" / "fixtures" / "table-v1") as server:
        table = remote(server).table("__key__ cls json:n json:a.b json txt@bytes")
    assert table.to_pydict() == {
        "__key__": ["007", "中文"],
        "cls": [3, None],
        "json:n": [2**64 - 1, 1],
        "json:a.b": [[0.5, 1.0], None],
        "json": [{"n": 2**64 - 1, "a": {"b": [0.5, 1.0]}}, {"n": 1, "a": None}],
        "txt@bytes": [None, 4],
    }
