"""`info`, `sample` and `cache`, and what every command does with a mistake."""

import ast
import os
from pathlib import Path

import pytest
from helpers import write_json, write_shards, write_tar
from servers import FaultyServer
from tools.making import labels

import wids


def rows(text):
    return dict(line.strip().split("  ", 1) for line in text.splitlines())


@pytest.mark.parametrize("source", [["data/i.json"], ["data"], ["data/*.tar"], None])
def test_info(described, widsindex, source):
    shown = rows(widsindex("info", *(source or sorted(Path("data").glob("*.tar")))).out)
    assert (shown["samples"], shown["shards"]) == ("9", "3")
    assert shown[".txt"] == "9 samples, 72 bytes, mean 8 bytes"


def test_fields_of_ragged_samples():
    sizes = {"a.x": 1, "a.y": 20, "b.y": 300, "c.y": 4000, "c.x": 50_000, "d.y": 0}
    write_tar("a.tar", [(name, bytes(size)) for name, size in sizes.items()])
    write_tar("empty.tar", [])
    assert wids.summarize(".").fields == [(".y", 4, 4320), (".x", 2, 50_001)]


def test_info_downloads_one_shard_at_most(here, described, widsindex):
    with FaultyServer(here) as server:
        assert rows(widsindex("info", f"{server.url}/data/i.json").out)[".cls"].startswith("9 ")
        assert server.shard_requests() == []
        pairs = [[f"{server.url}/data/shard-00{at}.tar", n] for at, n in enumerate([3, 4, 2])]
        bare = write_json(here / "bare.json", pairs)
        assert rows(widsindex("info", bare).out)["fields"] == "in 1 of the shards"
        assert len(server.downloads()) == 1
        assert rows(widsindex("info", "--all", bare).out)[".cls"].startswith("9 ")


def test_info_table_opens_no_shard(here, widsindex):
    entry = {"url": "a.tar", "nsamples": 5, "filesize": 10240}
    write_json(here / "i.json", {"name": "a\tb", "base": "/x", "shardlist": [entry]})
    header, *lines = widsindex("info", "-t", "i.json", "i.json").out.splitlines()
    assert header.split("\t") == ["file", "name", "nbytes", "nsamples", "base", "last", "datasets"]
    assert lines == ["i.json\ta\\tb\t10240\t5\t/x\t/x/a.tar\t0"] * 2
    result = widsindex("info", "i.json")
    assert (result.status, rows(result.out)["samples"]) == (1, "5")
    assert "/x/a.tar cannot be opened" in result.err


@pytest.mark.parametrize("command", ["info", "sample", "preview", "create"])
def test_an_absent_or_empty_shard_is_reported_at_the_start(here, widsindex, command):
    write_shards(here, [1, 1, 1])
    for damage in (lambda path: os.truncate(path, 0), os.unlink):
        damage("shard-001.tar")
        result = widsindex(command, "shard-{000..002}.tar")
        assert (result.status, result.out) == (1, "")
        assert "shard-001.tar" in result.err


@pytest.mark.parametrize(
    "which, label", [([], 0), (["4"], 4), (["-1"], 8), (["s000005"], 5), (["-k", "s000006"], 6)]
)
def test_sample_by_index_or_key(described, widsindex, which, label):
    assert f".cls           {label}\n" in widsindex("sample", described, *which).out


def test_keys_that_are_numbers(widsindex):
    write_tar("a.tar", [("001.txt", b"padded"), ("0.txt", b"plain")])
    shown = [widsindex("sample", "a.tar", *w, "-c", "txt").out for w in (["001"], ["0", "-k"], "0")]
    assert shown == ["padded", "plain", "padded"]


def test_sample_flags(described, widsindex):
    assert "b'sample 2'" in widsindex("sample", described, 2, "-r").out
    assert ast.literal_eval(widsindex("sample", described, 2, "-p").out)[".txt"] == b"sample 2"
    assert widsindex("sample", described, 2, "-c", ".txt").out == "sample 2"
    assert max(map(len, widsindex("sample", described, "-w", 20).out.splitlines())) == 20


def test_no_secret_and_no_control_character_is_shown(here, widsindex):
    write_tar("a.tar", [("\x1b[2J.\x1b.txt", b"\x1b[2J")])
    with FaultyServer(here) as server:
        url = server.url.replace("//", "//me:hunter2@") + "/a.tar?sig=hunter2"
        write_json(here / "i.json", {"name": "\x1b[2J", "info": "\x1b[2J", "shardlist": [url]})
        for words in (["info"], ["info", "-t"], ["sample"], ["sample", "-p"]):
            for source in (url, "i.json"):
                status, out, err = widsindex(*words, source)
                assert (status, "hunter2" in out + err, "\x1b" in out + err) == (0, False, False)


def test_storage_options_and_base_reach_the_server(described, widsindex):
    with FaultyServer("data") as server:
        options = "--storage-options", '{"headers": {"X-Token": "1"}}', "--base", server.url
        assert widsindex("sample", described, 3, "-c", "cls", *options).out == "3"
        assert {request.headers.get("X-Token") for request in server.log} == {"1"}


@pytest.mark.parametrize("command", ["create", "preview"])
def test_a_special_file_is_never_replaced(described, widsindex, command):
    os.mkfifo("pipe")
    result = widsindex(command, "data", "-o", "pipe", "--force")
    assert (result.status, Path("pipe").is_fifo()) == (1, True)


def test_cache(described, here, widsindex):
    with FaultyServer("data") as server:
        labels(f"{server.url}/i.json", remote="download", cache_dir="data", keep=True)
    shown = rows(widsindex("cache", "--cache-dir", "data").out)
    assert (shown["folder"], shown["shards"][0], shown["kept"][0]) == (str(here / "data"), "3", "3")
    shown = rows(widsindex("cache", "--clear", "--cache-dir", "data").out)
    assert shown["shards"] == shown["indexes"] == "0 (0 bytes)"
    assert wids.verify(described).findings == []


@pytest.mark.parametrize(
    "line, status, words",
    [
        ("info gone.json", 1, "gone.json"),
        ("verify gone/*.tar", 1, "matches no shard"),
        ("sample data/i.json 9", 1, "out of range for 9"),
        ("sample data/i.json nobody", 1, "No sample has the key"),
        ("sample data/i.json -c jpg", 1, "no field 'jpg'"),
        ("sample data/i.json --rwa", 2, "--rwa"),
        ("create data -o data", 1, "is a folder"),
        ("create data -o data/i.json/x", 1, "cannot be written"),
        ("create data -o http://127.0.0.1/i.json", 1, "cannot be written"),
        ("create data --storage-options {hunter2", 2, "JSON object"),
        ("create", 2, "SOURCE"),
        ("update data/shard-000.tar", 1, "shard-000.tar"),
        ("update data/i.json -B -b x", 1, "base"),
        ("update data/i.json -D -d x", 2, "contradict"),
        ("preview data -o data/i.json", 1, "--force"),
        ("preview data -k a --random", 2, "--key"),
        ("pack gone", 2, "gone"),
        ("pack data -o data", 1, "its own shards"),
        ("pack data --maxsize big", 2, "no size"),
        ("frobnicate", 2, "frobnicate"),
    ],
)
def test_a_mistake_gets_one_line(described, widsindex, line, status, words):
    result = widsindex(*line.split())
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1)
    assert words in result.err
    assert "hunter2" not in result.err
