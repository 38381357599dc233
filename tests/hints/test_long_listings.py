"""A long DALI index counts its shard by its first and last line."""

import shutil

import fsspec
import pytest
from side_files import side_file, write_hollow_tar, write_side_file

from wids import ShardError, ShardListDataset

SAMPLES = 1100


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    members = [(f"{key}.{field}", 9) for key in range(SAMPLES) for field in ("a.x", "b.x")]
    shard = write_hollow_tar(tmp_path_factory.mktemp("long") / "0.tar", members)
    write_side_file(shard, "dali")
    return shard


@pytest.fixture
def listing(original, folder):
    """Of the second of three shards."""
    for number in range(3):
        shutil.copy(original, folder / f"{number}.tar")
        shutil.copy(side_file(original, "dali"), folder / f"{number}.idx")
    return folder / "1.idx"


def opened(server, **options):
    return ShardListDataset(f"{server.url}/{{0..2}}.tar", transformations=None, **options)


def test_little_of_it_is_fetched_until_its_shard_is_read(server, listing):
    ds = opened(server, remote="range")
    assert ds.lengths == [SAMPLES] * 3
    assert sum(each.sent for each in server.log if each.path == "/1.idx") < 5000
    assert ds[SAMPLES + 7][".a.x"].read() == b"7.a.x\0\0\0\0" and not server.downloads()


def test_a_server_without_ranges_sends_all_of_it(server, listing):
    server.fault = lambda request: "no-range" if request.path.endswith(".idx") else None
    assert (opened(server).lengths, server.downloads()) == ([SAMPLES] * 3, [])


def test_another_grouping_is_counted_as_asked(server, listing):
    assert opened(server, key_dot="last").lengths == [2 * SAMPLES] * 3


DAMAGE = {
    "cut": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "none": lambda data: data.replace(b" 1100\n", b" 0\n", 1),
    "too many": lambda data: data.replace(b" 1100\n", b" 999999\n", 1),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=list(DAMAGE))
def test_a_damaged_one_is_set_aside(server, listing, damage, caplog):
    listing.write_bytes(damage(listing.read_bytes()))
    assert opened(server).lengths == [SAMPLES] * 3
    assert "1.idx is not used" in caplog.text


def test_that_of_another_shard_is_set_aside(server, folder, listing, caplog):
    write_hollow_tar(folder / "1.tar", [("a.x", 9)])
    assert opened(server).lengths == [SAMPLES, 1, SAMPLES]
    assert "1.idx is not used" in caplog.text


def test_a_wrong_heading_is_named_at_the_first_read(server, listing):
    listing.write_bytes(listing.read_bytes().replace(b" 1100\n", b" 1099\n", 1))
    with pytest.raises(ShardError, match=r"1\.idx"):
        opened(server)[SAMPLES]
    assert opened(server).lengths == [SAMPLES] * 3


def test_a_store_whose_ranges_tell_no_size(listing, folder):
    # If the whole listing were parsed, its damaged middle would cost a download.
    listing.write_bytes(listing.read_bytes().replace(b" 500.a.x", b""))
    store = fsspec.filesystem("memory")
    store.put(str(folder), "/long", recursive=True)
    try:
        ds = ShardListDataset("memory://long/{0..2}.tar")
        assert (ds.lengths, ds.get_stats().downloads) == ([SAMPLES] * 3, 0)
    finally:
        store.rm("/long", recursive=True)
