import gzip
import hashlib
import io
import os
import shutil
import sys
from pathlib import Path

import fsspec
import pytest
import real_servers
from helpers import tar_bytes, write_json, write_shards, write_tar
from servers import FaultyServer
from tools.making import edit, labels, listed, load, run_old

import wids
from wids import ShardListDataset
from wids.writing import checksums

NINE = list(range(9))


@pytest.fixture
def shards(here):
    return [Path(entry["url"]) for entry in write_shards(here / "data", [3, 4, 2])]


@pytest.fixture
def reads(monkeypatch):
    """The file name of each shard that gets read."""
    names, read = [], checksums._read

    def noting(ref, *arguments):
        names.append(os.path.basename(ref.url))
        return read(ref, *arguments)

    monkeypatch.setattr(checksums, "_read", noting)
    return names


def md5(path):
    return hashlib.md5(Path(path).read_bytes()).hexdigest()


def test_entries_describe_the_files(shards):
    spec = wids.create_descriptor(shards, "data/i.json")
    assert spec == load("data/i.json")
    assert [(e["url"], e["nsamples"], e["filesize"], e["md5sum"]) for e in spec["shardlist"]] == [
        (path.name, count, path.stat().st_size, md5(path))
        for path, count in zip(shards, [3, 4, 2], strict=True)
    ]
    assert sorted(os.listdir("data")) == [".wids", "i.json", *(path.name for path in shards)]


@pytest.mark.parametrize("absolute", [False, True])
def test_it_loads_from_any_folder_and_after_a_move(here, widsindex, monkeypatch, absolute):
    write_shards(here / "old/data", [3])
    start = here / "old" if absolute else Path("old")
    result = widsindex("create", start / "data/shard-000.tar", "-o", start / "out/i.json")
    assert (result.status, result.err) == (0, "")
    os.rename("old", "new")
    monkeypatch.chdir("/")
    assert labels(here / "new/out/i.json") == [0, 1, 2]


def test_an_output_folder_that_is_a_symlink(shards):
    os.makedirs("deep/down")
    os.symlink("deep/down", "out")
    wids.create_descriptor("data", "out/i.json")
    assert labels("out/i.json") == labels("deep/down/i.json") == NINE


@pytest.mark.parametrize("name", ["pipe:x.tar", "a b#1.tar", "训练.tar", "x" * 250 + ".tar"])
def test_odd_file_names_read_locally_and_by_range(here, name):
    wids.create_descriptor(write_tar(here / name, [("a.cls", b"7")]), "i.json")
    with FaultyServer(here) as server:
        assert labels("i.json") == labels(f"{server.url}/i.json", remote="range") == [7]


@pytest.mark.parametrize("md5", [True, False])
def test_the_indexes_serve_range_reads(shards, md5):
    wids.create_descriptor("data", "out/i.json", md5=md5)
    assert all(bool(each) == md5 for each in listed("out/i.json", "md5sum"))
    with FaultyServer(".") as server:
        assert labels(f"{server.url}/out/i.json", remote="range") == NINE
        assert server.downloads() == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_without_md5_only_headers_are_read(monkeypatch):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    write_tar("big.tar", [(f"{n}.bin", bytes(2 << 20)) for n in range(8)])
    wids.create_descriptor(write_tar("small.tar", [("a.txt", b"")]), "imports.json")
    monkeypatch.delattr(checksums, "md5_of")
    before = bytes_read()
    wids.create_descriptor("big.tar", "i.json", md5=False)
    assert bytes_read() - before < 1 << 20
    assert wids.verify("i.json", md5=False).findings == []


def test_wids_0_1_11_reads_it(shards):
    pytest.importorskip("torch")
    wids.create_descriptor("data", "out/i.json", key_dot="last")
    code = "import wids; d = wids.ShardListDataset('out/i.json'); print([d[i]['.cls'] for i in range(9)])"  # noqa: E501
    assert run_old(code) == f"{NINE}\n"


