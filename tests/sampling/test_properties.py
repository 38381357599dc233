"""Promises that hold for any shard sizes, world sizes and resizes."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st
from sampling.listing import Listing, chunked, consume, finish, joined, resume, sharded

worlds = st.tuples(st.integers(1, 4), st.integers(1, 3))
tails = st.sampled_from(["pad", "drop", "uneven"])


@st.composite
def jobs(draw):
    """Draw the samples of an epoch, and a function that makes its samplers on a given world."""
    lengths = draw(st.lists(st.integers(0, 30), max_size=12))
    kind = draw(st.sampled_from(["sharded", "chunked", "weighted"]))
    options = {"seed": draw(st.integers(0, 9)), "shuffle": draw(st.booleans())}
    sources = None
    if kind == "chunked":
        options |= {"chunksize": draw(st.integers(1, 40)), "shufflefirst": draw(st.booleans())}
    else:
        options["window"] = draw(st.none() | st.integers(1, 5))
    if kind == "weighted":
        sources = [(("a",), len(lengths), 0.5), (("b",), 1, 0.3), (("c",), 2, 0.2)]
        lengths += [7, 20, 11]
        options["weights"] = {"a": 5 if any(lengths[:-3]) else 0, "b": 3, "c": 2}
    dataset = Listing(lengths, sources=sources, remote=draw(st.booleans()))

    def make(world, tail):
        nodes, per_node = world
        if kind == "chunked":
            return chunked(dataset, nodes * per_node, tail=tail, **options)
        return sharded(dataset, nodes * per_node, per_node, tail=tail, **options)

    epoch = make((1, 1), "pad")[0] if kind == "weighted" else range(len(dataset))
    return Counter(epoch), make


def assert_tail(passes, due, tail):
    """The ranks read the samples that are due, apart from what `tail` adds or leaves out."""
    seen, ranks = Counter(joined(passes)), len(passes)
    lengths = {len(indices) for indices in passes}
    if tail == "uneven":
        assert seen == due
        assert max(lengths) - min(lengths) <= 1
    elif tail == "pad":
        assert seen >= due
        assert lengths == {-(-due.total() // ranks)}
    else:
        assert seen <= due
        assert lengths == {due.total() // ranks}


@given(jobs(), worlds, tails)
def test_an_epoch_is_divided_among_the_ranks(job, world, tail):
    epoch, make = job
    passes = finish(make(world, tail))
    assert_tail(passes, epoch, tail)
    assert set(joined(passes)) <= epoch.keys()


@given(jobs(), worlds, st.sampled_from(["pad", "drop"]), st.data())
def test_the_same_world_resumes_exactly(job, world, tail, data):
    _, make = job
    whole = finish(make(world, tail))
    samplers, done = make(world, tail), 0
    for _ in range(2):
        steps = data.draw(st.integers(0, len(samplers[0])))
        _, state = consume(samplers, steps)
        done += steps
        samplers = make(world, tail)
        resume(samplers, state)
    assert finish(samplers) == [indices[done:] for indices in whole]


@given(jobs(), st.lists(worlds, min_size=2, max_size=5), tails, st.data())
def test_resizes_neither_lose_nor_repeat(job, sizes, tail, data):
    due, make = job
    state = None
    for world in sizes[:-1]:
        samplers = make(world, "uneven")
        if state:
            resume(samplers, state)
        seen, state = consume(samplers, data.draw(st.integers(0, len(samplers[0]))))
        assert Counter(seen) <= due
        due = due - Counter(seen)
    assert_tail(finish(make(sizes[-1], tail), state), due, tail)
