"""`ds.open` gives a file that behaves as a `BytesIO` of the member would."""

import gzip
import io
import os
import random
import shutil
import subprocess
import tarfile

import numpy as np
import pytest
from helpers import link, missing, write_tar
from large_members import SIZE, read_at, video, write_videos
from PIL import Image

from wids import KeyLookupError, SampleError, ShardListDataset


def test_any_calls_give_what_a_bytesio_gives(shard, opened, route):
    rng, ds = random.Random(0), opened(**route)

    def into(file, count):
        buffer = bytearray(count)
        return file.readinto(buffer), buffer

    calls = [
        lambda file, n: file.read(n % 300),
        lambda file, n: file.read(n // 3),
        lambda file, n: file.readline(),
        lambda file, n: into(file, n // 8),
        lambda file, n: file.seek(n),
        lambda file, n: file.seek(n & -(128 << 10)),
        lambda file, n: file.seek(n - SIZE // 2, io.SEEK_CUR),
        lambda file, n: file.seek(1000 - n % 5000, io.SEEK_END),
    ]
    for index in range(3):
        with ds.open(index, "bin") as ours, io.BytesIO(video(index)) as theirs:
            for _ in range(60):
                call, number = rng.choice(calls), rng.randrange(SIZE + 1000)
                assert call(ours, number) == call(theirs, number)
                assert ours.tell() == theirs.tell()
            assert ours.getvalue() == video(index)
            assert (ours.read(), ours.read(), ours.size) == (theirs.read(), b"", SIZE)


@pytest.mark.parametrize("size", [0, 1, 1 << 20, (1 << 20) + 1, 9 << 17, 9 << 20])
@pytest.mark.parametrize("options", [{}, {"remote": "range"}])
def test_sizes_at_the_edges_of_blocks(folder, opened, size, options):
    write_videos(folder / "0.tar", "ab", size=size, field="mp4")
    ds = opened(md5=True, **options)
    assert [ds.open(index, "mp4").read() for index in (0, 1)] == [video(0, size), video(1, size)]


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_long_names_and_links(folder, opened, route, format):
    members = [
        ("a.bin", video(0)),
        ("k" * 200 + ".bin", video(1)),
        link("soft.bin", "a.bin"),
        link("hard.bin", "a.bin", tarfile.LNKTYPE),
    ]
    write_tar(folder / "0.tar", members, format)
    ds = opened(**route)
    for key, seed in {"k" * 200: 1, "soft": 0, "hard": 0}.items():
        assert read_at(ds.open(key, "bin"), 2_000_000) == video(seed)[2_000_000:2_001_000]


def test_a_compressed_shard(shard, folder, opened):
    packed = shard.with_suffix(".tar.gz")
    packed.write_bytes(gzip.compress(shard.read_bytes(), 0))
    shard.unlink()
    for ds in (ShardListDataset(packed), opened(md5=True, remote="auto")):
        assert read_at(ds.open(1, "bin"), 2_000_000) == video(1)[2_000_000:2_001_000]


@pytest.mark.parametrize("options", [{}, {"md5": True}, {"md5": True, "remote": "range"}])
def test_a_sparse_member(tmp_path, folder, opened, options):
    if not shutil.which("tar"):
        missing("install GNU tar")
    with open(tmp_path / "a.bin", "wb") as file:
        file.seek(1 << 20)
        file.write(video(0))
    subprocess.run(["tar", "-cSf", folder / "0.tar", "a.bin"], cwd=tmp_path, check=True)
    file = opened(**options).open(0, "bin")
    assert file.size == (1 << 20) + SIZE
    assert read_at(file, (1 << 20) - 5, 10) == bytes(5) + video(0)[:5]


def test_numpy_pillow_and_text_readers_take_it(folder, opened):
    pixels = np.frombuffer(video(0, 700 * 700 * 3), np.uint8).reshape(700, 700, 3)
    files = {name: io.BytesIO() for name in ("npy", "npz", "bmp")}
    np.save(files["npy"], pixels)
    np.savez(files["npz"], large=pixels, small=[1, 2])
    Image.fromarray(pixels).save(files["bmp"], "bmp")
    members = [(f"a.{name}", file.getvalue()) for name, file in files.items()]
    write_tar(folder / "0.tar", [*members, ("a.txt", "é\n".encode() * 500_000)])
    ds = opened(md5=True, remote="range")
    assert np.array_equal(np.load(ds.open(0, "npy")), pixels)
    assert np.load(ds.open(0, "npz"))["small"].tolist() == [1, 2]
    assert np.array_equal(Image.open(ds.open(0, "bmp")), pixels)
    assert list(io.TextIOWrapper(ds.open(0, "txt"), "utf-8")) == ["é\n"] * 500_000


def test_samples_and_fields_are_named_as_elsewhere(shard, opened):
    ds = opened(fields="cls")
    for index, field in [(-1, "bin"), ("c", ".BIN"), (np.int64(2), "mp4;bin;cls")]:
        file = ds.open(index, field)
        assert (file.key, file.field, file.read(9)) == ("c", ".bin", video(2)[:9])
    with pytest.raises(SampleError, match=r"0.tar, key 'a' .* no field 'mp4', only \['.cls'"):
        ds.open(0, "mp4")
    with pytest.raises(ValueError, match="one field"):
        ds.open(0, "bin cls")
    with pytest.raises(IndexError):
        ds.open(3, "bin")
    with pytest.raises(KeyLookupError):
        ds.open("z", "bin")


def test_it_is_read_only_and_closes(shard, opened):
    with opened().open(0, "bin") as file:
        assert file.readable() and file.seekable() and not file.writable()
        for refused in (lambda: file.write(b"x"), file.fileno, file.truncate):
            with pytest.raises(io.UnsupportedOperation):
                refused()
        with pytest.raises(ValueError, match="negative"):
            file.seek(-1)
    for call in (file.read, file.tell, lambda: file.seek(0)):
        with pytest.raises(ValueError, match="closed"):
            call()


def test_it_outlasts_the_closing_of_its_shard(shard, opened, route):
    ds = opened(**route)
    file = ds.open(1, "bin")
    ds.close()
    del ds
    assert file.read() == video(1)


def test_open_files_share_their_shards_descriptor(shard, opened):
    ds = opened(io="read")
    ds.open(0, "bin")
    before = len(os.listdir("/dev/fd"))
    files = [ds.open(0, "bin") for _ in range(50)]
    assert len(os.listdir("/dev/fd")) <= before and len(files) == 50


def test_views_and_joins(tmp_path, shard, opened):
    ds = opened()
    side = ShardListDataset(write_videos(tmp_path / "side.tar", "cb", first_seed=10))

    def first_bytes(view, field):
        return [view.open(index, field).read(9) for index in range(len(view))]

    def starts(*seeds):
        return [video(seed)[:9] for seed in seeds]

    assert first_bytes(ds.select([2, 0]), "bin") == starts(2, 0)
    prefixed = ds.join(side, prefix="new", missing="drop")
    assert first_bytes(prefixed, "new.bin") == starts(11, 10)
    assert first_bytes(prefixed, "bin") == starts(1, 2)
    assert first_bytes(ds.join(side.select([1]), replace=True, missing="keep"), "bin") == starts(
        0, 11, 2
    )
    (tmp_path / "scores.csv").write_text("key,score\na,1\nb,2\nc,3\n")
    scored = ds.join(tmp_path / "scores.csv")
    assert first_bytes(scored, "bin") == starts(0, 1, 2)
    with pytest.raises(SampleError, match="no field 'score'"):
        scored.open(0, "score")
