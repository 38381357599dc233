"""Columns are worked out once, shared, and never stale."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import get_ident

import pytest
from helpers import require, run_python, write_shards, write_tar
from servers import FaultyServer

import wids
from wids.tables import table as tables
from wids.turns import out_of_turn, taking_turns


@pytest.fixture
def reads(monkeypatch, tmp_path):
    """Gives the shard and the columns of each extraction so far, in forked workers too."""
    log, extract = tmp_path / "reads.log", tables.extract
    log.touch()

    def noting(shard, specs, **options):
        with open(log, "a") as file:
            print(Path(shard.ref.url).name, *specs, file=file)
        return extract(shard, specs, **options)

    monkeypatch.setattr(tables, "extract", noting)
    return lambda: sorted(log.read_text().splitlines())


def scores(ds):
    return ds.table("json:score")[0].to_pylist()


def raise_a_score(path):
    """In place, and with the same size and headers."""
    path.write_bytes(path.read_bytes().replace(b'"score": 0.5', b'"score": 9.5'))


def test_only_what_is_new_is_read(data, reads):
    wids.ShardListDataset([data / "0.tar", data / "1.tar"]).table("json:score")
    for _ in range(2):
        wids.ShardListDataset(data).table("jpg@width JSON:score").validate(full=True)
    assert reads() == [
        *("0.tar jpg@width", "0.tar json:score", "1.tar jpg@width", "1.tar json:score"),
        "2.tar jpg@width json:score",
    ]


def test_a_failed_call_keeps_the_shards_that_it_finished(data, reads):
    write_tar(data / "3.tar", [("bad.json", b"{")])
    with pytest.raises(wids.SampleError):
        scores(wids.ShardListDataset(data))
    write_tar(data / "3.tar", [("good.json", b'{"score": 1}')])
    assert scores(wids.ShardListDataset(data))[-1] == 1
    assert [read[0] for read in reads()] == ["0", "1", "2", "3", "3"]


def test_workers_share_the_work_and_map_one_file(data, reads, cache):
    loaders = require("torch.utils.data")
    ds = wids.ShardListDataset(data)

    def in_worker(_):
        column = ds.table("json:score")[0]
        address = column.chunk(0).buffers()[1].address
        maps = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
        file = next(each[-1] for each in maps if address < int(each[0].split("-")[1], 16))
        return column.to_pylist(), file

    loader = loaders.DataLoader(
        range(2), num_workers=2, collate_fn=in_worker, multiprocessing_context="fork"
    )
    one, other = loader
    assert one == other and one[0] == scores(ds) and one[1].startswith(str(cache))
    assert len(reads()) == 3


@pytest.mark.parametrize("io", ["map", "read"])
def test_a_rewritten_shard_is_read_again(data, reads, io):
    ds = wids.ShardListDataset(data, io=io)
    before, status = ds.table("json:score"), os.stat(data / "0.tar")
    raise_a_score(data / "0.tar")
    os.utime(data / "0.tar", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert scores(ds)[1] == scores(ds.select([1]))[0] == 9.5
    assert before[0][1].as_py() == 0.5
    assert [read[0] for read in reads() if read[0] != "0"] == ["1", "2"]


@pytest.mark.parametrize("naming", ["plain", "no checksums", "pipe"])
def test_a_changed_remote_shard_is_read_again(data, naming):
    wids.create_descriptor(data, data / "d.json", md5=False)
    with FaultyServer(data) as server:
        name = {
            "plain": f"{server.url}/0.tar",
            "no checksums": f"{server.url}/d.json",
            "pipe": [f"pipe:cat {data}/0.tar"],
        }[naming]
        assert scores(wids.ShardListDataset(name))[1] == 0.5
        raise_a_score(data / "0.tar")
        ds = wids.ShardListDataset(name)
        assert scores(ds)[1] == ds[1][".json"]["score"]
        assert naming == "pipe" or scores(ds)[1] == 9.5


def test_keys_and_sizes_need_only_the_published_index(data):
    wids.create_descriptor(data, data / "d.json")
    with FaultyServer(data) as server:
        ds = wids.ShardListDataset(f"{server.url}/d.json", remote="download")
        assert ds.table("__key__ json@bytes").slice(3, 1).to_pylist() == [
            {"__key__": "0003", "json@bytes": 14}
        ]
        assert server.shard_requests() == []


def test_each_renaming_has_its_own_columns(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [("k.a", b"1"), ("k.b", b"2")])
    for old, expected in [(".a", 1), (".b", 2)]:
        ds = wids.ShardListDataset(shard, rename=lambda name, old=old: name.replace(old, ".cls"))
        assert ds.table("cls")[0].to_pylist() == [expected]


def test_damaged_cache_files_are_made_again(data, cache):
    expected = scores(wids.ShardListDataset(data))
    files = list(cache.rglob("*column*"))
    for path in files:
        damaged = path.read_bytes()[:-70] + b"\xff" * 70
        path.unlink()
        path.write_bytes(damaged)
    assert len(files) == 4 and scores(wids.ShardListDataset(data)) == expected


def test_large_members_are_read_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("wids.tables.extract._BYTES_AT_ONCE", 250)
    monkeypatch.setattr("wids.tables.extract._SAMPLES_AT_ONCE", 7)
    ds = wids.ShardListDataset(write_shards(tmp_path, [30], size=100))
    assert ds.table("txt")[0].to_pylist() == ds.column("txt")


def test_pyarrow_is_imported_only_when_needed_and_torch_never(data):
    code = """
        import sys, wids.cli
        wids.cli.run(["create", "data", "-o", "d.json"])
        assert "pyarrow" not in sys.modules
        assert wids.cli.run(["table", "d.json", "-c", "jpg@width"]) == 0
        assert "torch" not in sys.modules
    """
    run_python(code)


def test_a_later_call_resolves_no_entry_and_still_sees_changes(data, monkeypatch):
    wids.create_descriptor(data, data / "d.json", md5=False)
    before = scores(wids.ShardListDataset(data / "d.json"))
    ds = wids.ShardListDataset(data / "d.json")
    with monkeypatch.context() as patch:
        patch.setattr(tables, "shard_versions", pytest.fail)
        assert scores(ds) == before
    raise_a_score(data / "0.tar")
    assert scores(ds)[1] == 9.5


def test_equal_names_in_two_folders_have_their_own_columns(data, tmp_path, monkeypatch):
    other = shutil.copytree(data, tmp_path / "other")
    raise_a_score(other / "0.tar")
    for folder, score in (data, 0.5), (other, 9.5):
        monkeypatch.chdir(folder)
        assert scores(wids.ShardListDataset([("0.tar", 4)]))[1] == score
    elsewhere = wids.ShardListDataset([("0.tar", 4)], localname=lambda _: data / "0.tar")
    assert scores(elsewhere)[1] == 0.5


@pytest.mark.parametrize("brief_seconds", [0, 1000])
def test_brief_shards_stay_on_the_calling_thread(tmp_path, monkeypatch, brief_seconds):
    threads, extract = [], tables.extract
    monkeypatch.setattr("wids.tables.brief._BRIEF_SECONDS", brief_seconds)
    monkeypatch.setattr("wids.tables.brief.usable_cores", lambda: 2)
    monkeypatch.setattr(
        tables, "extract", lambda *a, **k: threads.append(get_ident()) or extract(*a, **k)
    )
    ds = wids.ShardListDataset(write_shards(tmp_path, [3, 0, 2] * 15))
    assert ds.table("cls")[0].to_pylist() == list(range(75))
    assert len(threads) == 30 and threads.count(get_ident()) == (30 if brief_seconds else 1)


def test_looking_ahead_opens_no_cached_shard_and_raises_nothing_early(tmp_path, reads, monkeypatch):
    monkeypatch.setattr("wids.tables.brief._BRIEF_SECONDS", 1000)
    monkeypatch.setattr("wids.tables.brief.usable_cores", lambda: 2)
    shards = [(write_tar(tmp_path / f"{n}.tar", [(f"{n}.cls", b"1")]), 1) for n in range(9)]
    with pytest.raises(wids.ShardError, match=r"absent\.tar"):
        wids.ShardListDataset([*shards, (tmp_path / "absent.tar", 1)]).table("cls")
    assert len(reads()) == 9
    ds = wids.ShardListDataset(shards)
    opened = ds.sample_rows.whole.opened
    assert ds.table("cls").num_rows == 9 and ds.sample_rows.whole.opened == opened


def test_a_shard_cut_during_a_long_look_ahead_is_an_error_and_no_signal(tmp_path):
    shards = [write_tar(tmp_path / f"{n}.tar", [(f"{n}.cls", b"1")]) for n in range(6)]
    program = """
        import os, sys, time, wids
        from wids.tables import brief, table

        now, pages_read, extract = 0, table.pages_read, table.extract
        brief.monotonic, brief.usable_cores = lambda: now, lambda: 2

        def open_slowly(shard, specs):
            global now
            if shard.first == 4:
                now += 60
                os.truncate(sys.argv[4], 0)
            return pages_read(shard, specs)

        table.pages_read = open_slowly
        table.extract = lambda *a, **k: time.sleep(0.05) or extract(*a, **k)
        try:
            wids.ShardListDataset(sys.argv[1:]).table("cls")
        except wids.ShardError as error:
            print(error)
    """
    assert "3.tar" in run_python(program, *shards).stdout


def test_a_thread_that_is_stuck_in_its_turn_holds_up_no_other():
    def take_a_turn():
        with taking_turns(), out_of_turn():
            return "done"

    with ThreadPoolExecutor(1) as pool, taking_turns():
        assert pool.submit(take_a_turn).result(timeout=30) == "done"
