"""Remote shards with other tools' counts and offsets beside them."""

import json
import os
import random
import shutil
import tarfile

import pytest
from helpers import ROOT, fields_of, link, require, write_shards, write_tar
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import FaultyServer
from side_files import KINDS, OFFSET_KINDS, side_file, write_side_file

from wids import ShardError, ShardListDataset, WidsError
from wids.hints import formats

REAL = ROOT / "tests" / "fixtures" / "hints"
REAL_FILES = {
    "stats": "00000_stats.json",
    "hfutils": "hfutils.json",
    "webshart": "webshart.json",
    "dali": "dali.idx",
    "energon": "energon.idx",
}
PARSERS = formats.COUNTS | formats.OFFSETS


def with_side_files(folder, kind, counts=(40, 30, 20)):
    shards = [folder / os.path.basename(e["url"]) for e in write_shards(folder, counts, 3000)]
    for shard in shards:
        write_side_file(shard, kind)
    return shards


def remote(server, names="shard-{000..002}.tar", **options):
    return ShardListDataset(f"{server.url}/{names}", transformations=None, **options)


def contents(ds):
    return [(sample["__key__"], fields_of(sample)) for sample in ds]


def truth(shards, **options):
    return contents(ShardListDataset(shards, transformations=None, **options))


@pytest.mark.parametrize("kind", REAL_FILES)
def test_the_files_of_the_real_tools_serve(server, folder, kind, caplog):
    shard = folder / "00000.tar"
    shutil.copy(REAL / shard.name, shard)
    shutil.copy(REAL / REAL_FILES[kind], side_file(shard, kind))
    ds = remote(server, shard.name, remote="range" if kind in OFFSET_KINDS else "auto")
    assert (len(ds), server.downloads()) == (5, [])
    assert contents(ds) == truth(shard)
    assert len(server.downloads()) == (kind not in OFFSET_KINDS) and not caplog.text


@pytest.mark.parametrize("tool, name", [("nemo", "00000.tar"), ("lhotse", "pairs.tar")])
def test_offsets_that_end_with_the_size_of_the_file_serve(server, folder, tool, name, caplog):
    shard = shutil.copy(REAL / name, folder / name)
    shutil.copy(REAL / f"{tool}.idx", side_file(shard, "energon"))
    ds = remote(server, name)
    assert (len(ds), server.downloads()) == (5, [])
    assert contents(ds) == truth(shard) and not caplog.text


@pytest.mark.parametrize("kind", REAL_FILES)
def test_the_imitations_say_what_the_real_tools_say(tmp_path, kind):
    path = write_side_file(shutil.copy(REAL / "00000.tar", tmp_path / "00000.tar"), kind)
    parse = PARSERS[path.name.removeprefix("00000")]
    assert repr(parse(path.read_bytes())) == repr(parse((REAL / REAL_FILES[kind]).read_bytes()))


@pytest.mark.parametrize("kind", KINDS)
def test_hints_are_looked_for_once_and_no_shard_is_downloaded(server, folder, kind):
    with_side_files(folder, kind, [3] * 40)
    ds = remote(server, "shard-{000..039}.tar")
    assert (ds.lengths, server.downloads()) == ([3] * 40, [])
    assert sum(request.status == 404 for request in server.log) <= 9
    per_shard = {"sizes": 0, "stats": 1}.get(kind, 2)
    assert len(server.log) <= 40 * per_shard + 17


@pytest.mark.parametrize("kind", OFFSET_KINDS)
def test_workers_read_by_range_and_do_not_look_again(server, folder, kind):
    data = require("torch.utils.data")
    shards = with_side_files(folder, kind)
    ds = remote(server, remote="range")
    server.log.clear()
    loader = data.DataLoader(ds, 16, num_workers=2, collate_fn=contents)
    assert [sample for batch in loader for sample in batch] == truth(shards)
    assert {request.status for request in server.log} <= {200, 206} and not server.downloads()


@pytest.mark.parametrize("kind", KINDS)
def test_a_warm_cache_counts_offline(folder, kind):
    with_side_files(folder, kind)
    with FaultyServer(folder) as server:
        remote(server)
    assert remote(server).lengths == [40, 30, 20]


def test_offsets_are_not_fetched_again_to_count(server, folder):
    shards = with_side_files(folder, "hfutils")
    remote(server)
    server.log.clear()
    assert len(remote(server)) == 90
    assert "/shard-001.json" not in [request.path for request in server.log]
    write_shards(folder, [40, 10], 3000)
    write_side_file(shards[1], "hfutils")
    assert remote(server).lengths == [40, 10, 20]


