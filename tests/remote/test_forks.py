"""Forks while other threads are in wids. Each trial is a new process that has read nothing yet."""

import json
import os

import pytest
from helpers import require, run_python
from hub_server import REPOSITORY, Hub
from servers import FaultyServer
from store_servers import Azure

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")

STARTS = int(os.environ.get("WIDS_TEST_STARTS", 3))

TRIALS = """
import faulthandler, os, random, sys, tempfile, threading, time, traceback
from torch.utils.data import DataLoader
import wids

descriptor, base, starts = sys.argv[1], sys.argv[2], int(sys.argv[3])

def dataset():
    return wids.ShardListDataset(descriptor, base=base, fields="cls", cache_dir=tempfile.mkdtemp())

def loader(ds, **options):
    return DataLoader(ds, 50, num_workers=2, collate_fn=list, timeout=30, **options)

def labels(batches):
    return sorted(sample[".cls"] for batch in batches for sample in batch)

{trial}

for start in range(starts):
    if not (pid := os.fork()):
        try:
            faulthandler.dump_traceback_later(60, exit=True)
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as tempfile.tempdir:
                trial()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0, f"start {{start}} failed"
"""

ZIPPED = """
def trial():
    loaders = [loader(ds, sampler=wids.ShardedSampler(ds)) for ds in (dataset(), dataset())]
    for batches in zip(*zip(*loaders)):
        assert labels(batches) == list(range(200))
"""

FIRST_READ_ON_A_THREAD = """
def trial():
    ds = dataset()
    threading.Thread(target=lambda: ds[{item}], daemon=True).start()
    time.sleep(random.uniform(0, 0.1))
    assert labels(loader(ds, sampler=[{item}, {item}])) == [70, 70]
"""


def run_trials(trial, served, base, **options):
    require("torch")
    program = TRIALS.format(trial=trial)
    run_python(program, served / "d.json", base, STARTS, timeout=60 + 20 * STARTS, **options)


def test_two_zipped_loaders(served, server):
    run_trials(ZIPPED, served, server.url)


def test_two_zipped_loaders_on_the_hub(served):
    require("huggingface_hub")
    with Hub(served, resolves=10**6) as hub:
        run_trials(ZIPPED, served, f"hf://{REPOSITORY}", env=os.environ | {"HF_ENDPOINT": hub.url})


@pytest.mark.parametrize("item", ["70", "'s000070'"])
def test_a_fork_during_the_first_read(served, item):
    with FaultyServer(served, latency=0.05) as server:
        run_trials(FIRST_READ_ON_A_THREAD.format(item=item), served, server.url)


@pytest.mark.parametrize("scheme", ["http", "az"])
def test_a_child_that_exits_normally_neither_hangs_nor_harms_its_parent(served, scheme):
    require("adlfs")
    with (Azure if scheme == "az" else FaultyServer)(served) as server:
        url, options = ("az://box", server.options) if scheme == "az" else (server.url, {})
        run_python(
            """
            import json, os, signal, sys, wids
            options = {"storage_options": json.loads(sys.argv[2]), "remote": "range"}
            ds = wids.ShardListDataset(sys.argv[1] + "/d.json", **options)
            ds[0]
            if not os.fork():
                signal.alarm(20)
                sys.exit(ds[1][".cls"] != 1)
            assert os.wait()[1] == 0 and ds[2][".cls"] == 2 and not ds.get_stats().retries
            """,
            url,
            json.dumps(options),
        )


def test_a_fork_does_not_wait_for_downloads(served):
    with FaultyServer(served, bytes_per_second=50_000) as server:
        run_python(
            """
            import os, sys, time, wids
            ds = wids.ShardListDataset(sys.argv[1] + "/d.json", remote="download")
            ds.prefetch(range(200))
            while ds.get_stats().bytes < 50_000:
                time.sleep(0.01)
            began = time.monotonic()
            for _ in range(5):
                os.waitpid(os.fork() or os._exit(0), 0)
            assert time.monotonic() - began < 1 and not ds.get_stats().downloads
            """,
            server.url,
        )
