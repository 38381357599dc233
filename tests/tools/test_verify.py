import json
import os
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import link, tar_bytes, write_shards, write_tar
from servers import FaultyServer
from tools.making import edit, image_bytes, listed

import wids


def found(source, **options):
    return {finding.kind: finding for finding in wids.verify(source, **options).findings}


def named(*names):
    return [(name, b"1") for name in names]


def test_a_sound_dataset(described, widsindex):
    assert widsindex("verify", described, "--decode") == (
        0,
        "OK: shards 3, samples 9, errors 0, remarks 0\n",
        "",
    )


@pytest.mark.parametrize(
    "members, kind, count, words, status",
    [
        (named("base.jpg", "base.json", "base.jpg"), "repeated-name", 1, "'base.jpg'", 1),
        ([link("a.jpg", "/elsewhere")], "unreadable", 1, "--dereference", 1),
        (named("._a.jpg", "a.jpg", "./README"), "ignored-member", 2, "'./README'", 0),
        (named("22.05.txt", "22.06.txt"), "dotted-key", 2, 'key_dot="last"', 0),
        (named("Mr.Smith.txt", "Dr.Who.txt"), "dotted-key", 2, "'Dr.Who.txt'", 0),
        (named("it\udc92s.txt"), "not-utf8", 1, r"it\x92s.txt", 0),
        (named("a.mp4", "a.txt", "b.txt", "c.MP4", "c.txt"), "missing-field", 1, "'b' has no", 0),
        (named("a.txt", "b.txt", "a.txt"), "repeated-key", 1, "'a'", 0),
        ([], "empty-shard", 1, "a.tar", 0),
    ],
)
def test_each_kind_with_an_example_and_a_remedy(widsindex, members, kind, count, words, status):
    write_tar("a.tar", members)
    finding = found("a.tar")[kind]
    assert finding.count == count
    result = widsindex("verify", "a.tar")
    assert result.status == status
    assert words in result.out
    assert finding.remedy in result.out


def test_fields_with_dots_and_optional_fields_are_no_fault():
    fields = (".jpg", ".seg.png", ".json.gz")
    write_tar("a.tar", named(*(key + field for key in "abc" for field in fields), "c.note"))
    assert found("a.tar") == {}


def test_the_remedies_work():
    write_tar("a.tar", named("22.05.txt", "22.06.txt", "22.06.txt"))
    assert found("a.tar", key_dot="last", duplicates="first") == {}
    assert found("a.tar", rename=lambda name: "a.txt" if "05" in name else None) == {}


def test_everything_is_reported_in_one_pass(here, widsindex):
    write_shards(here / "data", [2] * 7)
    wids.create_descriptor("data", "data/i.json")
    shards = sorted(Path("data").glob("*.tar"))
    shards[0].unlink()
    shards[1].write_bytes(b"")
    os.truncate(shards[2], 1700)
    shards[3].write_bytes(shards[3].read_bytes().replace(b"sample", b"simple"))
    shards[4].write_bytes(shards[4].read_bytes().replace(b"s000009.txt", b"s000009.tXt"))
    edit("data/i.json", lambda spec: spec["shardlist"][5].update(nsamples=5, filesize=1))
    result = widsindex("verify", "data/i.json", "--json")
    report = json.loads(result.out)
    assert (result.status, report["ok"], report["shards"], report["samples"]) == (1, False, 7, 6)
    blamed = {
        finding["kind"]: [
            at for at, shard in enumerate(shards) if shard.name in str(finding["examples"])
        ]
        for finding in report["findings"]
    }
    assert blamed == {
        "unreadable": [0, 1, 2, 4],
        "nsamples": [5],
        "filesize": [1, 2, 5],
        "md5sum": [1, 2, 3, 4],
    }
    assert "md5sum" not in found("data/i.json", md5=False)


def test_a_cut_between_members_is_found():
    whole = tar_bytes(named("a.txt", "b.txt"))
    Path("a.tar").write_bytes(whole[:2048])
    assert "no end marker" in found("a.tar")["unreadable"].examples[0]
    assert list(found([("a.tar", 1)])) == ["no-end-marker"]


def test_a_field_that_a_whole_shard_lacks(described):
    write_tar("data/shard-003.tar", named("x.txt", "y.txt"))
    finding = found("data")["missing-field"]
    assert finding.count == 2
    assert finding.examples[0].endswith("shard-003.tar: 'x' has no '.cls'")


def test_nested_datasets_may_have_different_fields(described):
    other = {"shardlist": [write_tar("other.tar", named("x.wav"))]}
    assert found({"datasets": [{"source_url": described}, other]}) == {}


def test_keys_in_two_descriptors(described, widsindex):
    wids.create_descriptor(write_tar("val.tar", named("s000004.cls", "s000004.txt")), "val.json")
    result = widsindex("verify", described, "val.json", "--json")
    (finding,) = json.loads(result.out)["findings"]
    assert (result.status, finding["kind"], finding["count"]) == (0, "repeated-key", 1)
    assert all(words in finding["examples"][0] for words in ("s000004", "shard-001.tar", "val.tar"))


def test_a_key_counts_once_however_often_it_repeats():
    finding = found([write_tar("a.tar", named(*(f"{n}.txt" for n in range(50))))] * 7)
    assert (finding["repeated-key"].count, len(finding["repeated-key"].examples)) == (50, 5)


def test_decode_lists_every_failure(widsindex):
    broken = [(f"{n}.json", b"{") for n in range(30)]
    write_tar("a.tar", [*broken, ("fine.json", b"{}"), ("cut.jpg", image_bytes()[:-30])])
    assert widsindex("verify", "a.tar").status == 0
    examples = found("a.tar", decode=True)["undecodable"].examples
    assert len(examples) == 31
    assert "a.tar, key 'cut'" in examples[-1]
    result = widsindex("verify", "a.tar", "--decode")
    assert result.status == 1
    assert "11 more in --json" in result.out


def test_published_indexes_are_checked(here):
    write_shards(here, [2] * 4)
    wids.create_descriptor(".", "i.json", md5=False)
    first, second, third, _ = listed("i.json", "index")
    shutil.move(first, second)
    os.truncate(third, 100)
    assert {kind: finding.count for kind, finding in found("i.json").items()} == {
        "wrong-index": 2,
        "missing-index": 1,
    }


def test_remote_faults_show_no_secret(described, widsindex):
    edit(described, lambda spec: spec["shardlist"][0].update(md5sum="0" * 32))
    edit(described, lambda spec: spec["shardlist"][1].update(url="gone.tar?sig=hunter2"))
    with FaultyServer("data") as server:
        result = widsindex("verify", server.url.replace("//", "//me:hunter2@") + "/i.json")
    assert result.status == 1
    assert all(words in result.out for words in ("404", "wrong md5sum"))
    assert "hunter2" not in result.out + result.err


def test_names_cannot_steer_a_terminal(widsindex):
    write_tar("\x1b[2J.tar", [("\x1b[2J", b""), ("\x1b[2J.json", b"\x1b[2J")])
    out = widsindex("verify", ".", "--decode").out
    assert "\x1b" not in out
    assert r"\x1b[2J" in out


def test_memory_is_a_few_bytes_a_key():
    with wids.ShardWriter("%d.tar", maxcount=1000) as writer:
        for number in range(1000):
            writer.write({"__key__": f"{number:090}", "txt": b""})

    def peak(copies):
        tracemalloc.start()
        with ThreadPoolExecutor(1) as executor:
            assert wids.verify(["0.tar"] * copies, executor=executor).samples == 1000 * copies
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(52) - peak(2) < 50_000 * 40
