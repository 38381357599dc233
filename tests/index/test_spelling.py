"""Two spellings of one path are one member."""

import posixpath
import subprocess
from pathlib import Path

import pytest
from helpers import fields_of, write_tar
from hypothesis import given
from hypothesis import strategies as st
from tools.making import program

from wids import DuplicateMemberError, SampleError, ShardListDataset, ShardWriter
from wids.index.spelling import may_differ_in_spelling, plainly_spelled
from wids.tar.members import join_names


def samples(shards, **options):
    return [(each["__key__"], fields_of(each)) for each in ShardListDataset(shards, **options)]


def test_members_that_gnu_tar_appends_join_their_samples(tmp_path):
    folder, shard, tar = tmp_path / "files", tmp_path / "x.tar", program("gtar", "tar")
    folder.mkdir()
    for key in "ab":
        Path(folder, f"{key}.txt").write_text(key)
    subprocess.run([tar, "-cf", shard, "."], cwd=folder, check=True)
    for key in "ab":
        Path(folder, f"{key}.cls").write_text("1")
    subprocess.run([tar, "-rf", shard, "a.cls", "b.cls"], cwd=folder, check=True)
    assert dict(samples(shard)) == {f"./{key}": {".txt": key, ".cls": 1} for key in "ab"}


@pytest.mark.parametrize("other", ["./d/a", "/d/a", "d//a", "d/./a", ".//./d/a"])
def test_a_sample_is_keyed_as_it_first_appears(tmp_path, other):
    members = [(f"{other}.txt", b"x"), ("d./a.txt", b"y"), ("d/a.cls", b"1")]
    assert samples(write_tar(tmp_path / "x.tar", members)) == [
        (other, {".txt": "x", ".cls": 1}),
        ("d./a", {".txt": "y"}),
    ]


def test_a_member_under_two_spellings_is_a_repeat(tmp_path):
    shard = write_tar(
        tmp_path / "x.tar", [("./a.txt", b"old"), ("./a.cls", b"1"), ("a.txt", b"new")]
    )
    with pytest.raises(DuplicateMemberError, match="other spellings"):
        samples(shard)
    assert samples(shard, duplicates="last") == [("./a", {".txt": "new", ".cls": 1})]


@given(st.lists(st.text("a./", max_size=5).map(lambda start: f"{start}x".encode()), max_size=4))
def test_the_quick_check_misses_nothing(names):
    paths = [plainly_spelled(name) for name in names]
    for name, path in zip(names, paths, strict=True):
        assert b".." in name or path == posixpath.normpath(name).lstrip(b"/")
    assert may_differ_in_spelling(join_names(names)) or len(set(paths)) == len(set(names))


def test_the_writer_refuses_another_spelling_of_a_key(tmp_path):
    with ShardWriter(tmp_path / "%d.tar") as writer:
        writer.write({"__key__": "d/a", "cls": 1})
        with pytest.raises(SampleError, match="written before"):
            writer.write({"__key__": "./d//a", "txt": "x"})
