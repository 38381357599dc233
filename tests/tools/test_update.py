import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import write_json, write_shards, write_tar
from servers import FaultyServer
from tools.making import edit, labels, listed, load

import wids

NINE = list(range(9))


def test_recount_repairs_and_keeps_unknown_keys(described, widsindex):
    edit(described, lambda spec: (spec.update(licence="CC0"), spec["shardlist"][0].update(fold=1)))
    right = load(described)
    wrong = {"nsamples": "many", "filesize": 1, "md5sum": "?", "index": "gone.idx"}
    edit(described, lambda spec: spec["shardlist"][0].update(wrong))
    shutil.rmtree("data/.wids")
    described.chmod(0o640)
    assert widsindex("update", "--recount", described) == (0, "", "")
    assert load(described) == right
    assert described.stat().st_mode & 0o777 == 0o640
    assert wids.verify(described).findings == []


def test_a_failed_recount_changes_nothing(described, widsindex):
    before = described.read_bytes()
    os.truncate("data/shard-001.tar", 700)
    result = widsindex("update", "--recount", "--name", "new", described)
    assert (result.status, described.read_bytes()) == (1, before)
    assert "shard-001.tar" in result.err


def test_recount_without_md5_leaves_no_stale_checksum(described, widsindex):
    write_tar("data/shard-000.tar", [("z.cls", b"5")])
    assert widsindex("update", "--recount", "--no-md5", described).status == 0
    assert listed(described, "md5sum") == [None] * 3
    assert labels(described) == [5, *range(3, 9)]
    assert len(os.listdir("data/.wids")) == 3


def test_recount_reaches_nested_lists_and_names_linked_files(here, caplog):
    write_shards(here / "data", [3, 4, 2])
    write_json(here / "data/linked.json", ["shard-001.tar"])
    inline = {"base": "data", "weight": 2, "shardlist": [["shard-002.tar", 99]]}
    spec = {"shardlist": ["data/shard-000.tar"], "datasets": ["data/linked.json", inline]}
    wids.update_descriptor(write_json(here / "all.json", spec), recount=True)
    assert labels("all.json") == NINE
    assert wids.verify("all.json").findings == []
    assert "data/linked.json" in caplog.text


def test_a_descriptor_runs_no_command(here):
    with pytest.raises(wids.DescriptorError, match="command"):
        wids.update_descriptor(write_json(here / "i.json", ["pipe:touch ran"]), recount=True)
    assert not Path("ran").exists()


def test_settings(described, widsindex):
    def after(*flags):
        assert widsindex("update", described, *flags).status == 0
        return [load(described).get(key) for key in ("name", "info", "keep", "base")]

    assert after("-n", "a", "-i", "b", "-k", "-b", "s3://c") == ["a", "b", True, "s3://c"]
    assert after() == ["a", "b", True, "s3://c"]
    assert after("-K", "--base", "") == ["a", "b", False, None]


def test_dir_and_nodir(described, widsindex):
    names = listed(described, "url")
    widsindex("update", described, "-d", "s3://bucket/x")
    assert listed(described, "url") == [f"s3://bucket/x/{name}" for name in names]
    widsindex("update", described, "-D")
    assert listed(described, "url") == names


def test_rebase_moves_neither_shards_nor_indexes(described, here, widsindex):
    wids.create_descriptor("data", "out/i.json")
    assert widsindex("update", "out/i.json", "-B").status == 0
    assert load("out/i.json")["base"] == str(here / "data")
    assert listed("out/i.json", "url") == listed(described, "url")
    assert wids.verify("out/i.json").findings == []


def test_a_new_base_keeps_the_indexes_in_reach(described, widsindex):
    wids.create_descriptor("data", "out/i.json")
    assert widsindex("update", "out/i.json", "--nodir", "--base", "data").status == 0
    assert wids.verify("out/i.json").findings == []


def test_rebase_of_remote_shards(described):
    with FaultyServer("data") as server:
        wids.create_descriptor(server.url + "/shard-{000..002}.tar", "i.json")
        assert wids.update_descriptor("i.json", rebase=True)["base"] == server.url + "/"
        assert labels("i.json", remote="range") == NINE


def test_rebase_needs_one_folder(here, widsindex):
    result = widsindex("update", "-B", write_json(here / "i.json", ["a/0.tar", "b/0.tar"]))
    assert result.status == 1
    assert "2 folders" in result.err


def test_a_new_grouping_recounts(widsindex):
    wids.create_descriptor(write_tar("a.tar", [("1.1.cls", b"1"), ("1.2.cls", b"2")]), "i.json")
    widsindex("update", "i.json", "--key-dot", "last")
    assert listed("i.json", "nsamples") == [2]
    widsindex("update", "i.json", "--key-dot", "first")
    assert (listed("i.json", "nsamples"), "key_dot" in load("i.json")) == ([1], False)


@pytest.mark.parametrize(
    "edited",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace('"nsamples": 4', '"nsamples": "4"').encode(),
    ],
    ids=["bom", "utf-16", "crlf", "count-as-text"],
)
def test_hand_edited_descriptors_read_as_clean_ones(described, widsindex, edited):
    clean = described.read_text()
    commands = [("info",), ("verify",), ("sample",), ("update", "--recount")]
    expected = [widsindex(*words, described) for words in commands]
    described.write_bytes(edited(clean))
    assert described.read_bytes() != clean.encode()
    assert [widsindex(*words, described) for words in commands] == expected
    assert described.read_text() == clean


@pytest.mark.parametrize("command", ["info", "verify", "sample", "update", "preview"])
def test_a_trailing_comma_is_placed_and_explained(here, widsindex, command):
    Path("i.json").write_text(json.dumps({"shardlist": ["a.tar"]}).replace("]", ",]"))
    status, out, err = widsindex(command, "i.json")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert "i.json, line 1, column" in err
    assert "comma" in err


def test_a_dataset_in_place_of_a_path_is_told_what_to_use(tmp_path):
    with wids.ShardWriter(tmp_path / "%d.tar") as writer:
        writer.write({"__key__": "a", "txt": "a"})
    ds = wids.ShardListDataset(tmp_path / "0.tar")
    for given in (ds, ds.select([0])):
        with pytest.raises(TypeError, match=r"path or URL.*create_descriptor.*ShardWriter"):
            wids.update_descriptor(given)
