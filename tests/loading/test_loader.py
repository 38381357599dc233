"""What a loader hands out, and what becomes of its threads."""

import os
import pickle
import threading
from collections import namedtuple

import numpy as np
import pyarrow as pa
import pytest
from helpers import cached_shards, finish_prefetching, run_python, wait_until, write_tar
from loading.samples import COUNT, labels, noted, with_crops
from servers import FaultyServer

import wids
from wids.loading import cores

torch = pytest.importorskip("torch")


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name == "wids-loader"]


def test_it_follows_a_sharded_sampler_from_epoch_to_epoch(ds):
    loader, sampler = wids.Loader(ds, 8, seed=3, threads=3), wids.ShardedSampler(ds, seed=3)
    for epoch in range(3):
        assert loader.epoch == epoch
        batches = list(loader)
        assert len(batches) == len(loader) == 6
        assert labels(map(noted, batches)) == list(sampler)
    images = batches[0][".jpg"]
    assert images.shape == (8, 3, 16, 16) and images.dtype == torch.uint8 and images.is_contiguous()
    assert batches[0]["__key__"] == [f"{index:03}" for index in batches[0]["__index__"].tolist()]


def test_shuffle_and_drop_last(ds):
    loader = wids.Loader(ds, 8, shuffle=False, drop_last=True)
    assert labels(map(noted, loader)) == list(range(40)) and len(loader) == 5
    assert list(wids.Loader(ds.select([]), 8)) == []


def test_a_pass_that_is_left_starts_again_and_one_of_len_steps_does_not(ds):
    loader = wids.Loader(ds, 16)
    first = noted(next(iter(loader)))
    batches = iter(loader)
    taken = [noted(next(batches)) for _ in range(len(loader))]
    assert taken[0] == first and loader.epoch == 0
    assert noted(next(iter(loader))) != first and loader.epoch == 1


def test_crops_depend_on_the_seed_the_epoch_the_rank_and_the_place(ds, monkeypatch):
    def pixels(epoch=0, **options):
        loader = wids.Loader(ds, 2, sampler=[20] * 6, **options)
        loader.set_epoch(epoch)
        return [crc for batch in loader for _, crc in noted(batch)]

    first = pixels(threads=1)
    assert pixels(threads=4) == first
    others = pixels(epoch=1) + pixels(seed=1)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    assert len({*first, *others, *pixels()}) == 24


def test_outputs_and_collate_fn(ds):
    batch = next(iter(wids.Loader(ds, 4, output="numpy")))
    assert type(batch[".jpg"]) is type(batch[".cls"]) is np.ndarray

    Made = namedtuple("Made", "keys arrays")

    def collate(samples):
        arrays = [np.arange(3, dtype=">i4"), np.arange(3)[::-1], np.array(["text"])]
        return Made([sample["__key__"] for sample in samples], arrays)

    made = next(iter(wids.Loader(ds, 2, shuffle=False, collate_fn=collate)))
    assert made.keys == ["000", "001"]
    assert [type(each) for each in made.arrays] == [torch.Tensor, torch.Tensor, np.ndarray]
    assert [each.tolist() for each in made.arrays] == [[0, 1, 2], [2, 1, 0], ["text"]]


def test_pin_memory(ds):
    loader = wids.Loader(ds, 4, pin_memory=True)
    if torch.cuda.is_available():
        assert next(iter(loader))[".jpg"].is_pinned()
    else:
        with pytest.warns(UserWarning, match="no CUDA device"):
            next(iter(loader))


def test_views_joins_and_subclasses(ds, descriptor):
    scores = pa.table({"__key__": [f"{n:03}" for n in range(COUNT)], "score": range(COUNT)})
    batches = list(wids.Loader(ds.select(range(0, COUNT, 2)).join(scores), 5))
    assert sorted(labels(map(noted, batches))) == list(range(0, COUNT, 2))
    assert all(torch.equal(batch["score"], batch[".cls"]) for batch in batches)

    class Doubled(wids.ShardListDataset):
        def __getitem__(self, index):
            sample = super().__getitem__(index)
            return sample | {".cls": 2 * sample[".cls"]}

    doubled = Doubled(descriptor, transformations=ds.transformations)
    one, other = (list(map(noted, wids.Loader(doubled, 8, threads=count))) for count in (1, 3))
    assert one == other and sorted(labels(one)) == list(range(0, 2 * COUNT, 2))


