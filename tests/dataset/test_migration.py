"""Beside wids 0.1.11, on shards from WebDataset's own writer."""

import io
import os
import pickle
import re

import numpy as np
import pytest
from helpers import ROOT, from_environment, run_python, write_json

from wids import ShardListDataset, decode


def comparable(sample):
    """Without `__dataset__`, which is None in wids 0.1.11."""
    return [
        (name, value.getvalue() if isinstance(value, io.BytesIO) else np.asarray(value).tolist())
        for name, value in sample.items()
        if name != "__dataset__"
    ]


def test_the_page_maps_every_name_in_the_modules_that_programs_import():
    old = from_environment("WIDS_OLD", "a folder made by `pip install --target ... wids==0.1.11`")
    page = (ROOT / "docs" / "migration.md").read_text("utf-8")
    source = "".join((old / "wids" / name).read_text() for name in ("wids.py", "wids_decode.py"))
    names = re.findall(r"^(?:def|class) (\w+)", source, re.M)
    assert len(names) > 20 and [name for name in names if f"`{name}" not in page] == []

    split = re.search(r"`(re\.fullmatch.*?)`", page)[1]
    assert eval(split, {"re": re, "name": "v1.0/a.seg.png"}) == ("v1.0/a", ".seg.png")
    sample = {"note": b"1", ".cls": io.BytesIO(b"1"), ".jpg": io.BytesIO(b"raw")}
    decoded = decode(decoders={"jpg": io.BytesIO})(sample)
    assert (decoded["note"], decoded[".cls"], decoded[".jpg"].read()) == (b"1", 1, b"raw")


def test_samples_are_equal_in_order_keys_and_values(tmp_path):
    old = from_environment("WIDS_OLD", "a folder made by `pip install --target ... wids==0.1.11`")
    webdataset = pytest.importorskip("webdataset")
    rng = np.random.default_rng(0)
    with webdataset.ShardWriter(str(tmp_path / "s-%d.tar"), maxcount=7, verbose=0) as writer:
        for n in range(20):
            pixels = rng.integers(0, 256, (24, 32, 3), np.uint8)
            sample = {"__key__": f"dir/{n * 7 % 20}", "cls": n, "txt": f"é {n}\n", "bin": b"\0"}
            sample |= {"json": {"n": [n, None]}, "npy": pixels[0], "seg.png": pixels, "jpg": pixels}
            writer.write(sample | ({"txt.gz": "packed"} if n % 3 else {}))
    shards = [{"url": f"s-{n}.tar", "nsamples": count} for n, count in enumerate([7, 7, 6])]
    descriptor = write_json(tmp_path / "d.json", {"wids_version": 1, "shardlist": shards})
    choices = ["PIL", "numpy", []]
    run_python(
        f"""
        import pickle, sys, wids
        assert wids.__version__ == "0.1.11"
        datasets = [
            wids.ShardListDataset("{descriptor}", localname=str, transformations=choice)
            for choice in {choices}
        ]
        pickle.dump([[ds[i] for i in range(len(ds))] for ds in datasets], open("old.pkl", "wb"))
        """,
        env=os.environ | {"PYTHONPATH": str(old)},
        cwd=tmp_path,
    )
    for choice, theirs in zip(
        choices, pickle.loads((tmp_path / "old.pkl").read_bytes()), strict=True
    ):
        ours = ShardListDataset(descriptor, transformations=choice)
        assert list(map(comparable, ours)) == list(map(comparable, theirs))
