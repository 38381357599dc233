"""Remote shards with nothing beside them: hopping, the full pass, and the commands."""

import gzip
import io
import json
import logging
import os
import re
import threading
from base64 import b64decode

import pytest
from helpers import require, tar_bytes, write_shards, write_tar
from PIL import Image
from side_files import KINDS, write_hollow_tar, write_side_file

import wids
from wids import ShardError, ShardListDataset, cli

MB = 10**6


def videos(path, count=50, size=100 * MB, first=0):
    fields = [("mp4", size), ("json", 300), ("txt", 20)]
    keys = range(first, first + count)
    return write_hollow_tar(path, [(f"{n:04}.{e}", each) for n in keys for e, each in fields])


def photos(folder, shards, count=400, size=100_000):
    for at in range(shards):
        keys = range(at * count, (at + 1) * count)
        members = [(f"{n:05}.{e}", each) for n in keys for e, each in [("bin", size), ("txt", 9)]]
        write_hollow_tar(folder / f"{at:02}.tar", members)


def moved(server):
    return sum(request.sent for request in server.log)


def test_large_members_are_indexed_by_hopping_and_only_once(server, folder):
    shard = videos(folder / "a.tar")
    ds = ShardListDataset(f"{server.url}/a.tar", lazy="mp4", transformations=None)
    assert len(ds) == 50 and len(server.shard_requests()) <= 55
    assert moved(server) < shard.stat().st_size / 1000
    assert ds[7][".mp4"].read(8) == b"0007.mp4" and not server.downloads()
    server.log.clear()
    assert len(ShardListDataset(f"{server.url}/a.tar")) == 50 and len(server.log) == 1
    videos(shard, 20)
    assert len(ShardListDataset(f"{server.url}/a.tar")) == 20


@pytest.mark.parametrize("kind", KINDS)
def test_large_members_are_read_by_range_under_any_hint(server, folder, kind):
    write_side_file(videos(folder / "a.tar", 10, 5 * MB), kind)
    ds = ShardListDataset(f"{server.url}/a.tar")
    assert ds.open(3, "mp4").read(8) == b"0003.mp4" and moved(server) < MB


@pytest.mark.parametrize("kind", ["energon", "hfutils"])
def test_offsets_find_headers_that_are_too_close_for_hopping(server, folder, kind):
    shard = write_hollow_tar(folder / "a.tar", [(f"{n}.bin", 400_000) for n in range(100)])
    write_side_file(shard, kind)
    ds = ShardListDataset(f"{server.url}/a.tar", remote="range", transformations=None)
    assert ds["77"][".bin"].read(6) == b"77.bin" and moved(server) < shard.stat().st_size / 10


def test_a_large_member_among_thousands_opens_under_a_hint(server, folder):
    members = [(f"{n}.bin", 3 * MB if n == 5 else 10) for n in range(1100)]
    write_side_file(write_hollow_tar(folder / "a.tar", members), "dali")
    file = ShardListDataset(f"{server.url}/a.tar", remote="range").open(5, "bin")
    assert file.read(5) == b"5.bin" and moved(server) < MB


def test_a_count_in_a_descriptor_is_held_against_the_headers(server, folder):
    videos(folder / "a.tar", 10, 5 * MB)
    with pytest.raises(ShardError, match="holds 10 samples, but its nsamples is given as 9"):
        ShardListDataset([(f"{server.url}/a.tar", 9)])[0]
    assert not server.downloads()


def test_a_checksum_is_not_passed_over_unless_ranges_are_asked_for(server, folder):
    videos(folder / "a.tar", 2, 3 * MB)
    shards = [{"url": f"{server.url}/a.tar", "nsamples": 2, "md5sum": "0" * 32}]
    with pytest.raises(wids.DownloadError, match="has md5sum"):
        ShardListDataset(shards, fields="txt")[0]
    assert ShardListDataset(shards, fields="txt", remote="range")[0][".txt"].startswith("0000")


@pytest.mark.parametrize("fault", ["no-range", "cut shard", "flip"])
def test_hopping_gives_way_to_a_download(server, folder, fault):
    shard = videos(folder / "a.tar", 3, 2 * MB)
    if fault == "cut shard":
        os.truncate(shard, 5 * MB)
        with pytest.raises(ShardError, match="it is cut"):
            ShardListDataset(f"{server.url}/a.tar")
    else:
        server.fault = lambda request: fault if request.range else None
        assert len(ShardListDataset(f"{server.url}/a.tar")) == 3


def test_a_full_pass_is_announced_first_and_never_repeated(server, folder, caplog):
    photos(folder, 6, 200)
    size, said = (folder / "00.tar").stat().st_size, []

    def note(request):
        if request.path.endswith(".tar") and not request.range:
            said.append(caplog.text)

    server.fault = note
    options = {"cache_size": 2.5 * size, "fields": "txt"}
    assert len(ShardListDataset(f"{server.url}/{{00..05}}.tar", **options)) == 1200
    assert len(said) == 6 and f"Downloading 6 shards (size: {6 * size / MB:.2f} MB)" in said[0]
    assert moved(server) < 6.2 * size
    server.log.clear()
    ds = ShardListDataset(f"{server.url}/{{00..05}}.tar", **options)
    assert ds.column("txt", range(0, 1200, 200)) == [f"{n:05}.txt" for n in range(0, 1200, 200)]
    assert not server.downloads()


