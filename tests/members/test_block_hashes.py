"""Indexes of version 2, which have a hash for each block of a large member."""

import json
import shutil

import pytest
from helpers import ROOT, write_shards
from large_members import SIZE, read_at, video, write_videos
from xxhash import xxh3_64_intdigest

import wids
from wids import ShardError
from wids.index import container
from wids.index.stored import ShardIndex

FROZEN = ROOT / "tests" / "fixtures" / "blocks-v2"
BLOCK = 128 << 10


def index_path(descriptor):
    return descriptor.parent / json.loads(descriptor.read_text())["shardlist"][0]["index"]


def sections_of(data):
    return [data[part] for part in container.unpack(b"WIDSINDX", data, 5, 6)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"remote": "range"}])
def test_the_frozen_index(folder, opened, options):
    shutil.copytree(FROZEN, folder, dirs_exist_ok=True)
    assert wids.verify(folder / "d.json").ok
    ds = opened(md5=True, **options)
    assert [sample[".txt"] for sample in ds] == ["first", "second"]
    with open(folder / "0.tar", "r+b") as shard:
        shard.seek(shard.read().index(b"b5"))
        shard.write(b"x")
    file = opened(md5=True, **options).open("b", "bin")
    assert (file.size, read_at(file, 8 * BLOCK, 2)) == (9 * BLOCK, b"b8")
    with pytest.raises(ShardError, match="does not match its index"):
        read_at(file, 5 * BLOCK)


def test_the_hashes_are_as_the_format_says(shard, folder, opened):
    opened(md5=True)
    stored, tar, wanted = index_path(folder / "d.json").read_bytes(), shard.read_bytes(), b""
    for seed in range(3):
        data = tar[tar.index(video(seed)[:16]) - 512 :][: 512 + SIZE]
        rest = [data[at : at + BLOCK] for at in range(512 + BLOCK, len(data), BLOCK)]
        for block in [data[: 512 + BLOCK], *rest]:
            wanted += xxh3_64_intdigest(block).to_bytes(8, "little")
    assert (stored[8], sections_of(stored)[5]) == (2, wanted)


def test_the_writer_publishes_them_too(folder):
    with wids.ShardWriter(str(folder / "%d.tar"), descriptor="d.json") as writer:
        writer.write({"__key__": "a", "bin": video(0)})
    assert ShardIndex(index_path(folder / "d.json").read_bytes()).has_block_checks


def test_other_indexes_keep_version_1(tmp_path):
    write_shards(tmp_path / "small", [2], size=1 << 20)
    write_videos(tmp_path / "unhashed" / "0.tar", "a")
    for name, md5 in {"small": True, "unhashed": False}.items():
        wids.create_descriptor(tmp_path / name, tmp_path / name / "d.json", md5=md5)
        assert index_path(tmp_path / name / "d.json").read_bytes()[8] == 1


@pytest.mark.parametrize("edit", [lambda s: s[:-8], lambda s: s + bytes(8), lambda s: s[1:], bytes])
def test_hashes_that_do_not_fit_the_members_are_refused(edit):
    *sections, hashes = sections_of(index_path(FROZEN / "d.json").read_bytes())
    if edit is bytes:  # sound hashes, in an index that claims to have none of data
        sections[0] = sections[0].replace(b"md5sum", b"unused")
    with pytest.raises(container.DamagedIndexError):
        ShardIndex(container.pack(b"WIDSINDX", [*sections, edit(hashes)], 2)).check_foreign()


@pytest.mark.parametrize("options", [{}, {"remote": "range"}])
def test_version_1_is_checked_whole_until_a_recount(folder, opened, server, options):
    write_videos(folder / "0.tar", ["a", "k" * 200])
    wids.create_descriptor(folder, descriptor := folder / "d.json")
    old = container.pack(b"WIDSINDX", sections_of(index_path(descriptor).read_bytes())[:5])
    index_path(descriptor).unlink()
    descriptor.write_text(descriptor.read_text().replace(index_path(descriptor).name, "old.idx"))
    index_path(descriptor).write_bytes(old)
    assert wids.verify(descriptor).ok

    def bytes_read(**more):
        ds = opened(md5=True, **options, **more)
        for index in (0, 1):
            assert read_at(ds.open(index, "bin"), 15 * BLOCK) == video(index)[15 * BLOCK :][:1000]
        return ds.get_stats().bytes

    with pytest.warns(UserWarning, match="update --recount"):
        assert bytes_read() > 2 * SIZE or not options
    assert bytes_read(check=False) < 5 * BLOCK
    wids.update_descriptor(descriptor, recount=True)
    assert ShardIndex(index_path(descriptor).read_bytes()).has_block_checks
    assert bytes_read() < 5 * BLOCK


def test_verify_finds_a_wrong_block_hash(folder):
    shutil.copytree(FROZEN, folder, dirs_exist_ok=True)
    *sections, hashes = sections_of((path := index_path(folder / "d.json")).read_bytes())
    path.write_bytes(container.pack(b"WIDSINDX", [*sections, hashes[::-1]], 2))
    assert not wids.verify(folder / "d.json").ok
