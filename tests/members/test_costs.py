"""What clips, segments and measures cost in requests and bytes."""

import gzip
import io
import tracemalloc

import numpy as np
import pytest
from helpers import finish_prefetching, require, write_tar
from large_members import read_at, real_audio, real_video, video, write_videos
from PIL import Image

from wids import SampleError, ShardError
from wids.sources.positional import PositionalSource

BLOCK = 128 << 10


def cost(server):
    """The requests and the bytes since the last call."""
    requests = server.shard_requests()
    server.log.clear()
    return len(requests), sum(request.sent for request in requests)


@pytest.mark.parametrize("md5", [True, False])
def test_a_clip_costs_the_first_frame_the_index_and_its_own_frames(folder, opened, server, md5):
    write_tar(folder / "0.tar", [("a.mp4", real_video())])
    with opened(md5=md5, remote="auto").open(0, "mp4") as file, require("av").open(file) as clip:
        clip.seek(7_000_000)
        frames = [frame for frame, _ in zip(clip.decode(video=0), range(8), strict=False)]
    convert = require("av").video.reformatter.VideoReformatter().reformat
    pixels = [convert(frame, format="rgb24").to_ndarray()[8, 8, 0] for frame in frames]
    assert [round(each / 10) for each in pixels] == [7] * 8
    requests, moved = cost(server)
    assert requests <= 6 and moved < len(real_video()) / 3


@pytest.mark.parametrize("format", ["wav", "flac"])
def test_an_audio_segment(folder, opened, server, format):
    write_tar(folder / "0.tar", [(f"a.{format}", real_audio(format))])
    with opened(md5=True, remote="auto").open(0, format) as file:
        samples, _ = require("soundfile").read(file, 16_000, 1_600_000, dtype="int16")
    assert samples.tobytes() == video(0, 6_400_000)[3_200_000:3_232_000]
    requests, moved = cost(server)
    assert requests <= 4 and moved < len(real_audio(format)) / 4


def test_reading_in_order_takes_few_requests_and_each_byte_once(folder, opened, server):
    write_videos(folder / "0.tar", "a", size=(size := 12 << 20))
    file = opened(md5=True, remote="range").open(0, "bin")
    assert b"".join(iter(lambda: file.read(8192), b"")) == video(0, size)
    requests, moved = cost(server)
    assert requests <= 12 and moved == size + 1024


def test_a_check_that_takes_a_request_is_made_once_for_all_read_ahead(folder, opened, server):
    write_videos(folder / "0.tar", "a", size=12 << 20, field="mp4")
    file = opened(md5=False, remote="range", lazy="mp4")[0][".mp4"]
    server.answer = lambda handler, _: handler.send_file(
        folder / handler.record.path[1:], headers={"ETag": None}
    )
    file.read(1)
    cost(server)
    read_at(file, 40 * BLOCK, 3 * BLOCK)
    for _ in range(16):
        file.read(BLOCK)
    assert cost(server)[0] == 3 + 1


def test_a_jump_takes_one_block_and_a_return_none(shard, opened, server):
    file = opened(md5=True, remote="range").open(1, "bin")
    cost(server)
    for position in (10 * BLOCK, 5, 10 * BLOCK + 5000):
        read_at(file, position)
    assert cost(server) == (1, BLOCK)


def test_auto_downloads_for_what_is_read_and_not_for_what_is_opened(shard, opened, server):
    ds = opened(md5=True, remote="auto", lazy="bin")
    ds.prefetch([0, 1, 2] * 3)
    for sample in ds:
        read_at(sample[".bin"], 2_000_000)
    finish_prefetching()
    assert not server.downloads()
    for index in (0, 1, 2, 0):
        ds[index][".bin"].read()
    finish_prefetching()
    assert server.downloads() == ["/0.tar"]


@pytest.mark.parametrize("options", [{}, {"md5": True}, {"md5": True, "io": "read"}])
def test_a_local_member_is_not_copied(shard, opened, options):
    ds = opened(lazy="bin", **options)
    ds.open(0, "bin")
    tracemalloc.start()
    read_at(ds[1][".bin"], 2_000_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * BLOCK


@pytest.fixture
def media(folder):
    pixels = np.frombuffer(video(0, 1500 * 1000 * 3), np.uint8).reshape(1000, 1500, 3)
    array, image, small = io.BytesIO(), io.BytesIO(), io.BytesIO()
    np.save(array, pixels)
    Image.fromarray(pixels).save(image, "tiff")
    Image.new("L", (3, 2)).save(small, "tiff")
    members = {
        "a.tif": small.getvalue(),
        "b.mp4": real_video(),
        "b.tif": image.getvalue(),
        "c.flac": real_audio("flac"),
        "c.npy": array.getvalue(),
        "d.tif": small.getvalue(),
    }
    return write_tar(folder / "0.tar", members.items())


MEASURES = {
    "mp4@seconds": [None, 12, None, None],
    "mp4@width": [None, 320, None, None],
    "tif@width": [3, 1500, None, 3],
    "flac@seconds": [None, None, 200, None],
    "npy@length": [None, None, 1000, None],
}


@pytest.mark.parametrize("md5", [True, False])
def test_a_remote_table_fetches_only_the_blocks_that_tell(media, opened, server, md5):
    assert opened(md5=md5, remote="auto").table(list(MEASURES)).to_pydict() == MEASURES
    assert cost(server)[1] < 10 * BLOCK


@pytest.mark.parametrize("md5", [True, None])
def test_so_does_a_table_by_positional_reads(media, opened, monkeypatch, md5):
    ds, read, sizes = opened(md5=md5, io="read"), PositionalSource.read_stretches, []

    def counted(source, stretches):
        sizes.extend(end - start for start, end in stretches)
        return read(source, stretches)

    monkeypatch.setattr(PositionalSource, "read_stretches", counted)
    assert ds.table(list(MEASURES)).to_pydict() == MEASURES
    assert 0 < sum(sizes) < 10 * BLOCK


def test_a_table_tells_a_bad_member_from_a_damaged_shard(folder, opened):
    array = io.BytesIO()
    np.save(array, np.zeros(2 << 20, np.uint8))
    members = {"a.flac": video(0), "a.npy.gz": gzip.compress(array.getvalue(), 0)}
    shard = write_tar(folder / "0.tar", [*members.items(), ("b.mp4", real_video())])
    ds = opened(md5=True)
    assert ds.table("npy.gz@length")[0].to_pylist() == [2 << 20, None]
    with pytest.raises(SampleError, match=r"key 'a'.*'\.flac' cannot be decoded"):
        ds.table("flac@seconds")
    data = shard.read_bytes()
    shard.write_bytes(data.replace(b"moov", b"MOOV"))
    with pytest.raises(ShardError, match="does not match its index"):
        ds.table("mp4@seconds")
