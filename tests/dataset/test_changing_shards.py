"""Shards that are replaced, overwritten or damaged under an open dataset."""

import os
import pickle
import shutil
import sys
import time
from types import SimpleNamespace

import pytest
from helpers import cached_shards, run_python, tar_bytes, text_of, write_shards, write_tar
from servers import FaultyServer

from wids import ShardError, ShardListDataset, arena, create_descriptor, files, update_descriptor
from wids.cache import indexes
from wids.cache.shard_file import ShardFile
from wids.rows import open_shards

both_ios = pytest.mark.parametrize("io", ["map", "read"])
ways = pytest.mark.parametrize(
    "read",
    [
        lambda ds, i: ds[i],
        lambda ds, i: ds.__getitems__([i])[0],
        lambda ds, i: next(iter(ds.select([i]))),
    ],
    ids=["single", "batch", "iteration"],
)


def named(prefix, count, size=100):
    """Each member's text is its own name, so that wrong bytes show."""
    names = (f"{prefix}{n:04}.txt" for n in range(count))
    return [(name, name.encode().ljust(size, b".")) for name in names]


def is_right(sample):
    return sample[".txt"].rstrip(".") == sample["__key__"] + ".txt"


def rename_over(path, members):
    os.replace(write_tar(path.with_suffix(".new"), members), path)


def overwrite(path, data, at=0):
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(data)


def flip(path, text):
    """One wrong bit, with no trace in the file's size or date."""
    before = path.stat()
    overwrite(path, bytes([text[0] ^ 1]), path.read_bytes().index(text))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def no_second_look(monkeypatch):
    """As in the few milliseconds between two looks at a file."""
    monkeypatch.setattr(open_shards, "monotonic", lambda: 1.0)
    monkeypatch.setattr("wids.rows.shards.monotonic", lambda: 1.0)


@both_ios
@pytest.mark.parametrize("size", [2000, 10], ids=["same size", "smaller"])
def test_a_copy_that_ended_before_a_loop_goes_on(tmp_path, io, size):
    path = write_tar(tmp_path / "x.tar", named("old", 300, 2000))
    new = write_tar(tmp_path / "new.tar", named("new", 300, size))
    samples = iter(ShardListDataset(path, io=io))
    assert all(is_right(next(samples)) for _ in range(100))
    shutil.copyfile(new, path)
    time.sleep(0.01)
    rest = list(samples)
    assert [sample["__key__"] for sample in rest] == [f"new{n:04}" for n in range(100, 300)]
    assert all(map(is_right, rest))


@both_ios
@ways
def test_a_pause_makes_every_shard_be_looked_at(tmp_path, io, read):
    paths = [write_tar(tmp_path / f"{n}.tar", named("old", 2, 9000)) for n in range(150)]
    ds = ShardListDataset(paths, io=io)
    for number in (3, 77, 149):
        new = write_tar(tmp_path / "new", named("new", 2))
        for _ in range(2):
            ds.column("txt")
        os.replace(new, paths[number])
        time.sleep(0.002)
        assert read(ds, 2 * number + 1)["__key__"] == "new0001"


def test_reads_without_a_pause_share_their_looks_and_still_look(tmp_path, monkeypatch):
    paths = [write_tar(tmp_path / f"{n}.tar", named("old", 2)) for n in range(10)]
    ds, clock, looks = ShardListDataset(paths), [0.0], []
    for module in ("open_shards", "shards"):
        monkeypatch.setattr(f"wids.rows.{module}.monotonic", lambda: clock[0])
    ds.column("txt")
    has_changed = ShardFile.has_changed
    rename_over(paths[0], named("new", 2))
    monkeypatch.setattr(ShardFile, "has_changed", lambda *a: looks.append(a) or has_changed(*a))
    for step in range(20_000):  # a tenth of a second
        clock[0] += 5e-6
        key = ds[step % 20]["__key__"]
        assert key[:3] == "new" or step % 20 > 1 or step < 2000
    assert 100 < len(looks) < 1000


@both_ios
@ways
@pytest.mark.parametrize("prefix", ["k", "k" * 120], ids=["short names", "long names"])
def test_new_captions_in_place_are_never_cut_to_the_old_length(
    tmp_path, io, read, prefix, no_second_look
):
    def members(caption):
        return [(f"{prefix}.cls", b"1"), (f"{prefix}.txt", caption)]

    path = write_tar(tmp_path / "x.tar", members(b"a cat"))
    ds = ShardListDataset(path, io=io)
    assert [read(ds, 0)[".txt"] for _ in range(3)] == ["a cat"] * 3
    overwrite(path, tar_bytes(members(b"a cat on a mat")))
    assert read(ds, 0)[".txt"] == "a cat on a mat"


