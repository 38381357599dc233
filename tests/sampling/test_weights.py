from itertools import islice

import numpy as np
import pytest
from sampling.listing import Listing, finish, joined, sharded

import wids


def two_sources(shares=(None, None)):
    """Samples below 200 are of "small", and the other 1,800 of "large"."""
    sources = [(("all", "small"), 4, shares[0]), (("all", "large"), 18, shares[1])]
    return Listing([50] * 4 + [100] * 18, sources=sources)


def count_small(indices):
    return sum(index < 200 for index in indices)


@pytest.mark.parametrize(
    "shares, weights", [((0.9, 0.1), None), ((0.5, 0.5), {"small": 9, "large": 1})]
)
def test_nine_to_one_holds_throughout_the_epoch(shares, weights):
    indices = np.array(list(wids.ShardedSampler(two_sources(shares), weights=weights)))
    assert (len(indices), count_small(indices)) == (2000, 1800)
    assert np.abs(np.cumsum(indices < 200) - 0.9 * np.arange(1, 2001)).max() <= 2


@pytest.mark.parametrize("small, per_node", [(4, 2), (3, 8), (1, 4)])
def test_every_rank_gets_the_shares(small, per_node):
    weights = {"small": small, "large": 8 - small}
    for indices in finish(sharded(two_sources(), 8, per_node, weights=weights, num_samples=16000)):
        assert count_small(indices) / len(indices) == pytest.approx(small / 8, abs=0.04)


def test_each_source_is_used_up_before_it_repeats_even_across_epochs():
    sampler = wids.ShardedSampler(two_sources(), window=2, weights={"small": 2, "large": 1})
    indices = joined(sampler for _ in range(6))
    for source in (range(200), range(200, 2000)):
        drawn = [index for index in indices if index in source]
        laps = np.reshape(drawn[: len(drawn) // len(source) * len(source)], (-1, len(source)))
        assert (np.sort(laps) == source).all()
        assert len(np.unique(laps, axis=0)) == len(laps) >= 2


def test_short_epochs_continue_one_another():
    sampler = wids.ShardedSampler(Listing([10] * 6), num_samples=20)
    assert len(sampler) == 20
    assert sorted(joined(sampler for _ in range(3))) == list(range(60))


def test_many_sources_keep_their_shares():
    weights = {str(number): number for number in range(7)}
    dataset = Listing([100] * 7, sources=[((name,), 1, None) for name in weights])
    indices = np.array(list(wids.ShardedSampler(dataset, weights=weights, num_samples=2100)))
    assert np.bincount(indices // 100).tolist() == [100 * number for number in range(7)]
    assert np.abs(np.bincount(indices[:210] // 100) - 10 * np.arange(7)).max() <= 3


def test_shares_stay_exact_in_an_enormous_epoch():
    dataset = Listing([10**12, 10**12], sources=[(("a",), 1, None), (("b",), 1, None)])
    size = 10**12 + 7
    options = {"weights": {"a": 1, "b": 2}, "num_samples": size, "shuffle": False}
    sampler = wids.ShardedSampler(dataset, **options)
    sampler.resume(sampler.state_after(size - 3000))
    from_a = [index for index in islice(sampler, 3000) if index < 10**12]
    assert from_a == list(range(round(size / 3) - len(from_a), round(size / 3)))
    assert len(from_a) == pytest.approx(1000, abs=2)


def test_a_name_pools_all_the_sources_that_bear_it():
    sources = [(("web", "a"), 1, None), (("books",), 1, None), (("web", "b"), 1, None)]
    dataset = Listing([10, 5, 30], sources=sources)
    sampler = wids.ShardedSampler(dataset, weights={"web": 1, "books": 0}, num_samples=40)
    assert sorted(sampler) == [*range(10), *range(15, 45)]


def test_the_order_of_the_mapping_does_not_matter():
    one = wids.ShardedSampler(two_sources(), weights={"small": 1, "large": 3})
    other = wids.ShardedSampler(two_sources(), weights={"large": 0.75, "small": 0.25})
    assert one.state_after(0) == other.state_after(0)
    assert list(one) == list(other)


@pytest.mark.parametrize("options", [{"weights": {}}, {"tail": "uneven"}])
def test_a_descriptors_weights_can_be_set_aside(options):
    assert sorted(wids.ShardedSampler(two_sources((0.9, 0.1)), **options)) == list(range(2000))


def test_a_view_may_empty_a_source_that_the_descriptor_weights():
    dataset = Listing([0, 8], sources=[(("a",), 1, 0.9), (("b",), 1, 0.1)])
    assert sorted(wids.ShardedSampler(dataset)) == list(range(8))
    with pytest.raises(ValueError, match="'a' a share, but it has no samples"):
        wids.ShardedSampler(dataset, weights={"a": 1, "b": 1})


@pytest.mark.parametrize(
    "weights, message",
    [
        ({"smal": 1, "large": 1}, r"'smal', but the datasets are \['all', 'large', 'small'\]"),
        ({"small": 1}, "exactly one of the names .*'large'"),
        ({"all": 1, "small": 1}, r"holds \['all', 'small'\]"),
        ({"small": -1, "large": 1}, "finite number from 0, not -1"),
        ({"small": float("nan"), "large": 1}, "finite number from 0, not nan"),
        ({"small": "1", "large": 1}, "finite number from 0, not '1'"),
        ({"small": 0, "large": 0}, "nothing to draw from"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        wids.ShardedSampler(two_sources(), weights=weights)
