"""The short cut that batches take through shards that are all alike."""

import random
import tracemalloc
import weakref

import pytest
from helpers import fields_of, tar_bytes, write_tar

from wids import ShardError, ShardListDataset, create_descriptor, to_tuple
from wids.rows import open_shards, quick_batches
from wids.sources import paging


@pytest.fixture(autouse=True)
def taken(monkeypatch):
    """Makes one endless round on a warm disk, and lists whether each batch took the short cut."""
    monkeypatch.setattr(open_shards, "monotonic", lambda: 1.0)
    monkeypatch.setattr(quick_batches, "monotonic", lambda: 1.0)
    monkeypatch.setattr(paging.disk, "is_cold", lambda: False)
    gather, answers = quick_batches.QuickBatches.gather, []

    def recorded(*arguments):
        answers.append((raw := gather(*arguments)) is not None)
        return raw

    monkeypatch.setattr(quick_batches.QuickBatches, "gather", recorded)
    return answers


def captions(*texts, prefix="k"):
    return [
        member
        for n, text in enumerate(texts)
        for member in [(f"{prefix}{n}.cls", b"1"), (f"{prefix}{n}.txt", text)]
    ]


def settled(ds, indices):
    return [ds.batch(indices) for _ in range(4)][-1]


@pytest.mark.parametrize("seed", range(20))
def test_it_gives_what_single_reads_give(tmp_path, taken, seed):
    rng = random.Random(seed)
    fields = rng.sample(["a", "bb.bin", "c" * 30, "d"], rng.randint(1, 4))
    prefix, sizes = "k" * rng.randrange(50), [0, 1, 12, 13, 512, rng.choice([700, 9000])]
    paths = [
        write_tar(
            tmp_path / f"{shard}.tar",
            [
                (f"{prefix}{shard}{row:03}.{field}", rng.randbytes(rng.choice(sizes)))
                for row in range(rng.randint(1, 40))
                for field in fields
            ],
        )
        for shard in range(rng.randint(1, 5))
    ]
    ds = ShardListDataset(paths, transformations=None, fields=rng.choice([None, fields[-1]]))
    settled(ds, range(len(ds)))
    for count in (30, 300):
        indices = rng.choices(range(len(ds)), k=count)
        taken.clear()
        samples, batch = ds.__getitems__(indices), ds.batch(indices)
        assert taken == [True, True]
        singly = [ds[index] for index in indices]
        for name in singly[0]:
            values = [each[name].getvalue() if name[0] == "." else each[name] for each in singly]
            assert [fields_of(each).get(name, each[name]) for each in samples] == values
            assert list(batch.get(name, values)) == values


@pytest.mark.parametrize(
    ("field", "usual", "odd"),
    [
        *[("txt", "a 猫\n".encode(), odd) for odd in (b"", b"a\r\nb", b"\xef\xbb\xbfa", b"\xff")],
        *[("cls", b"12", odd) for odd in (b"", b"007", b"-1", b" 3\n", b"0x1F", b"9" * 30)],
        *[("json", b'{"a": 1}', odd) for odd in (b"", b"Infinity", b"\xef\xbb\xbf1", b"1,2")],
        ("txt", b"", b""),
    ],
)
def test_whole_columns_decode_as_single_values_do(tmp_path, taken, field, usual, odd):
    members = [
        member
        for key, data in enumerate([usual, odd])
        for member in [(f"{key}.bin", b"\r"), (f"{key}.{field}", data)]
    ]
    path, name = write_tar(tmp_path / "x.tar", members), f".{field}"
    ds = ShardListDataset(path, on_error=lambda error: {name: "damaged"})
    for indices in ([0] * 200, [0] * 199 + [1], [1] + [0] * 199):
        singly = [ds[index][name] for index in indices]
        assert list(settled(ds, indices)[name]) == singly and taken[-1]
        assert repr([each[name] for each in ds.__getitems__(indices)]) == repr(singly)


def test_labels_are_an_array_that_the_caller_may_change(tmp_path, taken):
    ds = ShardListDataset(write_tar(tmp_path / "x.tar", captions(b"a cat")))
    labels = settled(ds, [0] * 200)[".cls"]
    labels += 1
    assert labels.dtype == "int64" and labels.tolist() == [2] * 200
    inputs, targets = ds.add_transform(to_tuple("cls cls")).batch([0] * 200)
    targets += 1
    assert inputs.tolist() == [1] * 200 and taken[-1]


def test_a_name_that_its_header_cannot_hold_keeps_only_its_own_shard_off_it(tmp_path, taken):
    members = [captions(b"a", prefix="ab"), captions(b"b", prefix="é")]
    ds = ShardListDataset([write_tar(tmp_path / f"{n}.tar", m) for n, m in enumerate(members)])
    assert settled(ds, [0, 1])[".txt"] == ["a", "b"] and not taken[-1]
    assert ds.batch([0])[".txt"] == ["a"] and taken[-1]