def test_every_bad_shard_is_named_and_finished_work_is_kept(here, widsindex, reads):
    write_shards(here / "data", [1] * 160)
    bad = {number: Path(f"data/shard-{number:03}.tar") for number in (7, 80, 159)}
    good = {number: path.read_bytes() for number, path in bad.items()}
    bad[7].unlink()
    bad[80].write_bytes(b"")
    bad[159].write_bytes(good[159][:1600])
    result = widsindex("create", "data/shard-{000..159}.tar")
    assert (result.status, result.out) == (1, "")
    heading, *lines = result.err.splitlines()
    assert "3 of 160 shards" in heading
    assert [path.name in line for path, line in zip(bad.values(), lines, strict=True)] == [True] * 3
    assert not Path("shardindex.json").exists()

    for number, path in bad.items():
        path.write_bytes(good[number])
    reads.clear()
    assert widsindex("create", "data/shard-{000..159}.tar").status == 0
    assert sorted(reads) == [path.name for path in bad.values()]
    assert labels("shardindex.json") == list(range(160))


def test_a_shard_rewritten_with_the_same_size_and_time_is_read_again(described):
    path = Path("data/shard-000.tar")
    before, index = path.stat(), listed(described, "index")[0]
    path.write_bytes(path.read_bytes().replace(b"sample 0", b"SAMPLE 0"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    wids.create_descriptor("data", described)
    assert listed(described, "md5sum")[0] == md5(path)
    assert listed(described, "index")[0] != index
    assert len(os.listdir("data/.wids")) == 3


def test_an_index_that_a_neighbour_names_stays(described):
    shutil.copy(described, "data/copy.json")
    wids.create_descriptor("data", described, md5=False)
    assert all(Path("data", name).exists() for name in listed("data/copy.json", "index"))


def test_remote_shards_are_fetched_once_even_after_eviction(shards, widsindex):
    with FaultyServer("data") as server:
        source = server.url.replace("//", "//user:hunter2@") + "/shard-{000..002}.tar"
        for _ in range(2):
            assert widsindex("create", source, "-o", "out/i.json").status == 0
            shutil.rmtree(Path(os.environ["WIDS_CACHE"], "wids-v1/shards"), ignore_errors=True)
        assert "hunter2" not in Path("out/i.json").read_text()
        assert labels("out/i.json", remote="range") == NINE
        assert sorted(server.downloads()) == [f"/{path.name}" for path in shards]


def test_compressed_shards_are_described_as_stored(here):
    stored = here / "a.tar.gz"
    stored.write_bytes(gzip.compress(tar_bytes([("a.cls", b"1")])))
    with FaultyServer(here) as server:
        urls = ["a.tar.gz", f"{server.url}/a.tar.gz"]
        facts = {"nsamples": 1, "filesize": stored.stat().st_size, "md5sum": md5(stored)}
        spec = wids.create_descriptor(urls, "i.json")
        assert spec["shardlist"] == [{"url": url, **facts} for url in urls]
        assert labels("i.json") == [1, 1]
        assert wids.verify("i.json").ok


def test_remote_output(shards, here):
    folder = f"memory://{here.name}"
    for path in shards:
        fsspec.filesystem("memory").pipe_file(f"{folder}/{path.name}", path.read_bytes())
    for _ in range(2):
        spec = wids.create_descriptor(f"{folder}/*.tar", f"{folder}/i.json")
    assert spec["shardlist"][0]["url"] == "shard-000.tar"
    assert labels(f"{folder}/i.json", remote="range") == NINE
    with pytest.raises(wids.DescriptorError, match="cannot name the local file"):
        wids.create_descriptor(shards, f"{folder}/other.json")


@pytest.mark.parametrize("output", ["data/i.json", "out/i.json"])
def test_base_is_where_the_shards_will_be(shards, widsindex, caplog, output):
    with FaultyServer(".") as server:
        assert widsindex("create", "data", "-o", output, "-b", f"{server.url}/up").status == 0
        assert "copy the folder" in caplog.text
        shutil.copytree(Path(output).parent / ".wids", "up/.wids")
        for path in shards:
            shutil.move(path, "up")
        assert labels(output, remote="range") == NINE


def test_a_local_base_is_relative_to_the_working_directory(shards):
    spec = wids.create_descriptor("data", "out/i.json", base="data")
    assert (spec["base"], spec["shardlist"][0]["url"]) == ("../data", "shard-000.tar")
    assert wids.verify("out/i.json").findings == []


def test_flags_and_names_on_stdin(shards, widsindex, monkeypatch):
    Path("about.txt").write_text("\ufeffCafé", encoding="utf-8")
    typed = b"data/shard-002.tar\r\n\r\ndata/shard-{000,001}.tar\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed)))
    result = widsindex("create", "-", "-n", "mine", "-i", "about.txt")
    assert result.out == "shardindex.json: shards 3, samples 9\n"
    assert (load("shardindex.json")["name"], load("shardindex.json")["info"]) == ("mine", "Café")
    assert labels("shardindex.json") == [7, 8, *range(7)]


def test_grouping_is_recorded(widsindex):
    write_tar("a.tar", [("22.05.cls", b"1"), ("22.06.cls", b"2"), ("22.06.cls", b"3")])
    assert widsindex("create", "a.tar", "--key-dot", "last", "--duplicates", "last").status == 0
    assert labels("shardindex.json") == [1, 3]


def test_a_second_run_keeps_what_users_added(described):
    edit(described, lambda spec: (spec.update(licence="CC0"), spec["shardlist"][1].update(fold=2)))
    os.unlink("data/shard-002.tar")
    write_tar("data/shard-003.tar", [("z.cls", b"99")])
    assert wids.create_descriptor("data", described)["licence"] == "CC0"
    assert listed(described, "fold") == [None, 2, None]
    assert labels(described) == [*range(7), 99]


@pytest.mark.parametrize("output", ["data/i.json", "data/shard-001.tar", "notes.json"])
def test_other_files_are_replaced_only_when_asked(described, widsindex, output):
    Path("notes.json").write_text('{"annotations": []}')
    before = Path(output).read_bytes()
    result = widsindex("create", "data/shard-000.tar", "-o", output)
    assert (result.status, Path(output).read_bytes()) == (1, before)
    assert "--force" in result.err
    assert widsindex("create", "data/shard-000.tar", "-o", output, "--force").status == 0
    assert listed(output, "nsamples") == [3]


def test_nested_datasets_keep_their_weights(shards, here):
    datasets = [
        {"name": "web", "weight": 9, "shardlist": [str(path) for path in shards[:2]]},
        {"name": "books", "weight": 1, "shardlist": [str(shards[2])]},
    ]
    wids.create_descriptor(write_json(here / "mix.json", {"datasets": datasets}), "flat.json")
    sources = ShardListDataset("flat.json").layout.components
    assert {s.names[-1]: s.share for s in sources} == pytest.approx({"web": 0.9, "books": 0.1})


def test_a_command_is_refused_before_it_runs():
    with pytest.raises(wids.DescriptorError, match="may not name a command"):
        wids.create_descriptor(["pipe:touch ran"], "i.json")
    assert os.listdir() == []


def test_describing_and_repairing_on_s3(shards, tmp_path_factory):
    pytest.importorskip("s3fs")
    with real_servers.minio(tmp_path_factory.mktemp("minio")) as url:
        options = {"endpoint_url": url, "key": "testkey", "secret": "testsecret"}
        s3 = fsspec.filesystem("s3", skip_instance_cache=True, **options)
        s3.mkdir("bucket")
        s3.pipe({f"bucket/{path.name}": path.read_bytes() for path in shards})
        output = "s3://bucket/i.json"
        wids.create_descriptor("s3://bucket/*.tar", output, storage_options=options)
        assert labels(output, remote="range", storage_options=options) == NINE

        s3.pipe("bucket/shard-002.tar", tar_bytes([("z.cls", b"99")]))
        assert not wids.verify(output, storage_options=options).ok
        wids.update_descriptor(output, recount=True, storage_options=options)
        assert labels(output, remote="range", storage_options=options) == [*range(7), 99]
