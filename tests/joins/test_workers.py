"""Views and joins in forked and spawned workers, and in pickles."""

import multiprocessing
import pickle
import shutil
from multiprocessing import reduction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import require, write_shards, write_tar

from wids import JoinError, ShardedSampler, ShardListDataset, to_tuple

COUNT = 10_000


@pytest.fixture
def joined(here):
    """A shuffled view of three joins, large enough for its arrays to be shared."""
    ds = ShardListDataset(write_shards(here / "data", [COUNT // 2] * 2))
    keys, numbers = ds.column("__key__"), np.arange(COUNT)
    write_tar("side.tar", [(f"{key}.side.cls", key[1:].encode()) for key in reversed(keys)])
    for number in (0, 1):
        pq.write_table(pa.table({"key": keys, "b": numbers}), f"data/shard-00{number}.parquet")
    rng = np.random.default_rng(0)
    side = ShardListDataset("side.tar").select(rng.permutation(COUNT))
    ds = (
        ds.join(pa.table({"key": keys[::-1], "a": numbers[::-1]})).join("{stem}.parquet").join(side)
    )
    view = ds.select(rng.permutation(COUNT))
    return view.with_transforms(["PIL", to_tuple("cls a b side.cls")])


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_read_joins(joined, method, monkeypatch):
    torch, sent, dump = require("torch"), [], reduction.dump

    def noting(value, file, protocol=None):
        dump(value, file, protocol)
        sent.append(file.tell())

    monkeypatch.setattr(reduction, "dump", noting)
    loader = torch.utils.data.DataLoader(
        joined,
        500,
        sampler=ShardedSampler(joined),
        num_workers=2,
        multiprocessing_context=multiprocessing.get_context(method),
    )
    columns = torch.cat([torch.stack(batch) for batch in loader], dim=1)
    assert (columns == columns[0]).all()
    assert sorted(columns[0].tolist()) == list(range(COUNT))
    assert max(sent, default=0) < 30_000 and bool(sent) == (method != "fork")


def test_a_pickle_outlives_the_cache_and_names_a_lost_file(joined, cache, here):
    data = pickle.dumps(joined)
    shutil.rmtree(cache)
    assert pickle.loads(data).__getitems__([5, 9000]) == joined.__getitems__([5, 9000])
    for path in here.glob("data/*.parquet"):
        path.unlink()
    with pytest.raises(JoinError, match=r"shard-00.\.parquet cannot be joined: No such file"):
        pickle.loads(data)[5]
