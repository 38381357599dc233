import gzip
import io
import tarfile

import pytest
from helpers import write_tar

from wids import MMIndexedTar, ShardError

MEMBERS = [("a.txt", b"one"), ("empty", b""), ("a.txt", b"two"), ("dir/b.bin", b"\0\1")]


@pytest.fixture
def path(tmp_path):
    return write_tar(tmp_path / "x.tar", MEMBERS)


def test_members_by_position_and_by_name(path):
    with MMIndexedTar(path) as tar:
        assert (len(tar), list(tar)) == (4, MEMBERS)
        assert tar.names() == [name for name, _ in MEMBERS]
        assert tar[-1] == tar.get_at_index(3) == tar["dir/b.bin"] == MEMBERS[3]
        assert tar.get_by_name("a.txt") == ("a.txt", b"two")
        assert "empty" in tar and "b.bin" not in tar
        name, file = tar.get_file(0)
        assert (name, type(file), file.read()) == ("a.txt", io.BytesIO, b"one")
        with pytest.raises(IndexError):
            tar[4]
        with pytest.raises(KeyError, match="no member 'nope'"):
            tar["nope"]


def test_a_view_is_read_only_and_outlives_the_tar(path):
    with MMIndexedTar(path) as tar:
        view = tar.view(2)
    assert view.readonly and view == b"two"
    with pytest.raises(ValueError, match="closed"):
        tar[0]


def test_open_files_of_every_kind(path, tmp_path):
    with open(path, "rb") as file:
        tar = MMIndexedTar(file)
        assert not file.closed
    assert list(tar) == list(MMIndexedTar(io.BytesIO(path.read_bytes()))) == MEMBERS
    (tmp_path / "x.gz").write_bytes(gzip.compress(path.read_bytes()))
    with gzip.open(tmp_path / "x.gz") as file:
        assert list(MMIndexedTar(file)) == MEMBERS


def test_a_missing_file(tmp_path):
    with pytest.raises(ShardError, match=r"nope\.tar cannot be opened: No such file"):
        MMIndexedTar(tmp_path / "nope.tar")


def test_names_that_are_not_utf8(tmp_path):
    raw = [b"it\x92s.txt", "é.txt".encode(), "中文.txt".encode("gbk")]
    members = [(name.decode(errors="surrogateescape"), b"") for name in raw]
    path = write_tar(tmp_path / "x.tar", members, tarfile.GNU_FORMAT)
    assert [name.encode(errors="surrogateescape") for name in MMIndexedTar(path).names()] == raw
    assert MMIndexedTar(path, errors="latin-1").names()[:2] == ["it\x92s.txt", "é.txt"]
    assert MMIndexedTar(path, errors="latin-1")["it\x92s.txt"][0] == "it\x92s.txt"
    assert MMIndexedTar(path, encoding="gbk").names()[2] == "中文.txt"
    with pytest.raises(ShardError, match="encoding="):
        MMIndexedTar(path, errors="strict").names()
    with pytest.raises(LookupError):
        MMIndexedTar(path, errors="latin-2")
