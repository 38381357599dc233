"""Range reads, `remote="auto"`, and prefetching."""

import json
import random
import threading

import pytest
from helpers import cached_shards, finish_prefetching, run_python, text_of, write_json, write_tar
from servers import FaultyServer

from wids import DownloadError, ShardError, ShardListDataset, WidsError, create_descriptor


def dataset(server, **options):
    return ShardListDataset(f"{server.url}/d.json", **options)


def sent(server):
    return [request.sent for request in server.shard_requests()]


def test_one_request_a_sample_and_neighbours_merged(server):
    ds = dataset(server, remote="range")
    assert (ds[7][".txt"], len(sent(server))) == (text_of(7, 20_000), 1)
    assert [sample[".cls"] for sample in ds.__getitems__([22, 20, 21, 20, 40])] == [
        22,
        20,
        21,
        20,
        40,
    ]
    assert len(sent(server)) == 3
    stats = ds.get_stats()
    assert (stats.requests, stats.bytes) == (len(server.log), sum(r.sent for r in server.log))


def test_only_the_wanted_fields_travel(tmp_path):
    write_tar(tmp_path / "x.tar", [("a.json", b"[1]"), ("a.mp4", bytes(8 << 20)), ("a.txt", b"t")])
    create_descriptor(tmp_path, tmp_path / "d.json")
    with FaultyServer(tmp_path) as server:
        assert dataset(server, fields="json txt")[0][".json"] == [1]
        assert sorted(sent(server)) == [513, 515]


class Subclass(ShardListDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)


@pytest.mark.parametrize("kind", [ShardListDataset, Subclass])
def test_a_batchs_requests_are_in_flight_together(server, kind):
    together = threading.Barrier(20, timeout=20)
    server.fault = lambda request: (request.range and together.wait() and None) or None
    samples = kind(f"{server.url}/d.json", remote="range").__getitems__(range(0, 200, 10))
    assert [sample[".cls"] for sample in samples] == list(range(0, 200, 10))
    assert len(sent(server)) == 20


def test_queries_need_only_the_indexes(server):
    ds = dataset(server, remote="download")
    assert (ds.index_of("s000150"), len(ds.having("txt")), len(ds.column("__key__"))) == (
        150,
        200,
        200,
    )
    assert not sent(server)


@pytest.mark.parametrize("fault", ["flip", "cut", 503])
def test_a_damaged_reply_is_fetched_again(server, fault):
    server.faults = [fault]
    ds = dataset(server, remote="range")
    assert (ds[7][".txt"], ds.get_stats().retries) == (text_of(7, 20_000), 1)


def test_without_md5_the_headers_still_vouch(server, served):
    create_descriptor(served, served / "d2.json", md5=False)
    (served / "shard-000.tar").write_bytes((served / "shard-001.tar").read_bytes())
    with pytest.raises(ShardError, match="not the one that was indexed"):
        ShardListDataset(f"{server.url}/d2.json", remote="range")[7]
    assert ShardListDataset(f"{server.url}/d2.json")[7]["__key__"] == "s000057"


def test_a_server_that_ignores_ranges(server):
    server.fault = lambda request: "no-range"
    with pytest.raises(DownloadError, match=r'ignores range requests.*remote="auto"'):
        dataset(server, remote="range")[7]
    assert dataset(server)[7][".cls"] == 7


@pytest.mark.parametrize("trouble", ["absent", "damaged", "swapped", "unnamed"])
def test_without_a_usable_index_auto_downloads_and_range_explains(server, served, trouble):
    spec = json.loads((served / "d.json").read_text())
    first, second = spec["shardlist"][:2]
    if trouble == "absent":
        (served / first["index"]).unlink()
    elif trouble == "damaged":
        (served / first["index"]).write_bytes((served / first["index"]).read_bytes()[:-8])
    else:
        first["index"] = second["index"] if trouble == "swapped" else None
    write_json(served / "d.json", spec)
    with pytest.raises(WidsError, match=r"\.idx|widsindex create"):
        dataset(server, remote="range")[7]
    assert (dataset(server)[7][".cls"], server.downloads()) == (7, ["/shard-000.tar"])


