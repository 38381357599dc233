"""Lists of shards as people and their editors write them."""

import io
import sys
from pathlib import Path

import pytest
from helpers import run_python, write_json, write_shards, write_tar
from servers import FaultyServer

from wids import DescriptorError, ShardError, ShardListDataset, cli
from wids.catalog.lists import split_names


def labels(shards, **options):
    return ShardListDataset(shards, **options).column("cls")


@pytest.fixture(autouse=True)
def four_shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for label, name in enumerate(["a/0.tar", "a/1.tar", "b/0.tar", "b/1.tar"]):
        write_tar(name, [(f"{label}.cls", b"%d" % label)])
    for name in "ab":
        write_json(Path(f"{name}.json"), {"shardlist": [f"{name}/0.tar", f"{name}/1.tar"]})


@pytest.mark.parametrize(
    "shards",
    [
        "a/{0..1}.tar::b/{0..1}.tar",
        "a::b",
        "a/*.tar :: b.json::",
        " a/0.tar\r\n\r\na/1.tar \t\n'b'\n",
        ["\ufeffa/0.tar\n", "\n", '"a/1.tar"\r\n', "b/0.tar::b/1.tar", ""],
        ["a.json", Path("b.json")],
        ["a/0.tar", ("a/1.tar", 1), "b.json"],
        ["a.json", "b"],
        "{a,b}.json",
        "*.json",
    ],
    ids=repr,
)
def test_each_spelling_gives_the_four_shards(shards):
    assert labels(shards) == [0, 1, 2, 3]


def test_remote_names_can_be_joined_too():
    with FaultyServer(".") as server:
        assert labels(f"{server.url}/a/{{0..1}}.tar::{server.url}/b.json") == [0, 1, 2, 3]
        assert labels(f"{server.url}/{{b,a}}.json") == [2, 3, 0, 1]
    assert labels("pipe:cat a/{0..1}.tar::pipe:cat b/0.tar") == [0, 1, 2]


@pytest.mark.parametrize(
    "name",
    [
        "simplecache::s3://bucket/a.tar",
        "zip://a.tar::s3://bucket/all.zip",
        "http://[::1]:8000/a.tar",
        "http://host/a::b.tar",
        "pipe:rsync host::a.tar::b -\necho 'done'",
    ],
)
def test_names_that_hold_two_colons_stay_whole(name):
    assert split_names(name) == [name]


def test_a_file_whose_name_ends_in_a_space():
    write_tar("a/0.tar ", [("k.cls", b"7")])
    assert labels(["a/0.tar ", "a/1.tar "]) == [7, 1]


def test_base_is_for_the_shards_of_several_descriptors():
    for number in range(2):
        write_json(Path(f"lists/{number}.json"), [f"{number}.tar"])
    assert labels(["lists/1.json", "lists/0.json"], base="b") == [3, 2]


@pytest.mark.parametrize(
    "typed, words",
    [
        (b"\xef\xbb\xbfa/0.tar  \r\n \r\n\n\ta/1.tar\r\nb.json", "samples 4"),
        (b"pipe:cat a/0.tar \npipe:cat a/1.tar\n", "samples 2"),
        ("a/0.tar\r\n".encode("utf-16"), "Save it as UTF-8"),
        (b" \n", "names no shard"),
    ],
)
def test_standard_input(typed, words, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed)))
    cli.run(["verify", "-j1", "-"])
    assert words in "".join(capsys.readouterr())


def test_a_saved_list_in_place_of_its_lines():
    Path("list.txt").write_text("a/0.tar\na/1.tar\n")
    with pytest.raises(ShardError, match="pass its lines"):
        labels("list.txt")


def test_a_folder_with_no_shard_says_what_it_holds():
    Path("photos/cat").mkdir(parents=True)
    Path("photos/cat/1.jpg").touch()
    with pytest.raises(DescriptorError, match=r"loose files.*1\.jpg.*widsindex pack"):
        labels("photos")
    write_shards("nested/train", [2])
    with pytest.raises(DescriptorError, match=r"'nested/\*\*/\*\.tar'"):
        labels("nested")
    assert labels("nested/**/*.tar") == [0, 1]


def test_localname_is_asked_about_shards_only():
    asked = []
    with FaultyServer(".") as server:
        for name in ("a.json", "b/{0..1}.tar"):
            assert len(labels(f"{server.url}/{name}", localname=asked.append)) == 2
    assert {Path(url).name for url in asked} == {"0.tar", "1.tar"}


@pytest.mark.skipif(sys.platform != "linux", reason="limits memory")
def test_a_mistyped_range_is_refused_before_it_is_listed():
    code = """
        import os, resource, sys
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        resource.setrlimit(resource.RLIMIT_AS, (1_500_000_000,) * 2)
        from wids import DescriptorError, verify
        for pattern in sys.argv[1:]:
            try:
                verify(pattern)
            except DescriptorError as error:
                print(error)
    """
    with FaultyServer(".") as server:
        patterns = [f"{folder}{{0..9000000}}.tar" for folder in ("", "a/", f"{server.url}/a/")]
        lines = run_python(code, *patterns).stdout.splitlines()
    assert [line.partition(".tar is not there")[0].rpartition("/")[2][-7:] for line in lines] == [
        *(", and 0", "9000000", "9000000")
    ]
