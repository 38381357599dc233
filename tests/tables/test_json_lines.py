"""Many small JSON members are decoded in one call, which must give what decoding each does."""

import json
import math
import random

import pyarrow as pa
import pytest
from helpers import write_tar

import wids
from wids.tables.sweeping import MembersInPlace
from wids.tables.types import MisfitError, as_array

PLAIN = b'{"a": 0.5, "b": "x"}'


def dataset(tmp_path, odd, at=100, **options):
    documents = [PLAIN] * at + odd + [PLAIN] * (200 - at)
    members = [(f"k{number}.json", each) for number, each in enumerate(documents)]
    return wids.ShardListDataset(write_tar(tmp_path / "a.tar", members), **options)


@pytest.mark.parametrize("published", [False, True])
def test_ordinary_members_get_no_copy_of_their_own(tmp_path, monkeypatch, published):
    whole_block = b'{"a": 3, "b": "%b"}' % (b"y" * 495)
    ds = dataset(tmp_path, [b"{}", b'{\n "a": 1,\n "a": 2.5\n}\n', whole_block], at=200)
    if published:
        wids.create_descriptor(tmp_path / "a.tar", tmp_path / "d.json", md5=False)
        ds = wids.ShardListDataset(tmp_path / "d.json")
    monkeypatch.setattr(MembersInPlace, "copies", pytest.fail)
    assert len(whole_block) == 512
    assert ds.table("json:a json:b").slice(199).to_pydict() == {
        "json:a": [0.5, None, 2.5, 3],
        "json:b": ["x", None, None, "y" * 495],
    }


@pytest.mark.parametrize("at", [0, 100, 200])
@pytest.mark.parametrize(
    "odd", [b' {"a": 7}', b'{"a": 7}\r\n', b'\xef\xbb\xbf{"a": 7}', b'{"b": NaN, "a": 7}', b"[7]"]
)
def test_unusual_members_read_as_they_do_alone(tmp_path, odd, at):
    column = dataset(tmp_path, [odd], at).table("json:a")[0].to_pylist()
    assert column.pop(at) == (None if odd == b"[7]" else 7) and column == [0.5] * 200


@pytest.mark.parametrize(
    "odd",
    [
        [b""],
        [b"{}{}"],
        [b"", b"{}\n{}"],
        [b'{"b":', b"{}}", b"{} {}"],
        [b'{"b": [{}', b",{}]}", b"{} {}"],
        [b'{"b": [{}', b"{}]}", b"{} {}"],
        [b'{"b": "}', b'{"}', b"{} {}"],
        [b'{"}', b'{": 1}', b"{} {}"],
        [b'{"b": "\\}', b'{"}', b"{} {}"],
    ],
)
def test_damaged_members_do_not_complete_each_other(tmp_path, odd):
    with pytest.raises(wids.SampleError, match="key 'k100'"):
        dataset(tmp_path, odd).table("json:a")


@pytest.mark.parametrize("count", [1, 15, 16, 0xCBCB, 1 << 16])
def test_floats_keep_their_bits_and_hide_no_other_type(count):
    rng = random.Random(count)
    values = [-0.0, *rng.choices([math.inf, math.nan, 5e-324, 0.1], k=count - 1)]
    assert json.dumps(as_array(values).to_pylist()) == json.dumps(values)
    assert as_array([*values, None, 1]).slice(count) == pa.array([None, 1.0])
    for other in True, "12345678", 1 << 60 | 1, [0.5], {0.5}:
        with pytest.raises(MisfitError):
            as_array([*values[:20], other])
