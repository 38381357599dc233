from itertools import islice

import numpy as np
import pytest
from sampling.listing import Listing, consume, finish, joined, sharded

import wids


def test_the_first_epoch_mixes_windows_of_shuffled_shards():
    dataset = Listing([50] * 12)
    indices = list(wids.ShardedSampler(dataset, window=3))
    windows = [indices[start : start + 150] for start in range(0, 600, 150)]
    assert [len(dataset.shards_of(window)) for window in windows] == [3] * 4
    assert [len(dataset.shards_of(window[:25])) for window in windows] == [3] * 4
    assert dataset.shards_of(windows[0]) != {0, 1, 2}


def test_no_window_is_left_with_a_single_shard():
    dataset = Listing([50] * 17)
    assert len(dataset.shards_of(list(wids.ShardedSampler(dataset))[-50:])) >= 8


def test_no_window_is_one_global_shuffle():
    dataset = Listing([100] * 40)
    assert len(dataset.shards_of(list(wids.ShardedSampler(dataset, window=None))[:400])) == 40


def test_without_shuffle_every_epoch_is_in_order():
    sampler = wids.ShardedSampler(Listing([3, 0, 4, 2]), window=2, shuffle=False)
    assert list(sampler) == list(sampler) == list(range(9))


def test_nodes_slice_one_sequence_and_their_ranks_stride():
    dataset = Listing([10] * 12)
    whole = list(wids.ShardedSampler(dataset, window=2))
    passes = finish(sharded(dataset, 6, per_node=3, window=2))
    assert passes == [half[seat::3] for half in (whole[:60], whole[60:]) for seat in range(3)]


def test_a_node_gets_other_shards_each_epoch():
    dataset = Listing([10] * 32)
    sampler = sharded(dataset, 4, window=4)[0]
    first, second = dataset.shards_of(list(sampler)), dataset.shards_of(list(sampler))
    assert len(first) == len(second) == 8
    assert first != second


def test_padding_needs_no_other_shard():
    dataset = Listing([10] * 20)
    padded = finish(sharded(dataset, 7, window=1))
    exact = finish(sharded(dataset, 7, window=1, tail="uneven"))
    assert [set(indices) for indices in padded] == [set(indices) for indices in exact]


def test_a_resize_keeps_shards_local():
    dataset = Listing([20] * 1000)
    _, state = consume(sharded(dataset, 8, window=4), 1000)
    passes = finish(sharded(dataset, 7, window=4), state)
    downloads = sum(len(dataset.shards_of(indices)) for indices in passes)
    assert downloads <= 1.05 * len(dataset.shards_of(joined(passes)))


def test_a_view_is_read_shard_by_shard():
    order = np.array([0, 3, 6, 1, 4, 7, 2, 5, 8])
    indices = list(wids.ShardedSampler(Listing([3, 3, 3], order=order), window=1))
    shards = {frozenset(indices[start : start + 3]) for start in (0, 3, 6)}
    assert shards == {frozenset(shard) for shard in order.reshape(3, 3).tolist()}


@pytest.mark.parametrize("window", [16, None])
def test_ten_billion_samples_resume_anywhere(window):
    dataset = Listing(np.full(10**5, 10**5))
    before = wids.ShardedSampler(dataset, window=window, num_replicas=1024, rank=0)
    state = before.state_after(9_000_000)
    after = wids.ShardedSampler(dataset, window=window, num_replicas=1000, rank=999)
    after.resume(state)
    indices = set(islice(after, 10_000))
    assert len(after) == (10**10 - 1024 * 9_000_000) // 1000
    assert len(indices) == 10_000
    assert min(indices) >= 0
    assert 2**32 < max(indices) < 10**10


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"window": 0}, ValueError, "window must be from 1"),
        ({"window": 2.5}, TypeError, "window must be an integer"),
        ({"seed": None}, TypeError, "seed must be an integer"),
        ({"tail": "wrap"}, ValueError, "tail must be one of"),
        ({"num_samples": -1}, ValueError, "num_samples must be from 0"),
        ({"num_replicas": 2, "rank": 2}, ValueError, "rank.* from 0 to 1, not 2"),
        ({"num_replicas": 0, "rank": 0}, ValueError, "num_replicas must be from 1"),
        ({"num_replicas": 4, "rank": 0, "ranks_per_node": 3}, ValueError, "does not divide"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        wids.ShardedSampler(Listing([5]), **options)


def test_a_dataset_without_shards_is_pointed_to_another_sampler():
    with pytest.raises(TypeError, match="DistributedChunkedSampler takes any dataset"):
        wids.ShardedSampler(range(5))
