import json
from pathlib import Path

import pytest
from sampling.listing import Listing, chunked, finish, sharded

import wids

FROZEN = json.loads((Path(__file__).parents[1] / "fixtures/sampler-state-v1.json").read_text())


def frozen_samplers(name, ranks):
    sources = [(("a",), 3, None), (("b",), 4, None)]
    dataset = Listing([7, 0, 12, 9, 5, 11, 8], sources=sources)
    if name == "chunked":
        return chunked(dataset, ranks, seed=5, chunksize=4)
    weights = {"a": 3, "b": 1} if name == "weighted" else None
    return sharded(dataset, ranks, seed=5, window=2, weights=weights)


@pytest.mark.parametrize("name", ["sharded", "weighted", "chunked"])
def test_a_version_1_state_resumes_as_it_always_has(name):
    """Users' checkpoints depend on this. Never rewrite the fixture."""
    assert finish(frozen_samplers(name, 2), FROZEN[name]["state"]) == FROZEN[name]["rest"]


def test_orders_are_pinned():
    small, large = Listing([4, 3, 5]), Listing([10**7] * 1000)
    by_chunks = wids.ChunkedSampler(small, chunksize=5, shufflefirst=True)
    assert list(by_chunks) == [10, 11, 9, 6, 5, 8, 7, 3, 4, 2, 1, 0]
    assert list(wids.ShardedSampler(small, window=2)) == [6, 5, 4, 1, 3, 2, 11, 8, 9, 10, 0, 7]
    assert next(iter(wids.ShardedSampler(large, seed=1))) == 4078427319
    assert next(iter(wids.ShardedSampler(large, seed=1, window=None))) == 3610590379


def test_restarts_on_the_same_world_do_not_grow_the_state(make_sampler):
    sampler = make_sampler()
    for _ in range(10):
        sampler.resume(sampler.state_after(1))
    assert sampler.state_after(0)["stages"] == [[1, 1, 10]]
    assert len(json.dumps(sampler.state_after(0))) < 250


@pytest.mark.parametrize("other", [Listing([5] * 5), Listing([5] * 4, fingerprint="other")])
def test_another_dataset_is_refused(make_sampler, other):
    with pytest.raises(wids.SamplerStateError, match="another dataset: 20 samples"):
        make_sampler(other).resume(make_sampler().state_after(5))


@pytest.mark.parametrize("options", [{"seed": 1}, {"shuffle": False}, {"num_samples": 10}])
def test_another_order_is_refused(make_sampler, options):
    with pytest.raises(wids.SamplerStateError, match="Use the same arguments"):
        make_sampler(**options).resume(make_sampler().state_after(5))


@pytest.mark.parametrize("name", ["weighted", "chunked"])
def test_other_weights_or_another_sampler_are_refused(name):
    with pytest.raises(wids.SamplerStateError, match="Use the same arguments"):
        frozen_samplers("sharded", 1)[0].resume(FROZEN[name]["state"])


@pytest.mark.parametrize(
    "change, message",
    [
        ({"version": 2, "new": 0}, "version 2"),
        ({"epoch": -1}, "epoch"),
        ({"epoch": True}, "epoch"),
        ({"epoch": 10**5000}, "epoch"),
        ({"extra": 1}, "extra"),
        ({"stages": [[0, 1, 1]]}, "stages"),
        ({"stages": [[10**18, 1, 1]]}, "stages"),
        ({"stages": [[1, 1]]}, "stages"),
        ({"stages": [[1, 1, 1]] * 10_001}, "stages"),
        ({"stages": [[4, 3, 1]]}, "4 ranks in nodes of 3"),
        ({"stages": [[1, 1, 21]]}, "21 of 20 samples"),
        ({"stages": [[3, 1, 7], [1, 1, 1]]}, "1 of 0 samples"),
    ],
)
def test_a_damaged_state_is_refused_and_changes_nothing(change, message):
    sampler = wids.ShardedSampler(Listing([5] * 4))
    with pytest.raises(wids.SamplerStateError, match=message):
        sampler.resume(sampler.state_after(5) | change)
    assert (sampler.epoch, len(sampler)) == (0, 20)


@pytest.mark.parametrize("state", [None, "{}", [], {}, {"version": 1}, {1: 2}, {"\udc80": 1}])
def test_what_is_no_state_is_refused(state):
    with pytest.raises(wids.SamplerStateError, match="not a sampler state"):
        wids.ChunkedSampler(range(5)).resume(state)