READ_WHILE_WRITTEN = """
    import random, subprocess, sys
    sys.modules["torch"] = None
    import wids
    path, io, command = sys.argv[1:]
    ds = wids.ShardListDataset([(path, 2000)], io=io)
    ds.batch(range(2000))
    writer, last_round = subprocess.Popen(command, shell=True), False
    while not last_round:
        last_round = writer.poll() is not None
        try:
            batch = ds.batch(random.sample(range(2000), 200))
        except wids.ShardError:
            assert not last_round
        else:
            assert [text.partition(".")[0] for text in batch[".txt"]] == batch["__key__"]
"""


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX commands")
@pytest.mark.parametrize(
    "io, write",
    [
        ("map", "dd if={} of={} bs=64k conv=notrunc status=none"),
        ("read", "dd if={} of={} bs=64k conv=notrunc status=none"),
        ("read", "cp {} {}"),
    ],
)
def test_overwriting_during_batches_gives_no_wrong_bytes_and_no_signal(tmp_path, io, write):
    versions = [
        write_tar(tmp_path / f"{name}.tar", named(name, 2000, 900)) for name in ("ab", "ba")
    ]
    path = shutil.copy(versions[0], tmp_path / "x.tar")
    steps = [f"sleep 0.08; {write.format(versions[n % 2], path)}" for n in range(1, 11)]
    run_python(READ_WHILE_WRITTEN, path, io, "; ".join(steps))


@both_ios
@pytest.mark.parametrize("index", ["scanned", "published"])
def test_keys_follow_a_shard_that_is_replaced(tmp_path, io, index):
    a, b, c = ((f"{key}.txt", key.encode()) for key in "abc")
    name = path = write_tar(tmp_path / "x.tar", [a, b])
    if index == "published":
        create_descriptor(path, name := tmp_path / "d.json", md5=False)
    ds = ShardListDataset(name, io=io)
    assert ds["a"]["__index__"] == 0
    rename_over(path, [b, a])
    assert (ds["a"][".txt"], ds.select([1])["a"][".txt"]) == ("a", "a")
    time.sleep(0.01)
    assert ds.index_of("a") == 1
    rename_over(path, [c, a])
    time.sleep(0.01)
    for dataset in (ds, pickle.loads(pickle.dumps(ds)), ShardListDataset(name)):
        assert ("c" in dataset, "b" in dataset, dataset["c"][".txt"]) == (True, False, "c")


def test_a_key_that_moves_between_the_look_up_and_the_read(tmp_path):
    members = named("k", 4)
    path = write_tar(tmp_path / "x.tar", members)
    create_descriptor(path, tmp_path / "d.json")
    rename_over(path, [members[0], members[2], members[1], members[3]])
    sample = ShardListDataset(tmp_path / "d.json", check=False)["k0001"]
    assert (sample["__key__"], sample["__index__"], is_right(sample)) == ("k0001", 2, True)


@both_ios
@ways
def test_a_flipped_bit_in_a_local_shard(tmp_path, io, read):
    write_shards(tmp_path, [5])
    create_descriptor(tmp_path, descriptor := tmp_path / "d.json")
    flip(tmp_path / "shard-000.tar", b"sample 3")
    ds = ShardListDataset(descriptor, io=io)
    assert read(ds, 2)[".txt"] == text_of(2)
    with pytest.raises(ShardError, match=r"shard-000\.tar does not match.*damaged.*--recount"):
        read(ds, 3)
    assert read(ShardListDataset(descriptor, io=io, check=False), 3)[".txt"] == "rample 3"
    update_descriptor(descriptor, recount=True)
    assert read(ShardListDataset(descriptor, io=io), 3)[".txt"] == "rample 3"


@both_ios
@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("damage", ["data", "header", "cut"])
def test_a_damaged_cached_copy_is_fetched_again(tmp_path, cache, io, is_open, damage):
    write_shards(tmp_path, [50])
    create_descriptor(tmp_path, tmp_path / "d.json")
    with FaultyServer(tmp_path) as server:
        ds = ShardListDataset(f"{server.url}/d.json", remote="download", io=io)
        ds[0]
        if not is_open:
            ds.close()
        (copy,) = cached_shards(cache)
        if damage == "cut":
            os.truncate(copy, 0)
        else:
            flip(copy, b"sample 40" if damage == "data" else b"s000040.txt")
        time.sleep(0.002)
        assert (ds[40][".txt"], len(server.downloads())) == (text_of(40), 2)
    assert [path.read_bytes() for path in cached_shards(cache)] == [
        (tmp_path / "shard-000.tar").read_bytes()
    ]