def test_an_index_made_for_another_grouping_is_not_used(server):
    assert (
        dataset(server, key_dot="last")[0][".cls"] == dataset(server, rename=str)[50][".cls"] - 50
    )
    assert len(server.downloads()) == 2


def test_auto_moves_to_a_download_once_that_is_cheaper(server):
    ds = dataset(server)
    for index in range(0, 50, 10):
        ds[index]
    finish_prefetching()
    assert not server.downloads()
    for index in range(20):
        ds[index]
    finish_prefetching()
    assert server.downloads() == ["/shard-000.tar"]
    server.log.clear()
    assert ds.column("cls", range(50)) == list(range(50)) and not server.log


def test_auto_stays_with_ranges_where_the_working_set_cannot_fit(server, shard_bytes):
    ds = dataset(server, cache_size=2.5 * shard_bytes)
    order = random.Random(0).sample(range(200), 200)
    ds.prefetch(order)
    assert [ds[index][".cls"] for index in order] == order
    finish_prefetching()
    assert not server.downloads()


def test_prefetch_downloads_what_will_be_read_densely(server):
    ds = dataset(server)
    ds.select(range(200)).prefetch([*range(50, 100), 150])
    finish_prefetching()
    assert [request.path for request in server.shard_requests()] == ["/shard-001.tar"]
    assert (ds[60][".cls"], len(sent(server))) == (60, 1)


@pytest.mark.parametrize(
    "options", [{"remote": "range"}, {"fields": "cls", "cache_size": 0}], ids=str
)
def test_prefetch_downloads_nothing_against_the_options(server, options):
    dataset(server, **options).prefetch(range(200))
    finish_prefetching()
    assert not sent(server)


def test_prefetch_stays_within_the_limit_and_keeps_what_comes_first(server, shard_bytes, cache):
    ds = dataset(server, remote="download", cache_size=2.5 * shard_bytes)
    ds.prefetch(range(100))
    finish_prefetching()
    ds.prefetch(range(100, 200))
    finish_prefetching()
    assert (len(cached_shards(cache)), ds.get_stats().evictions) == (2, 0)
    ds.prefetch([])
    ds.prefetch(range(100, 200))
    finish_prefetching()
    assert (len(cached_shards(cache)), ds.get_stats().evictions) == (2, 2)


def test_prefetch_never_raises(server):
    server.faults = [404] * 4
    ds = dataset(server, remote="download")
    for indices in (range(200), [10**9], ["key"], None):
        ds.prefetch(indices)
    finish_prefetching()
    assert ds[0][".cls"] == 0


def test_workers_that_fork_during_a_prefetch(served, shard_bytes):
    data = pytest.importorskip("torch").utils.data
    with FaultyServer(served, bytes_per_second=2 * shard_bytes) as server:
        ds = dataset(server, remote="download")
        ds.prefetch(range(200))
        loader = data.DataLoader(ds, 10, num_workers=2, multiprocessing_context="fork")
        assert [label for batch in loader for label in batch[".cls"].tolist()] == list(range(200))
        assert len(server.downloads()) == 4


def test_a_column_by_range_while_another_thread_maps_the_shard(server):
    ds = dataset(server)

    def download_meanwhile(request):
        if request.range and not server.downloads():
            dataset(server, remote="download")[0]
            ds[1]

    server.fault = download_meanwhile
    assert ds.column("cls", [0]) == [0]
    assert ds.column("cls", [0, 20, 49]) == [0, 20, 49]


def test_prefetch_never_holds_up_exit(served):
    with FaultyServer(served, bytes_per_second=1000) as server:  # twenty minutes a shard
        result = run_python(
            """
            import sys, time
            from wids import ShardListDataset
            ds = ShardListDataset(sys.argv[1], remote="download")
            ds.prefetch(range(200))
            while ds.get_stats().requests < 5:
                time.sleep(0.01)
            """,
            f"{server.url}/d.json",
        )
    assert result.stderr == ""
