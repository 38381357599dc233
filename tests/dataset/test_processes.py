"""Threads, workers, pickling and tight limits."""

import io
import os
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import run_python, write_json, write_shards, write_tar
from PIL import Image

from wids import SampleError, ShardError, ShardListDataset
from wids.rows import budget


@pytest.fixture
def entries(tmp_path):
    return write_shards(tmp_path, [10] * 6)


@pytest.fixture
def data():
    return pytest.importorskip("torch").utils.data


def test_pickling_after_use(entries):
    ds = ShardListDataset(entries)
    assert ds["s000007"] == ds[7]
    copy, view = pickle.loads(pickle.dumps((ds, ds.select([7]))))
    assert copy[7] == copy["s000007"] == view[0] == ds[7]


def test_threads_that_evict_each_others_shards(entries):
    ds = ShardListDataset(entries, lru_size=2)
    order = random.Random(0).choices(range(60), k=2000)
    with ThreadPoolExecutor(4) as threads:
        assert [sample[".cls"] for sample in threads.map(ds.__getitem__, order)] == order


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_dataloader_with_the_stock_sampler_and_collation(entries, data, start):
    ds = ShardListDataset(entries)
    assert isinstance(ds, data.Dataset) and isinstance(ds.select([ds[0][".cls"]]), data.Dataset)
    sampler = data.DistributedSampler(ds, num_replicas=2, rank=1)
    loader = data.DataLoader(ds, 8, sampler=sampler, num_workers=2, multiprocessing_context=start)
    assert [label for batch in loader for label in batch[".cls"].tolist()] == list(sampler)


def forgets_to_return(sample):
    pass


def test_errors_keep_their_type_and_message_through_workers(entries, data):
    ds = ShardListDataset([entries[0] | {"nsamples": 11}])
    with pytest.raises(ShardError, match=r"shard-000\.tar holds 10 samples.*--recount"):
        list(data.DataLoader(ds, 4, num_workers=1))
    ds = ShardListDataset(entries).add_transform(forgets_to_return)
    with pytest.raises(SampleError, match=r"s000000.*forgets_to_return returned None"):
        list(data.DataLoader(ds, 4, num_workers=1))


def test_without_torch_and_in_silence(tmp_path, entries, cache):
    result = run_python(
        """
        import os, sys
        import wids
        assert "torch" not in sys.modules and not os.listdir(os.environ["WIDS_CACHE"])
        sys.modules["torch"] = None
        assert wids.ShardListDataset(sys.argv[1])[59][".cls"] == 59
        """,
        tmp_path,
    )
    assert result.stdout == result.stderr == ""


@pytest.mark.skipif(sys.platform == "win32", reason="no ulimit")
def test_more_shards_than_file_descriptors(tmp_path):
    write_shards(tmp_path, [1] * 300)
    run_python(
        """
        import random, resource, sys
        from wids import ShardListDataset
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
        ds = ShardListDataset(sys.argv[1])
        order = random.sample(range(300), 300)
        assert [ds[i][".cls"] for i in order] == ds.column("cls", order) == order
        assert ds.get_stats() == (600, 300)
        """,
        tmp_path,
    )


def test_datasets_share_the_limit_on_open_shards(entries, monkeypatch):
    monkeypatch.setattr(budget, "MAX_OPEN_SHARDS", 4)
    train, val = ShardListDataset(entries), ShardListDataset(entries[:1])
    assert train.column("cls") == list(range(60))
    for index in range(0, 60, 10):
        assert (train[index][".cls"], val[3][".cls"]) == (index, 3)
    assert train.get_stats().misses > 6 and val.get_stats().misses == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_cold_reads_bring_in_little_more_than_they_need(tmp_path):
    (entry,) = write_shards(tmp_path, [4000], size=700)
    ShardListDataset(entry["url"])
    with open(entry["url"], "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    result = run_python(
        """
        import resource, sys
        from wids import ShardListDataset
        ds = ShardListDataset(sys.argv[1])
        ds[0]
        before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        [ds[i] for i in range(500, 2000, 100)], ds.__getitems__(range(2000, 3500, 100))
        print(512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before) // 30)
        """,
        write_json(tmp_path / "d.json", [entry]),
    )
    assert int(result.stdout) <= 3 * 4608  # a sample's span in the tar


@pytest.mark.parametrize("options", [{"batch_size": None}, {"batch_size": 2, "collate_fn": list}])
def test_an_image_damaged_in_its_middle_reaches_the_training_loop(tmp_path, data, options):
    buffer = io.BytesIO()
    Image.effect_noise((64, 64), 50).save(buffer, "PNG")
    sound = buffer.getvalue()
    path = write_tar(
        tmp_path / "x.tar", [("a.png", sound), ("b.png", sound[:41] + bytes(19) + sound[60:])]
    )
    with pytest.raises(SampleError, match=r"x\.tar, key 'b'"):
        list(data.DataLoader(ShardListDataset(path), num_workers=1, timeout=60, **options))
