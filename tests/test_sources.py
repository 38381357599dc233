"""What every `Source` must do: give the bytes that the index describes, or an error."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from helpers import tar_bytes, write_tar
from servers import FaultyServer

from wids import ShardListDataset, WidsError, create_descriptor
from wids.rows.locate import locate
from wids.sources.mapped import MappedSource
from wids.sources.positional import PositionalSource
from wids.sources.ranged import RangedSource
from wids.sources.source import StaleError

SIZES = [0, 1, 12, 13, 511, 512, 513, 5000, 40_000, 3]
MEMBERS = [(f"k{n:02}.bin", bytes([n + 1]) * size) for n, size in enumerate(SIZES)]
DATA = [data for _, data in MEMBERS]


@dataclass
class Opened:
    """A shard whose source is used directly, so that nothing looks at its file beforehand."""

    path: Path
    shard: object
    hashes_data: bool

    def read(self, rows):
        return self.shard.source.read([span for row in rows for span in self.shard.spans(row)])

    def gather(self, rows, method="gather"):
        table = locate([self.shard] * len(rows), np.array(rows), None).table
        return getattr(self.shard.source, method)([self.shard.source] * len(rows), table)

    def overwrite(self, members):
        """In place, as `rsync --inplace` does."""
        data = tar_bytes(members)
        assert len(data) == self.path.stat().st_size
        with open(self.path, "r+b") as file:
            file.write(data)


@pytest.fixture(
    params=[
        *((kind, index) for kind in ("map", "read") for index in ("scan", "headers", "data")),
        *(("range", index) for index in ("headers", "data")),
    ],
    ids="-".join,
)
def opened(request, tmp_path):
    kind, index = request.param
    name = path = write_tar(tmp_path / "x.tar", MEMBERS)
    if index != "scan":
        create_descriptor(path, name := tmp_path / "d.json", md5=index == "data")
    with FaultyServer(tmp_path) as server:
        if kind == "range":
            ds = ShardListDataset(f"{server.url}/d.json", remote="range")
        else:
            ds = ShardListDataset(name, io=kind)
        (shard,) = ds.sample_rows.each_shard()
        classes = {"map": MappedSource, "read": PositionalSource, "range": RangedSource}
        assert type(shard.source) is classes[kind]
        yield Opened(path, shard, index == "data")


ways = pytest.mark.parametrize("way", [Opened.read, Opened.gather])


def assert_refused(way, opened, rows):
    with pytest.raises(StaleError) as raised:
        way(opened, rows)
    cause = raised.value.causes[opened.shard.source]
    assert isinstance(cause, WidsError) and "x.tar" in str(cause)


@ways
def test_any_spans_in_any_order(opened, way):
    for rows in ([0], [9], [7, 2, 2, 8, 0], [0, 1, 2, 3, 4, 5, 6, 9] * 20):
        values = way(opened, rows)
        assert values == [DATA[row] for row in rows] and {*map(type, values)} == {bytes}
    assert not opened.shard.source.has_changed()


def test_advice_changes_no_result(opened):
    opened.gather([8, 3], "advise")
    assert [opened.read([row]) for row in (3, 3, 1, 8)] == [[DATA[row]] for row in (3, 3, 1, 8)]


@ways
@pytest.mark.parametrize(
    "member",
    [("k30.bin", DATA[3]), ("k03.dat", DATA[3]), ("k03.binx", DATA[3]), ("k03.bin", b"\4" * 14)],
    ids=["a key with the same checksum", "another field", "a longer field", "another size"],
)
def test_another_member_in_its_place(opened, way, member):
    opened.overwrite([*MEMBERS[:3], member, *MEMBERS[4:]])
    assert_refused(way, opened, [1, 3])


@ways
def test_other_data_under_the_same_header(opened, way):
    opened.overwrite([*MEMBERS[:3], ("k03.bin", b"n" * 13), *MEMBERS[4:]])
    if opened.hashes_data or isinstance(opened.shard.source, PositionalSource):
        assert_refused(way, opened, [3])
    else:
        with suppress(StaleError):  # a slow copy ends with a look at the file
            assert way(opened, [3]) == [b"n" * 13]


@ways
def test_a_file_that_shrank(opened, way):
    os.truncate(opened.path, 2048)
    if isinstance(opened.shard.source, MappedSource):
        assert opened.shard.source.has_changed()  # which is why readers ask before they touch it
    else:
        assert_refused(way, opened, [8])


def test_it_works_in_a_forked_child(opened):
    assert opened.read([7]) == [DATA[7]]
    if not (child := os.fork()):
        try:
            os._exit(opened.gather([8, 7]) != [DATA[8], DATA[7]])
        finally:
            os._exit(2)
    assert (os.waitpid(child, 0)[1], opened.read([8])) == (0, [DATA[8]])