def test_planned_batches_of_aspect_buckets(ds):
    buckets, sizes = wids.AspectBuckets(area=32**2, step=8), ds.table("jpg@width jpg@height")
    ds = ds.with_transforms(wids.decode("torchrgb8", crop=buckets))
    planned = wids.BucketBatchSampler(ds, buckets=buckets.assign(*sizes.columns), batch_size=4)
    loader = wids.Loader(ds, batch_sampler=planned)
    count, batches = len(loader), list(loader)
    assert len(batches) == count and set(labels(map(noted, batches))) == set(range(COUNT))
    assert len({batch[".jpg"].shape[2:] for batch in batches}) > 1


def test_remote_shards_are_prefetched(descriptor, cache, monkeypatch):
    announced = []
    with FaultyServer(descriptor.parent) as server:
        ds = with_crops(f"{server.url}/{descriptor.name}")
        real = ds.prefetch
        monkeypatch.setattr(ds, "prefetch", lambda each: (announced.extend(each), real(each)))
        assert sorted(labels(map(noted, wids.Loader(ds, 1, threads=1)))) == list(range(COUNT))
        finish_prefetching()
    assert len(set(announced)) > COUNT - 8 and cached_shards(cache)


def test_an_error_arrives_at_its_batch(tmp_path):
    members = [(f"{n}.cls", b"oops" if n == 7 else b"%d" % n) for n in range(12)]
    shard, seen = write_tar(tmp_path / "a.tar", members), []
    with pytest.raises(wids.SampleError, match="key '7'"):
        for batch in wids.Loader(wids.ShardListDataset(shard), 2, shuffle=False, threads=4):
            seen += batch[".cls"].tolist()
    assert seen == list(range(6))
    replacing = wids.ShardListDataset(shard, on_error="replace")
    assert [len(batch[".cls"]) for batch in wids.Loader(replacing, 4)] == [4, 4, 4]


def test_so_does_a_samplers_error(ds):
    def batches():
        yield from ([0], [1])
        raise KeyError("no more")

    seen = []
    with pytest.raises(KeyError, match="no more"):
        seen.extend(wids.Loader(ds, batch_sampler=batches()))
    assert len(seen) == 2


def test_batches_keep_their_order_when_a_later_one_finishes_first(ds):
    second_is_done = threading.Event()

    def collate(samples):
        if samples[0][".cls"] == 0:
            assert second_is_done.wait(60)
        second_is_done.set()
        return samples[0][".cls"]

    loader = wids.Loader(ds, 1, shuffle=False, threads=2, collate_fn=collate)
    assert list(loader) == list(range(COUNT))


def test_reading_ahead_is_bounded_and_leaving_the_loop_ends_it(ds):
    read = []
    for _ in wids.Loader(ds, 1, threads=2, collate_fn=read.append):
        wait_until(lambda: not loader_threads())
        assert len(read) == 1 + 2 + 2
        break
    assert len(read) == 5


def test_ctrl_c_ends_the_threads_and_exit_is_clean(descriptor):
    code = """
        import os, signal, sys, threading, time, torch, wids
        decode = wids.decode("torchrgb8", crop=wids.RandomResizedCrop(8))
        ds = wids.ShardListDataset(sys.argv[1], transformations=decode)
        endless = wids.Loader(ds, batch_sampler=[[0] * 20_000] * 99, threads=2)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            list(endless)
        except KeyboardInterrupt:
            while threading.active_count() > 1:
                time.sleep(0.01)
            print("ended after", ds.get_stats().accesses)

        def in_torch(samples):
            return [torch.ones(50, 50) @ torch.ones(50, 50) for _ in range(300)]

        unfinished = iter(wids.Loader(ds, 1, threads=2, collate_fn=in_torch))
        next(unfinished)
    """
    assert int(run_python(code, descriptor).stdout.split()[-1]) < 10 * 20_000


