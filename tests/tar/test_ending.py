"""What may follow an end marker within the last record."""

import io
import subprocess
import tarfile

import pytest
from helpers import tar_bytes
from tools.making import program

from wids import MMIndexedTar, ShardError

RECORD = 10_240


def archive_of(count):
    """Members of 1,024 bytes each, and where their end marker ends."""
    members = [(f"{number}.txt", b"x" * 100) for number in range(count)]
    return bytearray(tar_bytes(members, tarfile.USTAR_FORMAT)), 1024 * (count + 1)


@pytest.mark.parametrize("count", [1, 4, 12])
@pytest.mark.parametrize("gap", [0, 3, 700, 2048])
def test_stray_bytes_read_as_they_do_in_gnu_tar(count, gap):
    archive, end = archive_of(count)
    archive[end + gap : end + gap + 5] = b"stray"
    listed = subprocess.run([program("gtar", "tar"), "tf", "-"], input=archive, capture_output=True)
    assert (listed.returncode, listed.stderr) == (0, b"")
    assert MMIndexedTar(io.BytesIO(archive)).names() == listed.stdout.decode().split()


@pytest.mark.parametrize("count", range(10, 19))
def test_headers_left_over_from_the_record_before_are_no_members(count):
    archive, end = archive_of(count)
    archive[end:] = archive[end - RECORD : RECORD]
    assert len(MMIndexedTar(io.BytesIO(archive))) == count


def test_members_after_a_hole_in_the_last_record_are_noticed():
    archive, _ = archive_of(17)
    archive[12 * 1024 : 14 * 1024] = bytes(2048)
    with pytest.raises(ShardError, match="zero bytes stand where a header belongs"):
        MMIndexedTar(io.BytesIO(archive))