def test_a_full_pass_downloads_several_shards_at_once(server, folder):
    photos(folder, 4, 20)
    together = threading.Barrier(4, timeout=30)

    def wait_for_the_others(request):
        if request.path.endswith(".tar") and not request.range:
            together.wait()

    server.fault = wait_for_the_others
    assert len(ShardListDataset(f"{server.url}/{{00..03}}.tar")) == 80


def test_the_count_of_a_compressed_shard_outlasts_its_copy(server, folder, cache, caplog):
    caplog.set_level(logging.INFO, "wids")
    (folder / "a.tar.gz").write_bytes(gzip.compress(tar_bytes([("a.txt", b"a"), ("b.txt", b"b")])))
    ShardListDataset(f"{server.url}/a.tar.gz")
    for copy in cache.glob("*/shards/*/*"):
        copy.unlink()
    ds = ShardListDataset(f"{server.url}/a.tar.gz")
    assert (len(ds), len(server.downloads()), caplog.text.count("Downloading")) == (2, 1, 1)
    assert ds[1][".txt"] == "b"


def test_create_hops_and_leaves_its_descriptor_apart_from_the_shards(server, folder, tmp_path):
    shards = [videos(folder / f"{at}.tar", 10, first=10 * at) for at in range(2)]
    spec = wids.create_descriptor(f"{server.url}/{{0..1}}.tar", tmp_path / "d.json", md5=False)
    assert moved(server) < MB and sorted(folder.iterdir()) == shards
    local = wids.create_descriptor(folder, tmp_path / "local" / "d.json", md5=False)
    assert [e["index"] for e in spec["shardlist"]] == [e["index"] for e in local["shardlist"]]
    server.log.clear()
    ds = ShardListDataset(tmp_path / "d.json", fields="txt", cache_dir=tmp_path / "another")
    assert ds[15][".txt"].startswith("0015.txt") and len(server.log) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_create_takes_counts_from_hints_and_recount_does_not(server, folder, tmp_path, kind):
    write_shards(folder, [5, 6, 7])
    for shard in sorted(folder.iterdir())[:2]:
        write_side_file(shard, kind)
    path = tmp_path / "d.json"
    spec = wids.create_descriptor(f"{server.url}/shard-{{000..002}}.tar", path, md5=False)
    assert server.downloads() == ["/shard-002.tar"]
    assert [(e["nsamples"], "index" in e) for e in spec["shardlist"]] == [(5, 0), (6, 0), (7, 1)]
    assert ShardListDataset(path).column("cls") == list(range(18))
    wids.update_descriptor(path, recount=True, md5=False)
    assert all("index" in entry for entry in json.loads(path.read_text())["shardlist"])


def test_create_names_a_cut_shard_that_a_hint_counts(server, folder, tmp_path):
    write_shards(folder, [50, 50])
    for shard in sorted(folder.iterdir()):
        write_side_file(shard, "stats")
    os.truncate(shard, 50_000)
    with pytest.raises(ShardError, match=r"(?s)1 of 2 shards.*shard-001\.tar.* cut"):
        wids.create_descriptor(f"{server.url}/", tmp_path / "d.json", md5=False)


def test_info_estimates_what_would_take_a_download(server, folder, capsys):
    photos(folder, 1)
    for at in range(1, 100):
        os.link(folder / "00.tar", folder / f"{at:02}.tar")
    assert cli.run(["info", f"{server.url}/{{00..99}}.tar"]) == 0
    out = capsys.readouterr().out
    samples = int(re.search(r"samples  about ([\d,]+) \(an estimate\)", out)[1].replace(",", ""))
    assert abs(samples - 40_000) < 400 and "total size  about 4.16 GB (an estimate)" in out
    assert re.search(r"fields  in \d+ samples of 4 of the shards", out) and "mean 100 KB" in out
    assert moved(server) < 80 * MB  # with what the sockets' buffers took


def test_info_names_the_files_that_it_believes(server, folder):
    photos(folder, 3)
    for shard in sorted(folder.iterdir()):
        write_side_file(shard, "stats")
    summary = wids.summarize(f"{server.url}/{{00..02}}.tar")
    assert "1,200 (according to *_stats.json)" in str(summary) and summary.estimates == ()
    assert [field.name for field in summary.fields] == [".bin", ".txt"]


