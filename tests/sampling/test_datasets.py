"""The samplers over real datasets and views."""

import shutil
from collections import Counter
from itertools import groupby

import pytest
from sampling.listing import finish, joined, sharded
from sampling.shards import write_mixture, write_numbered

import wids


@pytest.fixture
def dataset(tmp_path):
    write_numbered(tmp_path, "train", [10, 7, 12, 9])
    return wids.ShardListDataset(tmp_path / "train.json")


def test_two_datasets_weighted_9_and_1_are_drawn_9_to_1(tmp_path):
    dataset = wids.ShardListDataset(write_mixture(tmp_path, web=9, books=1))
    names = Counter(dataset[index]["__dataset__"] for index in wids.ShardedSampler(dataset))
    assert names == {"web": 108, "books": 12}


def test_a_view_is_sampled_shard_by_shard(dataset):
    view = dataset.select([37, 0, 20, 11, 1, 36, 21, 12, 0])
    indices = joined(finish(sharded(view, 2, window=1, tail="uneven")))
    assert sorted(indices) == list(range(9))
    assert len(list(groupby(view[index]["__shard__"] for index in indices))) == 4


def test_a_state_follows_shards_that_move(dataset, tmp_path, tmp_path_factory):
    moved = shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "data")
    before = wids.ShardedSampler(dataset)
    after = wids.ShardedSampler(wids.ShardListDataset(moved / "train.json"))
    assert finish([after], before.state_after(5)) == [list(before)[5:]]


def test_a_state_is_refused_for_other_samples_of_the_same_number(dataset, tmp_path):
    write_numbered(tmp_path, "other", [10, 7, 12, 9])
    other = wids.ShardListDataset(tmp_path / "other.json")
    for one, another in [(dataset, other), (dataset.select([0, 1]), dataset.select([0, 2]))]:
        with pytest.raises(wids.SamplerStateError, match="another dataset"):
            wids.ShardedSampler(another).resume(wids.ShardedSampler(one).state_after(1))
