import math

import numpy as np
import pyarrow as pa
import pytest

import wids


@pytest.mark.parametrize("area, step, ratio", [(1024**2, 64, 4), (300_000, 32, 2.5), (70, 8, 1)])
def test_sizes_keep_their_limits(area, step, ratio):
    sizes = wids.AspectBuckets(area, step, ratio).sizes
    assert sizes == tuple((height, width) for width, height in reversed(sizes))
    assert sizes[len(sizes) // 2] == (math.isqrt(area) // step * step,) * 2
    assert len({width / height for width, height in sizes}) == len(sizes)
    for width, height in sizes:
        assert width % step == height % step == 0
        assert width * height <= area < (width + step) * (height + step)
        assert width <= ratio * height


def test_the_default_sizes():
    sizes = wids.AspectBuckets().sizes
    assert (sizes[0], sizes[-1]) == ((512, 2048), (2048, 512))
    assert {(1024, 1024), (1152, 896), (1216, 832), (1344, 768)} <= set(sizes)


def test_numbers_and_columns_get_the_nearest_ratio():
    buckets = wids.AspectBuckets()
    widths, heights = np.random.default_rng(0).integers(1, 5000, (2, 500))
    ratios = np.log([width / height for width, height in buckets.sizes])
    nearest = abs(np.log(widths / heights)[:, None] - ratios).argmin(1).tolist()
    assert buckets.assign(widths, heights).tolist() == nearest
    assert buckets.assign(pa.chunked_array([widths]), pa.array(heights)).tolist() == nearest
    assert list(map(buckets.assign, widths.tolist(), heights.tolist())) == nearest
    assert list(map(buckets.assign, widths, heights)) == nearest


@pytest.mark.parametrize("heights", [pa.array([4, None]), [4, 0], [4, math.inf]])
def test_a_missing_side_is_named(heights):
    with pytest.raises(ValueError, match=r"height in row 1 .*select"):
        wids.AspectBuckets().assign([4, 4], heights)


@pytest.mark.parametrize("options", [{"area": 1024}, {"step": 0}, {"max_ratio": 0.5}])
def test_impossible_arguments_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        wids.AspectBuckets(**options)
