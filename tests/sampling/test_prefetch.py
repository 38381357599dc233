from itertools import count, islice

import pytest
from sampling.listing import Listing, consume, finish, joined, resume, sharded
from sampling.shards import write_numbered
from servers import FaultyServer

import wids
from wids.sampling.reading import MAX_PREFETCHED_SAMPLES


def test_the_next_window_is_announced_as_the_current_one_begins():
    dataset = Listing([10] * 8, remote=True)
    indices, calls = [], []
    for index in wids.ShardedSampler(dataset, window=2):
        indices.append(index)
        calls.append(len(dataset.announced))
    assert dataset.announced == [indices[start : start + 20] for start in range(0, 80, 20)]
    assert calls == [2] * 20 + [3] * 20 + [4] * 40


def test_a_rank_announces_all_that_its_node_has_yet_to_read():
    dataset = Listing([12] * 20, remote=True)
    _, state = consume(sharded(dataset, 3, window=3), 20)
    node = sharded(dataset, 4, per_node=2, window=3)[2:]
    resume(node, state)
    dataset.announced.clear()
    first = list(node[0])
    windows, dataset.announced = dataset.announced, []
    assert joined(windows) == joined(zip(first, node[1], strict=True))
    assert dataset.announced == windows
    assert max(len(dataset.shards_of(window)) for window in windows) == 3


@pytest.mark.parametrize("options", [{}, {"num_samples": 15}, {"shuffle": False}])
def test_announcing_covers_the_order_and_does_not_change_it(make_sampler, options):
    local, remote = Listing([5] * 4), Listing([5] * 4, remote=True)
    samplers = [make_sampler(dataset, **options) for dataset in (local, remote)]
    for sampler in samplers:
        sampler.set_epoch(1)
    assert finish(samplers) == [joined(remote.announced)] * 2
    assert len(remote.announced) > 1
    assert local.announced == []


def test_a_blend_is_announced_a_windows_worth_at_a_time():
    dataset = Listing([10] * 12, sources=[(("a",), 4, 0.7), (("b",), 8, 0.3)], remote=True)
    assert list(wids.ShardedSampler(dataset, window=3)) == joined(dataset.announced)
    assert [len(window) for window in dataset.announced] == [30] * 4


def test_a_giant_window_is_announced_in_bounded_blocks():
    dataset = Listing([10**9] * 10, remote=True)
    indices = list(islice(wids.ShardedSampler(dataset, window=None), 5))
    assert [len(block) for block in dataset.announced] == [MAX_PREFETCHED_SAMPLES] * 2
    assert dataset.announced[0][:5] == indices


@pytest.mark.parametrize("options", [None, {"batch_size": 2}], ids=["indices", "batches"])
def test_announcing_starts_with_reading_and_not_with_listing(tmp_path, monkeypatch, options):
    write_numbered(tmp_path, "train", [6] * 6)
    kind = wids.BucketBatchSampler if options else wids.ShardedSampler
    with FaultyServer(tmp_path) as server:
        dataset, announced = wids.ShardListDataset(f"{server.url}/train.json"), []
        monkeypatch.setattr(dataset, "prefetch", announced.extend)
        sampler = kind(dataset, window=2, **options or {})
        listed = list(sampler)
        assert announced == []

        sampler.set_epoch(0)
        for item in sampler:
            dataset.batch(item if options else [item])
        assert announced == (joined(listed[1:]) if options else listed[1:])

        announced.clear()
        with monkeypatch.context() as slowly:  # As if other processes were reading.
            slowly.setattr("wids.sampling.passes.monotonic", count(step=60).__next__)
            list(sampler)
        assert sorted(announced) == list(range(36))

        announced.clear()
        loaders = pytest.importorskip("torch.utils.data")
        batching = {"batch_sampler" if options else "sampler": sampler}
        list(loaders.DataLoader(range(36), num_workers=1, **batching))
        assert sorted(announced) == list(range(36))
