"""The Hugging Face Hub, by hf:// and by its https links, against a stand-in with its quotas."""

import json
import random
import time

import pytest
from helpers import finish_prefetching, require, write_shards
from hub_server import COMMIT, REPOSITORY, Hub
from side_files import write_side_file

from wids import (
    DownloadError,
    ShardListDataset,
    ShardWriter,
    create_descriptor,
    derive,
    export,
    urls,
)
from wids.writing import output, publish


@pytest.fixture
def hub(served):
    require("huggingface_hub")
    with Hub(served) as running:
        yield running


@pytest.fixture(params=["hf", "https"])
def open_on(request, hub):
    def open_dataset(name="d.json", revision="main", **options):
        if request.param == "hf":
            url, login = f"hf://{REPOSITORY}@{revision}", hub.options
        else:
            url, login = hub.link(revision), {"headers": {"authorization": "Bearer hf_test"}}
        return ShardListDataset(f"{url}/{name}", storage_options=login, **options)

    return open_dataset


@pytest.mark.parametrize("kind", ["stats", "hfutils"])
def test_other_tools_files_count_shards_and_a_commit_is_counted_once(open_on, hub, served, kind):
    for shard in served.glob("*.tar"):
        write_side_file(shard, kind)
    ds = open_on("shard-{000..003}.tar", COMMIT)
    assert (len(ds), ds.get_stats().downloads) == (200, 0)
    hub.log.clear()
    assert len(open_on("shard-{000..003}.tar", COMMIT)) == 200 and not hub.log


def read_shuffled(ds, batch_size=16):
    order = random.Random(0).sample(range(len(ds)), len(ds))
    for start in range(0, len(ds), batch_size):
        indices = order[start : start + batch_size]
        assert [sample[".cls"] for sample in ds.__getitems__(indices)] == indices
    finish_prefetching()


@pytest.mark.parametrize("remote", ["auto", "range"])
def test_an_epoch_resolves_each_file_once(hub, open_on, remote):
    read_shuffled(open_on(remote=remote))
    assert hub.calls["resolvers"] <= 2 + 4 + 4 and not hub.calls["api"]
    assert all(request.headers["authorization"] == "Bearer hf_test" for request in hub.log)
    assert not any("authorization" in map(str.lower, request.headers) for request in hub.cdn.log)


def test_workers_use_what_earlier_ones_resolved(hub, open_on):
    data = require("torch.utils.data")
    loader = data.DataLoader(open_on(remote="range", fields="cls"), 20, True, num_workers=2)
    list(loader)
    hub.calls.clear()
    assert sorted(label for batch in loader for label in batch[".cls"].tolist()) == list(range(200))
    assert not hub.calls


def test_an_expired_signature_is_renewed_once_for_each_shard(hub, open_on):
    ds = open_on(remote="range")
    for _ in range(5):
        read_shuffled(ds, 100)
        hub.cdn.expire()
    assert hub.calls["resolvers"] == 2 + 4 + 5 * 4 and ds.get_stats().retries == 0


@pytest.mark.parametrize("single_use, downloads", [(False, 0), (True, 1)])
def test_auto_downloads_sooner_where_each_range_takes_a_resolve(
    hub, open_on, single_use, downloads
):
    hub.cdn.single_use = single_use
    ds = open_on()
    assert [ds[index][".cls"] for index in range(0, 35, 5)] == list(range(0, 35, 5))
    finish_prefetching()
    assert ds.get_stats().downloads == downloads


def test_a_spent_quota_is_waited_out_as_ratelimit_says(hub, open_on):
    hub.quotas["resolvers"], hub.window_seconds = 3, 0.9
    began = time.monotonic()
    assert open_on(remote="range")[7][".cls"] == 7
    assert hub.calls["over quota"] <= time.monotonic() - began


def test_hundreds_of_shards_take_no_api_call(hub, served):
    write_shards(served / "many", [1] * 400)
    create_descriptor(served / "many", served / "many" / "d.json")
    url = f"hf://{REPOSITORY}@{COMMIT}/many/d.json"
    read_shuffled(ShardListDataset(url, storage_options=hub.options), 64)
    assert set(hub.calls) == {"resolvers"}


@pytest.mark.parametrize("name", ["d.json", "shard-00{0..3}.tar"])
def test_a_cached_commit_takes_no_request(hub, open_on, name):
    read_shuffled(open_on(name, COMMIT, remote="download"))
    hub.log.clear(), hub.cdn.log.clear()
    read_shuffled(open_on(name, COMMIT, remote="download"))
    assert not hub.log and not hub.cdn.log


def test_a_listing_is_paged_and_that_of_a_commit_is_kept(hub, served):
    for number in range(1100):
        (served / f"a{number}.txt").touch()
    for _ in range(2):
        ds = ShardListDataset(f"hf://{REPOSITORY}@{COMMIT}/*.tar", storage_options=hub.options)
        assert (len(ds), hub.calls["api"]) == (200, 2)


