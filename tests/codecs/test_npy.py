"""The short cut for plain arrays gives what `np.load` gives."""

import io

import numpy as np
import pytest

from wids.codecs.arrays import decode_npy, encode_npy

GRID = np.arange(6).reshape(2, 3)


@pytest.mark.parametrize(
    "array",
    [
        *(GRID.astype(kind) for kind in ("?", "u1", ">i4", "f2", "c8", "U2", "M8[s]", "i2,f4")),
        *(GRID.T, GRID[:0], np.float32(1.5)),
    ],
    ids=repr,
)
def test_arrays_are_as_numpy_loads_them(array):
    data = encode_npy(array)
    expected = np.load(io.BytesIO(data))
    for found in decode_npy(data), decode_npy(data), decode_npy(data + bytes(8)):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tolist() == expected.tolist() and found.flags.writeable
        assert found.flags.f_contiguous == expected.flags.f_contiguous


def test_cut_arrays_and_objects_are_refused():
    np.save(objects := io.BytesIO(), np.array([{}]))
    for data in encode_npy(GRID)[:-1], encode_npy(GRID)[:40], objects.getvalue():
        with pytest.raises(ValueError, match=r"EOF|reshape|allow_pickle"):
            decode_npy(data)