@pytest.mark.parametrize("kind", ["stats", "sizes"])
@pytest.mark.parametrize("counts", [(40, 29), (40, 31)])
def test_a_wrong_count_is_named_and_then_set_aside(server, folder, kind, counts, caplog):
    name = side_file(with_side_files(folder, kind)[1], kind).name
    write_shards(folder, counts, 3000)
    with pytest.raises(ShardError, match=rf"holds {counts[1]} samples, but {name} .* says 30"):
        remote(server, on_error="replace")[45]
    assert remote(server).lengths == [*counts, 20]
    assert f"{name} is not used" in caplog.text


@pytest.mark.parametrize("kind", ["stats", "sizes"])
def test_a_count_of_zero_hides_no_shard(server, folder, kind):
    shards = with_side_files(folder, kind)
    write_side_file(shards[1], kind, keep=lambda member: False)
    assert remote(server).lengths == [40, 30, 20]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options", [{"key_dot": "last"}, {"rename": lambda n: n.replace(".x", "_")}]
)
def test_another_grouping_is_counted_as_asked(server, folder, kind, options):
    shard = write_tar(folder / "a.tar", [(f"{n}.x{part}.txt", b"") for n in "ab" for part in "12"])
    write_side_file(shard, kind)
    ds = remote(server, "a.tar", **options)
    assert len(ds) == 4 and contents(ds) == truth(shard, **options)


def test_offsets_of_members_are_not_taken_for_samples(server, folder):
    for shard in with_side_files(folder, "energon"):
        write_side_file(shard, "energon", lambda m: not setattr(m, "name", m.name.replace(".", "")))
    assert remote(server).lengths == [40, 30, 20]


OMISSIONS = {
    "a field everywhere": lambda member: member.name.endswith("txt"),
    "one member": lambda member: member.name != "s000052.cls",
    "one sample": lambda member: not member.name.startswith("s000052"),
    "the first sample": lambda member: not member.name.startswith("s000040"),
    "the last member": lambda member: member.name != "s000069.txt",
}


@pytest.mark.parametrize("kind", ["hfutils", "dali"])
@pytest.mark.parametrize("omitted", OMISSIONS)
@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.PAX_FORMAT])
def test_what_a_hint_omits_is_not_lost(server, folder, kind, omitted, format, caplog):
    names = [
        [f"s{n:06}.{e}" for n in run for e in ("cls", "txt")] for run in (range(40), range(40, 70))
    ]
    shards = [
        write_tar(folder / f"shard-00{at}.tar", [(name, name.encode()) for name in each], format)
        for at, each in enumerate(names)
    ]
    for shard in shards:
        write_side_file(shard, kind, OMISSIONS[omitted])
    ds = remote(server, "shard-{000..001}.tar", fields="cls")
    assert ds.having("cls txt") == list(range(70))
    assert contents(ds) == truth(shards, fields="cls") and "is not used" in caplog.text


@pytest.mark.parametrize("kind", [*OFFSET_KINDS, "energon"])
def test_the_hint_of_another_shard_is_set_aside(server, folder, kind, caplog):
    shards = with_side_files(folder, kind, (40, 40, 20))
    for shard in shards[1:]:  # the second has the very same layout
        shutil.copy(side_file(shards[0], kind), side_file(shard, kind))
    assert contents(remote(server)) == truth(shards)
    assert f"{side_file(shards[2], kind).name} is not used" in caplog.text


@pytest.fixture
def swapped(folder):
    """Two samples have changed places since the hint was written, where no spot check looks."""

    def write(order):
        return write_tar(folder / "a.tar", [(f"{n:03}.txt", b"%03d" % n) for n in order])

    write_side_file(write(range(200)), "hfutils")
    write([*range(30), 31, 30, *range(32, 200)])


@pytest.mark.usefixtures("swapped")
def test_each_read_is_proved_by_its_header(server):
    with pytest.raises(ShardError, match=r"another tool.*'030.txt'.*the shard has '031.txt'"):
        remote(server, "a.tar", remote="range")[30]
    assert fields_of(remote(server, "a.tar")["030"]) == {".txt": b"030"}


@pytest.mark.usefixtures("swapped")
def test_keys_from_a_wrong_hint_do_not_outlive_its_discovery(server):
    ds = remote(server, "a.tar")
    assert ds.index_of("030") == 30 and ds.table("__key__")["__key__"][30].as_py() == "030"
    remote(server, "a.tar", remote="download")[0]
    assert fields_of(ds["030"]) == {".txt": b"030"}
    assert remote(server, "a.tar").table("__key__")["__key__"][30].as_py() == "031"


