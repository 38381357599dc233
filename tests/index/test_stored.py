"""The index in the cache: reused when it is right, and never otherwise."""

import os
import tracemalloc
import uuid

import pytest
from helpers import tar_bytes, write_shards, write_tar

import wids.cache.indexes
from wids import ShardError, ShardListDataset, create_descriptor, limits
from wids.casts import cast_to
from wids.index import container
from wids.index.stored import ShardIndex


def stored_indexes(cache):
    return sorted(cache.rglob("*.idx"))


def test_an_index_is_made_once_and_nothing_is_written_beside_the_data(tmp_path, cache, monkeypatch):
    write_shards(tmp_path, [3, 4])
    ShardListDataset(tmp_path)
    monkeypatch.delattr(wids.cache.indexes, "scan")
    assert ShardListDataset(tmp_path).column("cls") == list(range(7))
    assert len(stored_indexes(cache)) == len(os.listdir(tmp_path)) == 2
    assert not list(cache.rglob("*.tar"))


def test_a_rewrite_shows_even_with_the_same_size_and_date(tmp_path):
    path = write_tar(tmp_path / "x.tar", [("a.txt", b"old"), ("b.txt", b"old")])
    before = path.stat()
    for round in range(5):
        name, text = f"key{round}", "new" * (round * 70 + 1)
        write_tar(path, [(f"{name}.txt", text.encode()), ("z.txt", b"last")])
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert path.stat().st_size == before.st_size
        assert [(s["__key__"], s[".txt"]) for s in ShardListDataset(path)] == [
            (name, text),
            ("z", "last"),
        ]


@pytest.mark.parametrize("batched", [False, True])
def test_a_shard_rewritten_under_an_open_dataset(tmp_path, batched):
    path = write_tar(tmp_path / "x.tar", [("a.txt", b"x" * 100_000), ("b.txt", b"old")])
    ds = ShardListDataset(path)
    assert ds[1][".txt"] == "old"
    path.write_bytes(tar_bytes([("a.txt", b"short"), ("b.txt", b"new")]))
    assert (ds.__getitems__([1])[0] if batched else ds[1])[".txt"] == "new"


@pytest.mark.parametrize("rename", [None, str.upper])
def test_any_damage_to_a_stored_file_is_repaired(tmp_path, cache, rename):
    write_shards(tmp_path, [3])
    ShardListDataset(tmp_path, rename=rename)
    for path in [*stored_indexes(cache), *cache.rglob("*.list")]:
        sound = path.read_bytes()
        flips = [
            sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :] for at in range(0, len(sound), 7)
        ]
        for damaged in [b"", sound[:-8], sound + bytes(8), *flips]:
            path.write_bytes(damaged)
            assert ShardListDataset(tmp_path, rename=rename).column("cls") == [0, 1, 2]
            assert path.read_bytes() == sound


@pytest.mark.parametrize(
    "section, at", [(1, 0), (1, 4), (1, 8), (1, 12), (2, 7), (2, 12), (2, 39), (3, 0)]
)
def test_a_published_index_whose_checksum_holds_is_still_checked(tmp_path, section, at):
    write_shards(tmp_path, [3])
    create_descriptor(tmp_path, tmp_path / "d.json")
    data = stored_indexes(tmp_path)[0].read_bytes()
    ShardIndex(data).check_foreign()
    sections = [bytearray(data[part]) for part in container.unpack(data[:8], data, 5)]
    sections[section][at] ^= 0x80
    with pytest.raises(container.DamagedIndexError):
        ShardIndex(container.pack(data[:8], sections)).check_foreign()


def test_an_index_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_INDEX_BYTES", 1000)
    write_shards(tmp_path, [50])
    with pytest.raises(ShardError, match=r"past the limit.*smaller shards"):
        ShardListDataset(tmp_path)


def test_reading_works_with_no_writable_cache(tmp_path):
    entries = write_shards(tmp_path, [3, 4])
    (tmp_path / "file").touch()
    assert ShardListDataset(entries, cache_dir=tmp_path / "file" / "cache")[-1][".cls"] == 6


def test_no_python_object_is_kept_per_member(tmp_path):
    def kept_bytes(count):
        entries = write_shards(tmp_path / uuid.uuid4().hex, [count])
        tracemalloc.start()
        ds = ShardListDataset(entries)
        assert sum(1 for _ in ds) == count
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return kept

    cast_to("binary")  # batches import this only once the disk is quiet
    kept_bytes(10_000)  # imports, and what is cached once for each size of batch
    assert kept_bytes(10_000) - kept_bytes(1000) < 9000 * 4
