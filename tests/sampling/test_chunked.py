from collections import Counter
from itertools import groupby, islice

import pytest
from sampling.listing import chunked, finish, joined

import wids


def chunk_numbers(indices, chunksize):
    return [number for number, _ in groupby(index // chunksize for index in indices)]


def test_chunks_are_shuffled_within_at_once_and_across_from_the_second_epoch():
    sampler = wids.ChunkedSampler(range(95), chunksize=10)
    first, second = list(sampler), list(sampler)
    assert first != sorted(first) == sorted(second) == list(range(95))
    assert chunk_numbers(first, 10) == list(range(10))
    assert chunk_numbers(second, 10) != sorted(chunk_numbers(second, 10)) == list(range(10))


def test_shufflefirst_shuffles_the_chunks_of_the_first_epoch():
    numbers = chunk_numbers(wids.ChunkedSampler(range(95), chunksize=10, shufflefirst=True), 10)
    assert numbers != sorted(numbers) == list(range(10))


@pytest.mark.parametrize("num_samples, expected", [(None, (0, 20)), (7, (0, 7)), ((4, 9), (4, 9))])
def test_without_shuffle_the_range_comes_in_order(num_samples, expected):
    sampler = wids.ChunkedSampler(
        range(20), num_samples=num_samples, chunksize=3, shuffle=False, shufflefirst=True
    )
    assert list(sampler) == list(sampler) == list(range(*expected))


@pytest.mark.parametrize(
    "length, tail, expected",
    [
        (6, "pad", [0, 1, 2, 3, 0, 1]),
        (6, "drop", [0, 1, 2, 3]),
        (3, "pad", [0, 1, 2]),
        (3, "drop", [0, 1, 2]),
        (3, "uneven", [0, 1, 2, 3]),
    ],
)
def test_dslength_per_replica_is_a_true_length(length, tail, expected):
    sampler = wids.ChunkedSampler(range(4), dslength_per_replica=length, tail=tail, shuffle=False)
    assert finish([sampler]) == [expected]


def test_nine_samples_on_four_ranks_have_equal_and_true_lengths():
    passes = finish(chunked(range(9), 4))
    assert [len(indices) for indices in passes] == [3] * 4
    assert set(joined(passes)) == set(range(9))


def test_drop_last_cuts_the_ranks_to_one_length():
    passes = finish(chunked(range(9), 4, drop_last=True))
    assert [len(indices) for indices in passes] == [2] * 4
    assert max(Counter(joined(passes)).values()) == 1


def test_each_rank_stays_on_its_contiguous_part():
    samplers = chunked(range(200), 3, chunksize=8, num_samples=100)
    for _ in range(3):
        parts = [set(indices) for indices in finish(samplers)]
        assert parts == [set(range(34)), set(range(34, 67)), set(range(67, 100))]


def test_ranks_shuffle_their_parts_differently():
    first, second = finish(chunked(range(100), 2))
    assert first != [index - 50 for index in second]


def test_chunks_are_not_stored():
    sampler = wids.ChunkedSampler(range(10**12), chunksize=1, shufflefirst=True)
    assert len(set(islice(sampler, 100))) == 100


@pytest.mark.parametrize(
    "options, message",
    [
        ({"num_samples": 11}, "num_samples must be from 0 to 10, not 11"),
        ({"chunksize": 0}, "chunksize must be from 1"),
        ({"drop_last": True, "tail": "uneven"}, "contradicts"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        wids.DistributedChunkedSampler(range(10), **options)