@pytest.mark.parametrize("kind", OFFSET_KINDS)
@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_folders_long_names_and_empty_members_are_read_by_range(server, folder, kind, format):
    keys = ["./a", "d/" * 60 + "b", "größe", "c" * 96]
    members = [
        (f"{key}.{field}", field.encode() * n) for key in keys for n, field in enumerate("xy")
    ]
    others = [link("d", "", tarfile.DIRTYPE), ("README", b"hello"), ("d/._b.x", b"fork")]
    shard = write_tar(folder / "a.tar", [*members[:2], *others, *members[2:]], format)
    write_side_file(shard, kind)
    assert contents(remote(server, "a.tar", remote="range")) == truth(shard)
    assert not server.downloads()


@pytest.mark.parametrize(
    "odd", [link("b.txt", "a.txt", tarfile.LNKTYPE), ("b c.txt", b"space"), ("c.cls", b"apart")]
)
@pytest.mark.parametrize("kind", ["hfutils", "dali"])
def test_members_that_a_tool_cannot_list_are_still_read(server, folder, kind, odd):
    shard = write_tar(folder / "a.tar", [("a.txt", b"a"), odd, ("d.txt", b"d"), ("c.txt", b"c")])
    write_side_file(shard, kind)
    assert contents(remote(server, "a.tar")) == truth(shard)


@pytest.mark.parametrize("kind", KINDS)
def test_bad_shards_are_skipped_though_a_hint_counts_them(server, folder, kind):
    shards = with_side_files(folder, kind)
    shards[0].unlink()
    os.truncate(shards[1], 50_000)
    assert remote(server, bad_shards="skip").lengths == [20]


@pytest.mark.parametrize("status", [403, 500])
def test_a_server_that_never_says_404_is_not_waited_for(server, folder, status):
    write_shards(folder, [2, 3, 4])
    server.fault = lambda request: None if request.path.endswith(".tar") else status
    assert len(remote(server)) == 9


def test_a_hint_is_fetched_again_after_a_passing_fault(server, folder):
    with_side_files(folder, "stats")
    faults = [503, "reset", "cut"]
    server.fault = lambda request: faults.pop() if faults and "001_" in request.path else None
    assert (len(remote(server)), server.downloads()) == (90, [])


def test_an_outage_at_the_start_does_not_hide_the_hints(server, folder):
    with_side_files(folder, "stats")
    server.fault = lambda request: 503 if len(server.shard_requests()) < 3 else None
    assert (len(remote(server)), server.downloads()) == (90, [])


@pytest.mark.parametrize("kind", ["stats", "hfutils"])
def test_hints_serve_on_an_object_store(folder, kind):
    require("s3fs")
    shards = with_side_files(folder, kind)
    with FaultyServer(folder.parent) as server:
        url, options = f"s3://{folder.name}/shard-{{000..002}}.tar", {"endpoint_url": server.url}
        ds = ShardListDataset(url, transformations=None, storage_options=options)
        assert (len(ds), ds.get_stats().downloads) == (90, 0)
        assert contents([ds[45]]) == truth(shards)[45:46]
        assert ds.get_stats().downloads == (kind == "stats")


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_hint_gives_the_right_samples_or_an_error(server, folder, kind, tmp_path):
    shard = write_tar(folder / "a.tar", [(f"{n}.{e}", b"%d" % n) for n in range(4) for e in "xy"])
    path, expected, chance = write_side_file(shard, kind), truth(shard), random.Random(0)
    sound = path.read_bytes()
    for trial in range(12):
        at = chance.randrange(len(sound))
        rest = b"" if trial % 4 == 0 else bytes([chance.choice(b"0123459x\0")]) + sound[at + 1 :]
        path.write_bytes(sound[:at] + rest)
        try:
            found = contents(remote(server, "a.tar", cache_dir=tmp_path / str(trial)))
        except WidsError as error:
            assert path.name in str(error)
        else:
            assert found == expected


HOSTILE = [
    b"",
    b"[" * 100_000,
    b'{"successes": -1, "files": {}}',
    b'{"successes": 1e400, "files": {"a.x": {"offset": 512}}}',
    b'{"successes": 4611686018427387904, "files": {"a\\u0000.x": {"offset": 512, "size": 1}}}',
    b'{"files": {"\\ud800.x": {"offset": 512, "size": 1}}}',
    b'{"files": {"a.x": {"offset": 512, "size": 9223372036854775807}}}',
    b'{"files": {"a.x": {"offset": 512, "size": 600}, "b.x": {"offset": 1024, "size": 1}}}',
    b"v1.2 1\nx 512 " + b"9" * 5001 + b" a.x\n",
    b"v1.2 999999999999999999\n\n",
    b"v1.2 1\nx -512 1 a.x\n",
    b"\xff" * 16,
]


