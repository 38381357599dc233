"""Datasets behind torch's wrappers, and subclasses with a length of their own."""

import pickle
from itertools import groupby

import pytest
from sampling.listing import Listing, finish, joined, planned, sharded
from sampling.shards import write_numbered

import wids

data = pytest.importorskip("torch.utils.data")


@pytest.fixture
def dataset(tmp_path):
    write_numbered(tmp_path, "train", [10, 7, 12, 9])
    return wids.ShardListDataset(tmp_path / "train.json")


def assert_covered(dataset):
    everything = list(range(len(dataset)))
    assert sorted(joined(finish(sharded(dataset, 3, window=2, tail="uneven")))) == everything
    assert sorted(joined(joined(finish(planned(dataset, 2, batch_size=4))))) == everything


@pytest.mark.parametrize("length", [76, 19, 0])
def test_a_subclass_with_another_length_is_covered(dataset, tmp_path, length):
    class Resized(wids.ShardListDataset):
        def __len__(self):
            return length

    assert_covered(Resized(tmp_path / "train.json"))


def test_subsets_and_concatenations_are_covered_shard_by_shard(dataset):
    half, _ = data.random_split(dataset.select(range(37, -1, -1)), [0.5, 0.5])
    both = data.ConcatDataset([data.Subset(dataset, [37, 0, -2, 1, 0]), half])
    for wrapped, most_shards in [(half, 4), (both, 6), (data.Subset(both, range(3, 20)), 5)]:
        assert_covered(wrapped)
        shards = [wrapped[index]["__shard__"] for index in wids.ShardedSampler(wrapped, window=1)]
        assert len(list(groupby(shards))) <= most_shards
    assert_covered(data.ConcatDataset([range(5), dataset]))


def test_a_subset_that_points_outside_is_refused(dataset):
    with pytest.raises(IndexError, match="index 38, in a dataset of 38"):
        wids.ShardedSampler(data.Subset(dataset, [0, 38]))


def test_prefetching_reaches_the_datasets_inside():
    first, second = Listing([4, 4], remote=True), Listing([6], remote=True)
    wrapped = data.Subset(data.ConcatDataset([first, Listing([3]), second]), [16, 2, 9, 11, 7])
    sampler = wids.ShardedSampler(wrapped, window=1)
    assert list(pickle.loads(pickle.dumps(sampler))) == list(sampler)
    assert [sorted(joined(each.announced)) for each in (first, second)] == [[2, 7], [0, 5]]


def test_weights_name_the_parts_of_a_concatenation():
    parts = [Listing([10, 10], sources=[((name,), 2, None)]) for name in "ab"]
    sampler = wids.ShardedSampler(data.ConcatDataset(parts), weights={"a": 3, "b": 1})
    assert sum(index < 20 for index in sampler) == 30


def test_a_state_is_refused_for_another_split(dataset):
    one, other = (wids.ShardedSampler(half) for half in data.random_split(dataset, [19, 19]))
    with pytest.raises(wids.SamplerStateError, match="another dataset"):
        other.resume(one.state_after(1))