def test_a_huge_batch_leaves_no_memory_behind(tmp_path, taken):
    ds = ShardListDataset(write_tar(tmp_path / "x.tar", captions(b"a cat")))
    settled(ds, [0] * 200)
    tracemalloc.start()
    ds.batch([0] * 50_000)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert taken[-1] and kept < 100_000


def test_after_a_pause_it_looks_at_the_files_that_it_reads(tmp_path, taken, monkeypatch):
    paths = [write_tar(tmp_path / f"{n}.tar", captions(b"old")) for n in range(2)]
    ds = ShardListDataset(paths)
    settled(ds, [0, 1])
    write_tar(tmp_path / "new.tar", captions(b"new")).replace(paths[1])
    monkeypatch.setattr(open_shards, "monotonic", lambda: 2.0)
    taken.clear()
    assert ds.batch([0])[".txt"] == ["old"] and taken == [True]
    assert ds.batch([0, 1])[".txt"] == ["old", "new"]


def test_shards_that_differ_or_are_not_open_take_the_general_path(tmp_path, taken):
    members = [captions(b"a"), captions(b"b", prefix="long"), captions(b"c"), captions(b"d")]
    ds = ShardListDataset([write_tar(tmp_path / f"{n}.tar", m) for n, m in enumerate(members)])
    assert settled(ds, [0, 1, 2])[".txt"] == ["a", "b", "c"] and not any(taken)
    assert ds.batch([2, 0])[".txt"] == ["c", "a"] and taken[-1]
    assert ds.batch([3, 0])[".txt"] == ["d", "a"] and not taken[-1]


def test_a_new_caption_is_never_cut_to_the_old_length(tmp_path, taken):
    path = write_tar(tmp_path / "x.tar", captions(b"a cat", b"a dog"))
    ds = ShardListDataset(path)
    assert settled(ds, [1, 0])[".txt"] == ["a dog", "a cat"] and taken[-1]
    with open(path, "r+b") as file:
        file.write(tar_bytes(captions(b"a cat on a mat", b"a dog")))
    assert ds.batch([1, 0])[".txt"] == ["a dog", "a cat on a mat"]


def test_a_long_copy_is_followed_by_a_look_at_the_file(tmp_path, taken, monkeypatch):
    ds = ShardListDataset(write_tar(tmp_path / "x.tar", captions(b"old")))
    assert settled(ds, [0])[".txt"] == ["old"] and taken[-1]
    write_tar(tmp_path / "new.tar", captions(b"new")).replace(tmp_path / "x.tar")
    monkeypatch.setattr(quick_batches, "LONG_COPY_SECONDS", -1)
    monkeypatch.setattr("wids.sources.mapped.LONG_COPY_SECONDS", -1)
    assert ds.batch([0])[".txt"] == ["new"]


def test_published_hashes_are_still_checked(tmp_path):
    path = write_tar(tmp_path / "x.tar", captions(b"a cat", b"a dog"))
    create_descriptor(path, tmp_path / "d.json")
    ds = ShardListDataset(tmp_path / "d.json")
    settled(ds, [0, 1])
    with open(path, "r+b") as file:
        file.write(tar_bytes(captions(b"a rat", b"a dog")))
    with pytest.raises(ShardError, match="does not match its index"):
        ds.batch([0, 1])


def test_closing_lets_go_of_its_shards(tmp_path, taken):
    ds = ShardListDataset(write_tar(tmp_path / "x.tar", captions(b"a cat")))
    settled(ds, [0])
    source = weakref.ref(ds.sample_rows.shard_at(0).source)
    assert taken[-1] and source()
    ds.close()
    assert source() is None


def test_the_time_to_prepare_it_is_no_pause(tmp_path, taken, monkeypatch):
    """With thousands of shards that takes milliseconds, and a pause has them all checked again."""
    now = [1.0]

    def slowly(*arguments):
        now[0] += 2 * open_shards.PAUSE_SECONDS
        return quick_batches.QuickBatches(*arguments)

    monkeypatch.setattr(open_shards, "monotonic", lambda: now[0])
    monkeypatch.setattr(open_shards, "_ROUND_SECONDS_PER_SHARD", 1)
    monkeypatch.setattr(open_shards, "QuickBatches", slowly)
    ds = ShardListDataset(write_tar(tmp_path / "x.tar", captions(b"a cat")), io="read")
    ds[0]
    now[0] += 1
    for _ in range(3):
        settled(ds, [0])
    assert now[0] == pytest.approx(2 + 2 * open_shards.PAUSE_SECONDS)


def test_it_is_not_prepared_anew_for_each_further_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(open_shards, "_SHARDS_PER_BATCH", 2)
    made, make = [], open_shards.QuickBatches
    monkeypatch.setattr(open_shards, "QuickBatches", lambda *a: made.append(a) or make(*a))
    ds = ShardListDataset([write_tar(tmp_path / f"{n}.tar", captions(b"a")) for n in range(30)])
    for end in range(20, 31):
        settled(ds, range(end))
    assert not made
    for _ in range(10):
        settled(ds, range(30))
    assert len(made) == 1