@pytest.mark.parametrize("name", ["/d.json", "/*.tar", "/**/*.tar", "/", ""])
@pytest.mark.parametrize("how", ["variable", "outage"])
def test_a_warm_cache_works_offline(hub, name, how, monkeypatch):
    def open_dataset(name):
        url = f"hf://{REPOSITORY}{name}"
        return ShardListDataset(url, storage_options=hub.options, remote="download")

    read_shuffled(open_dataset(name))
    hub.log.clear()
    if how == "outage":
        hub.__exit__()
    else:
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        with pytest.raises(DownloadError, match="HF_HUB_OFFLINE"):
            open_dataset("/other.json")
    read_shuffled(open_dataset(name))
    assert not hub.log


def test_a_call_that_is_never_answered_is_made_again(hub, monkeypatch):
    monkeypatch.setenv("WIDS_TIMEOUT", "0.3")
    seen = set()

    def silent_once(request):
        kind = request.path.split("/")[5 if request.path.startswith("/api/") else 4]
        if kind in ("tree", "resolve", "commit") and kind not in seen:
            seen.add(kind)
            return "silent"
        return None

    hub.fault = silent_once
    folder = f"hf://{REPOSITORY}"
    spec = create_descriptor(f"{folder}/*.tar", f"{folder}/new.json", storage_options=hub.options)
    assert len(spec["shardlist"]) == 4 and len(seen) == 3


def test_a_private_repository_names_the_token(hub):
    with pytest.raises(DownloadError, match=r"401.*HF_TOKEN.*Invalid username") as raised:
        ShardListDataset("hf://datasets/org/private/d.json", storage_options=hub.options)
    assert "hf_test" not in str(raised.value)


def test_publishing_takes_two_commits_and_spreads_many_indexes(hub, served, monkeypatch):
    monkeypatch.setattr(publish, "_MAX_INDEXES_IN_FOLDER", 20)
    write_shards(served / "many", [1] * 30)
    folder = f"hf://{REPOSITORY}/many"
    create_descriptor(folder, f"{folder}/d.json", storage_options=hub.options)
    assert hub.calls["commits"] == 2
    assert len(list(served.glob("many/.wids/??/*.idx"))) == 30
    read_shuffled(ShardListDataset(f"{folder}/d.json", storage_options=hub.options, remote="range"))


def write_to(hub, keys, error=None, **options):
    pattern = f"hf://{REPOSITORY}/out/%03d.tar"
    with ShardWriter(pattern, maxcount=1, storage_options=hub.options, **options) as writer:
        for key in keys:
            writer.write({"__key__": f"k{key}", "cls": key})
        if error:
            raise error


@pytest.fixture(params=["git", "lfs"])
def uploads(request, hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
    hub.large_extensions = (".tar",) * (request.param == "lfs")


def test_a_writer_commits_many_shards_at_once(hub, uploads, monkeypatch):
    write_to(hub, range(5))
    assert hub.calls["commits"] == 3  # the shards, their indexes and the descriptor
    monkeypatch.setattr(output, "_COMMIT_FILES", 2)
    write_to(hub, range(5, 8), append=True)
    assert hub.calls["commits"] == 3 + 4
    ds = ShardListDataset(f"hf://{REPOSITORY}/out/shardindex.json", storage_options=hub.options)
    assert ds.column("cls") == list(range(8))


def test_a_failed_writer_commits_its_whole_shards_unless_it_appends(hub, uploads, served):
    with pytest.raises(ZeroDivisionError):
        write_to(hub, range(3), ZeroDivisionError)
    with pytest.raises(ZeroDivisionError):
        write_to(hub, range(3, 6), ZeroDivisionError, append=True, descriptor=None)
    assert sorted(path.name for path in served.glob("out/*")) == ["000.tar", "001.tar"]
    assert hub.calls["commits"] == 1


def test_many_local_indexes_are_spread_too_and_still_cleared_away(tmp_path, monkeypatch):
    monkeypatch.setattr(publish, "_MAX_INDEXES_IN_FOLDER", 2)
    for count in (1, 2):
        write_shards(tmp_path, [count] * 3)
        create_descriptor(tmp_path, tmp_path / "d.json", overwrite=True)
    named = {entry["index"] for entry in json.loads((tmp_path / "d.json").read_text())["shardlist"]}
    assert {path.relative_to(tmp_path).as_posix() for path in tmp_path.glob(".wids/*/*")} == named


@pytest.mark.parametrize(
    "url, parts",
    [
        ("hf://datasets/o/n/a/b.tar", ("dataset", "o/n", "main", "a/b.tar")),
        ("hf://o/n@v%2F1/a@b.tar", ("model", "o/n", "v/1", "a@b.tar")),
        ("hf://datasets/o/n@refs/pr/3/a.tar", ("dataset", "o/n", "refs/pr/3", "a.tar")),
        ("hf://buckets/o/n/a.tar", None),
    ],
)
def test_what_a_url_names(url, parts):
    assert urls.hub_path(url) == parts


def test_derive_and_export_from_and_onto_the_hub(hub):
    folder = f"hf://{REPOSITORY}"
    view = ShardListDataset(f"{folder}/d.json", storage_options=hub.options).select([60, 1])
    for _ in range(2):  # then it resumes
        side = derive(view, lambda sample: {"twice.cls": 2 * sample[".cls"]}, f"{folder}/side")
    assert export(view.join(side), f"{folder}/out/%d.tar").column("twice.cls") == [120, 2]
