"""The changelog's upgrade steps, on files that release 1.0.0 wrote. Never write them again."""

import io
import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, fields_of
from PIL import Image
from servers import FaultyServer

import wids
from wids import ShardListDataset, decode

FROZEN = ROOT / "tests" / "fixtures" / "upgrade"
WHOLE = [{".txt": "a", ".cls": 0}, {".txt": "b", ".cls": 1}]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FROZEN, tmp_path / "stored")


@pytest.mark.parametrize("remote", [None, "range", "download", "auto"])
def test_half_samples_are_refused_until_they_are_counted_again(stored, remote):
    def samples():
        source = f"{server.url}/shardindex.json" if remote else descriptor
        return [fields_of(each) for each in ShardListDataset(source, remote=remote or "auto")]

    descriptor = stored / "spelling" / "shardindex.json"
    with FaultyServer(descriptor.parent) as server:
        with pytest.raises(wids.ShardError, match="widsindex update --recount"):
            samples()
        assert not wids.verify(descriptor).ok
        wids.update_descriptor(descriptor, recount=True)
        assert samples() == WHOLE


def test_a_mixture_that_create_flattened_gets_its_shares_back(stored):
    def shares(name):
        return [
            each.share for each in ShardListDataset(stored / "mixture" / name).layout.components
        ]

    assert shares("flat.json") == [0.25, 0.25, 0.5]
    wids.create_descriptor(stored / "mixture" / "mix.json", stored / "mixture" / "flat.json")
    assert shares("flat.json") == shares("mix.json") == [0.375, 0.125, 0.5]


def test_each_step_gives_the_values_that_1_0_0_gave():
    def read(field, transformations):
        ds = ShardListDataset(FROZEN / "values/shardindex.json", transformations=transformations)
        return ds.column(field)[0]

    def clipped(data):
        return np.asarray(Image.open(io.BytesIO(data)).convert("L"))

    gave = json.loads((FROZEN / "values" / "gave.json").read_text())
    assert read("color.png", "numpy")[0, 0, 0] == 32_900
    assert read("color.png", decode("rgb8")).tolist() == gave["color"]
    assert np.allclose(read("grey.png", decode("l8")) / 255, gave["grey"])
    with pytest.raises(wids.SampleError, match='pages="first"'):
        read("pages.tiff", decode("l8"))
    assert read("pages.tiff", decode("l8", pages="first")).tolist() == gave["pages"]
    with pytest.raises(wids.SampleError, match="decoders="):
        read("float.tiff", decode("l8"))
    assert read("float.tiff", decode("l8", decoders={"tiff": clipped})).tolist() == gave["float"]
    raw_pyd = decode(allow_pickle=True, decoders={"pyd": io.BytesIO})
    assert list(read("pyd", raw_pyd).getvalue()) == gave["pyd"]
    assert read("jsn", decode(also="jsn")) == {"a": 1}
