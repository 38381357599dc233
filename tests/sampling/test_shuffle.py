import numpy as np
import pytest

from wids.sampling.shuffle import hashes, permute


def permutation(size, key):
    return permute(np.arange(size), np.array([size]), hashes(np.array([key]), 0))


def test_every_size_is_permuted():
    for size in [*range(1, 300), 4095, 4096, 4097, 100_003]:
        assert np.array_equal(np.sort(permutation(size, key=size)), np.arange(size))


@pytest.mark.parametrize("size", [2, 3, 5, 10, 17, 64])
def test_each_place_goes_everywhere_equally_often(size):
    trials = 4000
    places = np.tile(np.arange(size), trials)
    result = permute(places, np.array([size]), hashes(np.arange(trials).repeat(size), 1))
    counts = np.bincount(places * size + result, minlength=size * size)
    expected = trials / size
    assert np.abs(counts - expected).max() < 5 * np.sqrt(expected)


@pytest.mark.parametrize("stride", [1, 8, 256, 512])
def test_places_a_stride_apart_are_unrelated(stride):
    size = 160_000
    sixteenths = permutation(size, key=3) * 16 // size
    counts = np.bincount(sixteenths[:-stride] * 16 + sixteenths[stride:])
    chi_squared = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert 150 < chi_squared < 320  # 225 degrees of freedom
