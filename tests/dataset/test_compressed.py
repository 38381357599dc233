"""Compressed shards, unpacked once into the cache."""

import bz2
import gzip
import lzma
import multiprocessing
import tarfile

import pytest
from helpers import tar_bytes, write_tar

import wids.cache.store
from wids import ShardError, ShardListDataset, limits
from wids.tar.compression import zstd

TAR = tar_bytes([(f"{n}.cls", b"%d" % n) for n in range(50)])
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, zstd.compress]


def copies(cache):
    return [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size >= len(TAR)]


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_any_compression_under_any_name_is_unpacked_once(tmp_path, cache, compress, monkeypatch):
    path = tmp_path / "x.tar"
    path.write_bytes(compress(TAR[:5000]) + compress(TAR[5000:]))  # as pigz and pbzip2 write
    assert ShardListDataset(path).column("cls") == list(range(50))
    monkeypatch.delattr(wids.cache.store, "unpack")
    assert ShardListDataset([{"url": path, "filesize": path.stat().st_size}])[49][".cls"] == 49
    assert len(copies(cache)) == 1


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_cut_data_is_an_error_and_leaves_nothing(tmp_path, cache, compress):
    (tmp_path / "x.tgz").write_bytes(compress(TAR)[:-6])
    with pytest.raises(ShardError, match=r"x\.tgz.*cut or corrupt"):
        ShardListDataset(tmp_path / "x.tgz")
    assert not copies(cache)


def test_a_rewrite_replaces_the_copy(tmp_path, cache):
    for data, count in [(TAR, 50), (TAR + tar_bytes([("z.cls", b"0")]), 51)]:
        (tmp_path / "x.tgz").write_bytes(gzip.compress(data))
        assert (len(ShardListDataset(tmp_path)), len(copies(cache))) == (count, 1)


def test_expansion_has_a_limit(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE_BYTES", 1000)
    (tmp_path / "x.tbz").write_bytes(bz2.compress(tar_bytes([("a.bin", bytes(10**7))])))
    with pytest.raises(ShardError, match="expand past the limit"):
        ShardListDataset(tmp_path)
    assert not copies(cache)


def test_a_plain_tar_that_begins_like_compressed_data(tmp_path):
    path = write_tar(tmp_path / "x.tar", [("BZh91.cls", b"1")], tarfile.GNU_FORMAT)
    assert ShardListDataset(path)[0][".cls"] == 1


def read_last(path):
    return ShardListDataset(path)[-1][".cls"]


def test_processes_that_unpack_at_once(tmp_path, cache):
    (tmp_path / "x.txz").write_bytes(lzma.compress(TAR))
    with multiprocessing.get_context("fork").Pool(4) as pool:
        assert pool.map(read_last, [tmp_path] * 8, chunksize=1) == [49] * 8
    assert len(copies(cache)) == 1


@pytest.mark.parametrize("options", [{"cache_size": 0}, {"cache_dir": "/dev/null/cache"}], ids=str)
def test_with_no_room_or_no_cache_it_still_reads(tmp_path, cache, options):
    (tmp_path / "x.tgz").write_bytes(gzip.compress(TAR))
    with pytest.warns(UserWarning, match="outside the cache"):
        assert ShardListDataset(tmp_path, **options)[7][".cls"] == 7
    assert not copies(cache)
