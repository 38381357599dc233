"""Tar files that other programs wrote. They live outside the project, under their own licences."""

import hashlib
import io
import json
import os
from pathlib import Path

import pytest
from helpers import fields_of, from_environment

from wids import MMIndexedTar, ShardError, ShardListDataset
from wids.tar.compression import compression_of, decompress

_FOLDER = os.environ.get("WIDS_TAR_CORPUS")
EXPECTED = json.loads(Path(_FOLDER, "expected.json").read_text()) if _FOLDER else {"absent": {}}


@pytest.fixture
def files():
    return from_environment("WIDS_TAR_CORPUS", "a folder with files/ and expected.json") / "files"


@pytest.mark.parametrize("name", EXPECTED)
def test_lists_exactly_what_other_tars_list(files, name):
    expected, source = EXPECTED[name], files / name
    if expected["compression"]:
        data = source.read_bytes()
        source = io.BytesIO(b"".join(decompress(io.BytesIO(data), compression_of(data), len(data))))
    if expected["status"] == "truncated":
        with pytest.raises(ShardError, match="cut"):
            MMIndexedTar(source)
        return
    found = [
        (name.encode(errors="surrogateescape").hex(), len(data), hashlib.sha256(data).hexdigest())
        for name, data in MMIndexedTar(source)
    ]
    members = expected.get("members_ignore_zeros", expected["members"])
    assert found == [(each["name_hex"], each["size"], each["sha256"]) for each in members]


@pytest.mark.parametrize(
    "name", [n for n in EXPECTED if n.startswith(("wds-writer", "webdataset", "gnutar", "absent"))]
)
def test_real_shards_give_every_member_as_a_field(files, name):
    expected = EXPECTED[name]
    hashes = {each["name_hex"]: each["sha256"] for each in expected["members"]}
    hashes |= {each["name_hex"]: hashes[each["target_hex"]] for each in expected["symlinks"]}
    found = {
        (sample["__key__"] + field).encode(errors="surrogateescape").hex(): hashlib.sha256(
            data
        ).hexdigest()
        for sample in ShardListDataset(files / name, transformations=None)
        for field, data in fields_of(sample).items()
    }
    assert found == hashes


def test_webdatasets_own_samples_decode(files):
    assert ShardListDataset(files / "webdataset__sample.tgz")[0][".png"].size > (0, 0)
    assert ShardListDataset(files / "webdataset__mpdata.tar")[0][".mp"]
    assert ShardListDataset(files / "webdataset__compressed.tar")[0][".txt.gz"] == "hello\n"
