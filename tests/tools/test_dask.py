import os
from pathlib import Path

import pytest
from tools.making import load

import wids

distributed = pytest.importorskip("distributed")


def test_a_cluster_gives_what_threads_give(described, scheduler_address):
    with distributed.Client(scheduler_address) as client:
        executor = client.get_executor()
        with distributed.get_task_stream(client) as tasks:
            wids.create_descriptor("data", "data/dask.json", executor=executor, cache_dir="fresh")
        assert load("data/dask.json") == load(described)
        assert len(tasks.data) == 3
        assert wids.verify(described, decode=True, executor=executor).findings == []

        os.truncate("data/shard-000.tar", 700)
        Path("data/shard-002.tar").write_bytes(Path("data/shard-001.tar").read_bytes())
        report = wids.verify(described, decode=True, executor=executor)
        assert report == wids.verify(described, decode=True)
        assert {"unreadable", "md5sum", "repeated-key"} <= {f.kind for f in report.findings}
        with pytest.raises(wids.ShardError, match=r"shard-000\.tar"):
            wids.create_descriptor("data", "data/dask.json", executor=executor)