@pytest.mark.parametrize("count, estimates", [(20, ()), (300, ("samples",))])
def test_info_hops_only_so_far(server, folder, count, estimates):
    videos(folder / "a.tar", count)
    summary = wids.summarize(f"{server.url}/a.tar")
    assert (summary.samples, summary.estimates) == (count, estimates) and len(server.log) < 150
    assert len(ShardListDataset(f"{server.url}/a.tar")) == count


def test_info_looks_into_compressed_shards_and_past_missing_ones(server, folder):
    members = [(f"{n}.bin", os.urandom(50_000)) for n in range(200)]
    (folder / "0.tar.gz").write_bytes(gzip.compress(tar_bytes(members), 1))
    for at in range(1, 8):
        os.link(folder / "0.tar.gz", folder / f"{at}.tar.gz")
    assert abs(wids.summarize(f"{server.url}/{{0..7}}.tar.gz").samples - 1600) < 32
    (folder / "0.tar.gz").unlink()
    with pytest.raises(wids.DownloadError, match=r"0\.tar\.gz.*404"):
        wids.summarize(f"{server.url}/{{0..7}}.tar.gz")
    assert wids.summarize(f"{server.url}/{{0..7}}.tar.gz", bad_shards="skip").fields


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("size", [100_000, 600_000])
def test_preview_shows_samples_without_a_download(server, folder, tmp_path, seed, size):
    photos(folder, 8, size=size)
    wids.preview(f"{server.url}/{{00..07}}.tar", tmp_path / "p.html", count=12, seed=seed)
    page = (tmp_path / "p.html").read_text()
    keys = re.findall(r"<b>(\d+)</b>", page)
    assert "(an estimate)" in page and all(f"{key}.txt</p>" in page for key in keys)
    assert len(keys) == 12 and len({int(key) // 400 for key in keys}) == (4 if seed else 1)
    assert all(request.sent < 35 * MB for request in server.log)


def video_bytes(container):
    """Black for the first second, and then red."""
    av, buffer = require("av"), io.BytesIO()
    with av.open(buffer, "w", format=container) as file:
        stream = file.add_stream("mpeg4", 10, width=640, height=480, gop_size=5)
        for at in range(40):
            picture = Image.new("RGB", (640, 480), "red" if at > 9 else "black")
            file.mux(stream.encode(av.VideoFrame.from_image(picture)))
        file.mux(stream.encode())
    return buffer.getvalue()


@pytest.mark.parametrize("is_remote", [False, True])
def test_preview_shows_a_frame_of_each_video(server, folder, tmp_path, is_remote):
    padding = (20 * MB).to_bytes(4, "big") + b"free" + bytes(20 * MB - 8)
    playlist = b"#EXTM3U\n#EXTINF:1,\n%b/secret.ts\n" % server.url.encode()
    members = {"a.mp4": video_bytes("mp4") + padding, "b.MKV": video_bytes("matroska")}
    shard = write_tar(folder / "a.tar", [*members.items(), ("c.mp4", playlist)])
    wids.preview(f"{server.url}/a.tar" if is_remote else shard, tmp_path / "p.html")
    page = (tmp_path / "p.html").read_text()
    frames = [Image.open(io.BytesIO(b64decode(x))) for x in re.findall(r'base64,([^"]+)', page)]
    assert [(frame.size, frame.getpixel((9, 9))[0] > 200) for frame in frames] == [
        ((320, 240), 1)
    ] * 2
    assert page.count("Cannot be decoded") == 1 and moved(server) < 3 * MB
    assert "/secret.ts" not in [request.path for request in server.log]


@pytest.mark.filterwarnings("ignore:No sample has a value")
def test_a_video_that_ffmpeg_has_no_decoder_for(folder, tmp_path):
    data = video_bytes("mp4")
    at = data.rindex(b"stsd")
    # The sample description begins with the codec's tag, and a later box may name it again.
    data = data[: at + 16] + b"zzzz" + data[at + 20 :].replace(b"esds", b"zzzz")
    shard = write_tar(folder / "a.tar", [("a.mp4", data)])
    wids.preview(shard, tmp_path / "p.html")
    assert "FFmpeg has no decoder" in (tmp_path / "p.html").read_text()
    (row,) = wids.ShardListDataset(shard).table(["mp4@seconds", "mp4@width"]).to_pylist()
    assert row["mp4@seconds"] > 0 and row["mp4@width"] is None


def test_info_says_one_sample(folder):
    said = str(wids.summarize(write_tar(folder / "a.tar", [("a.txt", b"text")])))
    assert "1 sample, 4 bytes" in said


def test_offsets_that_end_with_the_size_of_the_file_find_large_members(server, folder):
    shard = write_hollow_tar(folder / "a.tar", [(f"{n}.bin", 300_000) for n in range(100)])
    path = write_side_file(shard, "energon")
    path.write_bytes(path.read_bytes()[:-8] + shard.stat().st_size.to_bytes(8, "little"))
    ds = wids.ShardListDataset(f"{server.url}/a.tar", remote="range")
    assert ds.open(77, "bin").read(6) == b"77.bin" and moved(server) < 3 * MB