@both_ios
@ways
def test_a_shard_that_is_moved_away_and_written_to(tmp_path, io, read):
    ds = ShardListDataset(write_tar(tmp_path / "here/x.tar", named("old", 3)), io=io)
    read(ds, 0)
    (tmp_path / "here").rename(tmp_path / "there")
    os.truncate(tmp_path / "there/x.tar", 0)
    time.sleep(0.002)
    with pytest.raises(ShardError, match="cannot be opened"):
        read(ds, 2)


def test_a_loop_sees_a_change_to_a_shard_that_it_has_read_ahead_in(tmp_path):
    paths = [write_tar(tmp_path / f"{n}.tar", named("old", 10)) for n in range(2)]
    samples = iter(ShardListDataset(paths))
    assert len([next(samples) for _ in range(7)]) == 7
    rename_over(paths[1], named("new", 10))
    time.sleep(0.002)
    assert [sample["__key__"][:3] for sample in samples] == ["old"] * 3 + ["new"] * 10


@pytest.mark.parametrize("md5", [True, False])
@pytest.mark.parametrize("last", [["b.txt", "a.cls"], ["c.txt"]], ids=["appended", "another key"])
def test_a_published_index_hides_no_change_of_the_same_size(tmp_path, md5, last):
    path = write_tar(tmp_path / "x.tar", [("a.txt", b""), ("b.txt", b"")])
    create_descriptor(path, tmp_path / "d.json", md5=md5)
    write_tar(path, [(name, b"") for name in ["a.txt", *last]])
    if md5:
        with pytest.raises(ShardError, match=r"other members.*--recount"):
            ShardListDataset(tmp_path / "d.json").having("cls")
    ds = ShardListDataset(tmp_path / "d.json", check=not md5)
    assert (ds.having("cls"), "c" in ds) == (([0], False) if len(last) == 2 else ([], True))


def after_first_call(monkeypatch, owner, name, change):
    real, pending = getattr(owner, name), [change]

    def call(*arguments):
        result = real(*arguments)
        if pending:
            pending.pop()()
        return result

    monkeypatch.setattr(owner, name, call)


def test_a_shard_that_shrinks_as_it_is_mapped(tmp_path, monkeypatch):
    path = write_tar(tmp_path / "x.tar", named("old", 2, 50_000))
    ds = ShardListDataset(path)
    after_first_call(monkeypatch, arena.SHARDS, "map", lambda: write_tar(path, named("new", 2)))
    if not (child := os.fork()):  # the fault would be a SIGBUS
        try:
            os._exit(ds[1]["__key__"] != "new0001")
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_shard_that_changes_during_its_scan(tmp_path, monkeypatch):
    path = write_tar(tmp_path / "x.tar", named("old", 2))
    after_first_call(
        monkeypatch, indexes, "scan", lambda: overwrite(path, tar_bytes(named("n", 3)))
    )
    with pytest.raises(ShardError, match=r"x\.tar changed while.*Wait until"):
        ShardListDataset(path)
    assert len(ShardListDataset(path)) == 3


def test_a_rewrite_within_one_tick_of_the_file_systems_clock(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=1000.001, written=0)
    stamp_of = files.Stamp.of

    def sleep(seconds):
        clock.now += seconds

    monkeypatch.setattr(files, "time", SimpleNamespace(time=lambda: clock.now, sleep=sleep))
    monkeypatch.setattr(
        files.Stamp,
        "of",
        lambda file: stamp_of(file)._replace(mtime_ns=clock.written, ctime_ns=clock.written),
    )
    for key in "abc":
        write_tar(tmp_path / "x.tar", [(f"{key}.txt", b"")])
        clock.written = int(clock.now * 100) * 10**7 + 1  # it ticks every 10 ms
        assert ShardListDataset(tmp_path / "x.tar").column("__key__") == [key]


def test_the_sides_of_a_join_do_not_take_each_other_for_a_pause(tmp_path, monkeypatch):
    def dataset(field):
        return ShardListDataset(
            [write_tar(tmp_path / f"{field}{n}.tar", [(f"{n}.{field}", b"1")]) for n in range(200)]
        )

    def slow_look(*arguments):
        looks.append(arguments)
        clock[0] += 1e-5
        return has_changed(*arguments)

    joined, clock, looks = dataset("cls").join(dataset("txt")), [time.monotonic() + 10], []
    has_changed = ShardFile.has_changed
    monkeypatch.setattr(ShardFile, "has_changed", slow_look)
    for module in ("rows.open_shards", "rows.quick_batches", "sources.mapped"):
        monkeypatch.setattr(f"wids.{module}.monotonic", lambda: clock[0])
    for _ in range(5):
        joined.batch(range(200))
    assert len(looks) == 400
    clock[0] += 0.002
    joined.batch(range(200))
    assert len(looks) == 800
