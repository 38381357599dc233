"""What holds for planned batches on any shards, columns and ranks."""

from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sampling.listing import Listing, consume, finish, joined, planned, resume

quick = settings(max_examples=120, deadline=None, derandomize=True, database=None)
worlds = st.tuples(st.integers(1, 3), st.integers(1, 3)).map(lambda w: (w[0] * w[1], w[1]))
tails = st.sampled_from(["pad", "drop", "uneven"])


@st.composite
def problems(draw):
    lengths = draw(st.lists(st.integers(0, 40), max_size=7))
    count, random = sum(lengths), np.random.default_rng(draw(st.integers(0, 99)))
    order = random.permutation(count) if draw(st.booleans()) else None
    options = {"window": draw(st.sampled_from([1, 2, None])), "seed": draw(st.integers(0, 9))}
    options["shuffle"] = draw(st.sampled_from([True, True, False]))
    if draw(st.booleans()):
        options["buckets"] = random.integers(draw(st.integers(1, 5)), size=count)
    mode = draw(st.sampled_from(["count", "sorted", "padded", "packed"]))
    if mode != "count":
        options["sizes"] = random.integers(0, 21, count) * draw(st.sampled_from([1, 0.1, 1e11]))
    if mode in ("padded", "packed"):
        room = draw(st.sampled_from([1, 1.7, 3, 50]))
        options |= {"max_size": (options["sizes"].max(initial=0) or 1) * room}
        options["pack"] = mode == "packed"
    if mode in ("count", "sorted") or draw(st.booleans()):
        options["batch_size"] = draw(st.integers(1, 9))
    return Listing(lengths, order=order), options


def assert_within_limits(batch, dataset, options):
    assert 1 <= len(batch) <= options.get("batch_size", len(dataset))
    if "buckets" in options:
        assert len(set(options["buckets"][batch])) == 1
    if "max_size" in options:
        sizes = options["sizes"][batch]
        assert (sum(sizes) if options["pack"] else len(sizes) * max(sizes)) <= options["max_size"]
    if options["window"]:
        order = dataset.layout.order
        places = batch if order is None else order.argsort()[batch]
        assert len(dataset.shards_of(places)) <= options["window"]


@quick
@given(problems(), worlds, tails)
def test_an_epoch_keeps_the_limits_and_has_each_sample_once(problem, world, tail):
    dataset, options = problem
    passes = finish(planned(dataset, *world, tail=tail, **options))
    for batch in joined(passes):
        assert_within_limits(batch, dataset, options)
    counts, lengths = Counter(joined(joined(passes))), set(map(len, passes))
    assert max(lengths) - min(lengths) <= (tail == "uneven")
    if tail == "drop":
        (whole,) = planned(dataset, **options)
        assert lengths == {len(whole) // world[0]}
    else:
        assert sorted(counts) == list(range(len(dataset)))
    too_few_to_halve = tail == "pad" and max(lengths) * world[0] > len(dataset)
    assert too_few_to_halve or set(counts.values()) <= {1}


@quick
@given(problems(), st.lists(worlds, min_size=2, max_size=5), tails, st.data())
def test_resuming_through_changes_of_world_yields_each_sample_once(problem, worlds, tail, data):
    dataset, options = problem
    seen, state = [], None
    for world in worlds[:-1]:
        samplers = planned(dataset, *world, tail=tail, **options)
        if state:
            resume(samplers, state)
        steps = data.draw(st.integers(0, max(min(map(len, samplers)) - 1, 0)))
        batches, state = consume(samplers, steps)
        seen += batches
    padded = finish(planned(dataset, *worlds[-1], **options), state)
    rest = joined(finish(planned(dataset, *worlds[-1], tail="uneven", **options), state))
    assert sorted(joined(seen + rest)) == list(range(len(dataset)))
    assert len(set(map(len, padded))) == 1
    assert set(joined(joined(padded))) >= set(joined(rest))
    for batch in rest:
        assert_within_limits(batch, dataset, options)


@quick
@given(problems(), worlds, tails, st.data())
def test_resuming_on_the_same_ranks_keeps_the_order(problem, world, tail, data):
    dataset, options = problem
    before, after = (planned(dataset, *world, tail=tail, **options) for _ in range(2))
    whole = finish(before)
    steps = data.draw(st.integers(0, len(whole[-1])))
    assert finish(after, before[-1].state_after(steps)) == [each[steps:] for each in whole]