@pytest.mark.parametrize("parse", [*PARSERS.values(), formats.parse_sizes])
def test_hostile_files_are_refused(parse):
    for data in HOSTILE:
        with pytest.raises(WidsError):
            parse(data)


@settings(max_examples=50)
@given(st.permutations(range(5)))
def test_a_listing_may_have_any_order_and_fold_in_json_members(order):
    files = {
        f"{n}.jpg": {"offset": 2048 * n + 512, "length": 1}
        | {"json_path": f"{n}.json", "json_offset": 2048 * n + 1536, "json_length": 2}
        for n in order
    }
    members = formats.parse_listing(json.dumps({"files": files}).encode()).members
    assert members.name_list() == [b"%d.%b" % (n, e) for n in range(5) for e in (b"jpg", b"json")]


def test_a_fault_for_one_hint_is_no_outage(server, folder, caplog):
    with_side_files(folder, "stats")
    server.fault = lambda request: 500 if "001_" in request.path else None
    assert (len(remote(server)), server.downloads()) == (90, ["/shard-001.tar"])
    assert "shard-001_stats.json is not used" in caplog.text


def test_a_server_that_says_500_for_404_is_asked_twice_for_a_missing_hint(server, folder):
    side_file(with_side_files(folder, "stats")[1], "stats").unlink()
    server.fault = lambda request: None if (folder / request.path[1:]).exists() else 500
    assert (len(remote(server)), server.downloads()) == (90, ["/shard-001.tar"])
    assert sum("001_" in request.path for request in server.log) <= 3  # and once in the batch


def test_an_outage_in_the_middle_does_not_hide_a_hint(server, folder):
    with_side_files(folder, "stats")
    faults = [503] * 8
    server.fault = lambda request: faults.pop() if faults and "-001" in request.path else None
    assert (len(remote(server)), server.downloads()) == (90, [])


@pytest.mark.parametrize("others_are_known", [False, True])
def test_a_rank_that_knows_better_than_a_hint_stops(server, folder, monkeypatch, others_are_known):
    shards = with_side_files(folder, "stats")
    write_shards(folder, [40, 29], 3000)
    monkeypatch.setenv("WORLD_SIZE", "2")
    ds = remote(server)
    if others_are_known:
        assert len([ds[0], ds[-1]]) == 2
    with pytest.raises(ShardError, match="holds 29 samples"):
        ds[45]
    with pytest.raises(ShardError, match=r"shard-001_stats.json .* disagree about len\(ds\)"):
        remote(server)
    write_side_file(shards[1], "stats")
    assert remote(server).lengths == [40, 29, 20]


def test_ranks_go_on_once_stale_offsets_are_deleted(server, folder, monkeypatch):
    shards = with_side_files(folder, "dali")
    write_side_file(shards[1], "dali", lambda member: not member.name.startswith("s000069"))
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ShardError, match="holds 30 samples"):
        remote(server)[45]
    with pytest.raises(ShardError, match=r"shard-001.idx .* disagree"):
        remote(server)
    side_file(shards[1], "dali").unlink()
    assert remote(server).lengths == [40, 30, 20]


def test_hints_that_contradict_each_other_are_named_under_ranges(server, folder):
    shards = with_side_files(folder, "stats")
    write_shards(folder, [40, 29], 3000)
    write_side_file(shards[1], "hfutils")
    write_side_file(shards[0], "hfutils")
    with pytest.raises(ShardError, match=r"29 samples by the offsets.* shard-001_stats.json .* 30"):
        remote(server, remote="range")[45]


def test_an_omission_before_the_only_long_name_is_not_lost(server, folder):
    keys = [f"{n:03}" + "x" * 100 * (n == 31) for n in range(200)]
    members = [(f"{key}.txt", b"") for key in keys]
    shard = write_tar(folder / "a.tar", [*members[:31], ("030.cls", b"7"), *members[31:]])
    write_side_file(shard, "hfutils", lambda member: member.name != "030.cls")
    assert fields_of(remote(server, "a.tar")[30]) == {".txt": b"", ".cls": b"7"}


def test_a_server_that_tells_no_size_gets_no_hint_blamed(server, folder, caplog):
    with_side_files(folder, "hfutils")
    server.fault = lambda request: "no-length"
    assert len(remote(server)) == 90 and "is not used" not in caplog.text