def test_it_runs_without_torch(descriptor):
    code = """
        import sys
        sys.modules["torch"] = None
        import wids
        decode = wids.decode("rgb8", crop=wids.RandomResizedCrop(8))
        ds = wids.ShardListDataset(sys.argv[1], transformations=decode)
        print(next(iter(wids.Loader(ds, 4, output="numpy")))[".jpg"].shape)
        try:
            wids.Loader(ds, 4)
        except ModuleNotFoundError as error:
            print(error)
    """
    said = run_python(code, descriptor).stdout
    assert "(4, 8, 8, 3)" in said and 'output="numpy"' in said


def test_it_pickles_in_mid_pass(ds):
    loader = wids.Loader(ds, 8, sampler=range(COUNT))
    first = noted(next(iter(loader)))
    assert noted(next(iter(pickle.loads(pickle.dumps(loader))))) == first


@pytest.mark.parametrize(
    "own, job, files, local_ranks, expected",
    [
        (8, 8, {}, "", 8),
        (64, 64, {}, "", 16),
        (64, 64, {}, "8", 8),
        (8, 64, {}, "8", 8),
        (2, 2, {}, "8", 1),
        (64, 64, {"cpu.max": "max 100000\n"}, "8", 8),
        (64, 64, {"cpu.max": "1200000 100000\n"}, "4", 3),
        (64, 64, {"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"}, "", 3),
        (4, 4, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, "", 4),
    ],
)
def test_default_threads(ds, tmp_path, monkeypatch, own, job, files, local_ranks, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(job if pid else own), False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", local_ranks)
    assert wids.Loader(ds, 1).threads == expected


@pytest.mark.parametrize(
    "options, message",
    [
        ({}, "Pass a batch_size"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"batch_size": 2, "batch_sampler": [[0]]}, "leave out batch_size"),
        ({"batch_size": 2, "num_workers": 2}, "reads ahead on `threads`"),
        ({"batch_size": 2, "threads": 0}, "threads must be"),
        ({"batch_size": 2, "output": "jax"}, "output must be"),
        ({"batch_size": 2, "output": "numpy", "pin_memory": True}, "pin_memory=True needs"),
        ({"batch_size": 2, "dataset": [1, 2]}, "needs a ShardListDataset"),
    ],
)
def test_bad_arguments(ds, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wids.Loader(**{"dataset": ds} | options)


def test_a_sampler_in_the_wrong_place(ds):
    with pytest.raises(TypeError, match="as batch_sampler="):
        wids.Loader(ds, 2, sampler=wids.BucketBatchSampler(ds, batch_size=2))
    with pytest.raises(TypeError, match="as sampler="):
        wids.Loader(ds, batch_sampler=wids.ShardedSampler(ds))


def test_a_sampler_of_another_view_is_refused(ds):
    with pytest.raises(ValueError, match="made for 10 samples, but the loader's dataset has 46"):
        wids.Loader(ds, 2, sampler=wids.ShardedSampler(ds.select(range(20, 30))))


def test_arrays_are_converted_in_lists_of_samples_and_of_tuples(ds):
    samples = next(iter(wids.Loader(ds, 2, collate_fn=list, output="numpy")))
    assert type(samples[0][".jpg"]) is np.ndarray
    audio = ds.with_transforms(lambda sample: {"flac": (np.zeros(3), 8000)})
    assert type(next(iter(wids.Loader(audio, 2)))["flac"][0][0]) is torch.Tensor


def test_a_forked_child_may_begin_a_pass_but_not_go_on_with_its_parents(descriptor):
    code = """
        import os, sys, wids
        loader = wids.Loader(wids.ShardListDataset(sys.argv[1]), 2, threads=2, output="numpy")
        batches = iter(loader)
        next(batches)
        if not os.fork():
            try:
                list(batches)
            except RuntimeError as error:
                print(error, len(list(loader)), flush=True)
            os._exit(0)
        os.wait()
        print(len(list(batches)))
    """
    said = run_python(code, descriptor).stdout
    assert "before a fork" in said and said.split()[-2:] == ["23", "22"]
