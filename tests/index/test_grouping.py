"""What a sample is."""

import pickle
import tarfile

import pytest
from helpers import fields_of, link, write_tar
from hypothesis import given
from hypothesis import strategies as st

from wids import DuplicateMemberError, ShardError, ShardListDataset


def grouped(path, **options):
    ds = ShardListDataset(path, transformations=None, **options)
    return [(sample["__key__"], fields_of(sample)) for sample in ds]


@pytest.fixture
def group(tmp_path):
    """Group names whose data is their position. Returns (key, {field: position}) pairs."""

    def group(names, **options):
        members = [(name, b"%d" % at) for at, name in enumerate(names.split())]
        samples = grouped(write_tar(tmp_path / "x.tar", members), **options)
        return [(key, {name: int(data) for name, data in held.items()}) for key, held in samples]

    return group


def test_members_of_a_key_need_not_be_neighbours(group):
    assert group("b.txt a.txt b.cls a.cls") == [
        ("b", {".txt": 0, ".cls": 2}),
        ("a", {".txt": 1, ".cls": 3}),
    ]


def test_the_key_ends_at_the_first_dot_of_the_file_name(group):
    assert group("./v1.0/a.seg.PNG ./v1.0/a.cls a.") == [
        ("./v1.0/a", {".seg.PNG": 0, ".cls": 1}),
        ("a", {".": 2}),
    ]
    assert group("22.05.txt 22.06.txt") == [("22", {".05.txt": 0, ".06.txt": 1})]


def test_key_dot_last(group):
    assert group("22.05.txt 22.06.txt v1.0/none", key_dot="last") == [
        ("22.05", {".txt": 0}),
        ("22.06", {".txt": 1}),
    ]


@pytest.mark.parametrize("key_dot", ["first", "last"])
def test_what_is_no_sample(group, key_dot):
    names = "._a.jpg a.jpg ./README .DS_Store d/.hidden.x __MACOSX/a.jpg ./__meta__/a.json a.cls"
    assert group(names + " my__meta__/b.x", key_dot=key_dot) == [
        ("a", {".jpg": 1, ".cls": 7}),
        ("my__meta__/b", {".x": 8}),
    ]
    assert group("README", key_dot=key_dot) == group("", key_dot=key_dot) == []


def test_a_key_that_returns_whole_is_another_sample(group):
    assert group("a.x a.y b.x a.y a.x") == [
        ("a", {".x": 0, ".y": 1}),
        ("b", {".x": 2}),
        ("a", {".y": 3, ".x": 4}),
    ]


@pytest.mark.parametrize(
    "policy, samples",
    [
        ("first", [{".jpg": 0, ".json": 1}]),
        ("last", [{".jpg": 2, ".json": 1}]),
        ("split", [{".jpg": 0, ".json": 1}, {".jpg": 2}]),
    ],
)
def test_each_policy_for_a_repeated_name(group, policy, samples):
    expected = [*(("base", fields) for fields in samples), ("next", {".jpg": 3})]
    assert group("base.jpg base.json base.jpg next.jpg", duplicates=policy) == expected


@pytest.mark.parametrize(
    "names", ["base.jpg base.json base.jpg", "base.jpg base.json b.x base.jpg"]
)
def test_a_repeated_name_is_an_error_that_names_the_choices(group, names):
    with pytest.raises(DuplicateMemberError, match=r"x\.tar.*'base\.jpg'.*first.*last.*split"):
        group(names)


def test_a_shard_boundary_always_ends_a_sample(tmp_path):
    paths = [write_tar(tmp_path / f"{n}.tar", [("image.txt", b"%d" % n)]) for n in range(5)]
    assert ShardListDataset([paths[0], *paths]).column("txt") == list("001234")


def test_no_index_serves_another_choice(tmp_path):
    path = write_tar(tmp_path / "x.tar", [("a.1.x", b"0"), ("a.2.x", b"1"), ("a.1.x", b"2")])
    for _ in range(2):  # the second round finds every index stored
        assert grouped(path, duplicates="first") == [("a", {".1.x": b"0", ".2.x": b"1"})]
        assert grouped(path, duplicates="last") == [("a", {".1.x": b"2", ".2.x": b"1"})]
        assert len(grouped(path, key_dot="last")) == 3
        for prefix in "pq":  # one function, and only its state differs
            renamed = grouped(path, duplicates="last", rename=lambda n, p=prefix: p + n)
            assert renamed[0][0] == prefix + "a"
        with pytest.raises(DuplicateMemberError):
            grouped(path)


def pair_up(name):
    return None if name.startswith("junk") else name.replace("_mask.", ".mask.")


def test_rename_runs_first_and_may_drop(group, tmp_path):
    assert group("a.png junk.png a_mask.png", rename=pair_up) == [
        ("a", {".png": 0, ".mask.png": 2})
    ]
    ds = ShardListDataset(tmp_path / "x.tar", transformations=None, rename=pair_up)
    assert ".mask.png" in pickle.loads(pickle.dumps(ds))[0]
    with pytest.raises(ShardError, match=r"x\.tar: rename= failed on 'a\.png'"):
        group("a.png", rename=lambda name: name[99])


def test_links_read_as_their_targets(tmp_path):
    members = [
        link("d/early.txt", "../pool/data"),
        ("pool/data", b"shared"),
        link("hard.txt", "./pool/data", tarfile.LNKTYPE),
        link("second.txt", "d/early.txt"),
        link("latest", "/not/a/field"),
    ]
    assert grouped(write_tar(tmp_path / "x.tar", members)) == [
        (key, {".txt": b"shared"}) for key in ("d/early", "hard", "second")
    ]


@pytest.mark.parametrize("target", ["/etc/passwd", "../b.txt", "a.jpg"])
def test_a_symlink_that_leads_nowhere_is_an_error(tmp_path, target):
    path = write_tar(
        tmp_path / "x.tar", [link("a.jpg", target), ("etc/passwd", b""), ("b.txt", b"")]
    )
    with pytest.raises(ShardError, match=r"'a\.jpg' is a symlink.*tar --dereference"):
        grouped(path)


def test_the_encoding_never_changes_what_a_sample_is(tmp_path):
    path = write_tar(tmp_path / "x.tar", [("\udce9.x", b"latin"), ("é.y", b"utf8")])
    assert grouped(path, errors="latin-1") == [("é", {".x": b"latin"}), ("é", {".y": b"utf8"})]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("xyz")), max_size=12))
def test_split_loses_no_member_and_mixes_no_keys(tmp_path, pairs):
    members = [(f"{key}.{field}", b"%d" % at) for at, (key, field) in enumerate(pairs)]
    samples = grouped(write_tar(tmp_path / "x.tar", members), duplicates="split")
    found = [(key + field, data) for key, fields in samples for field, data in fields.items()]
    assert sorted(found) == sorted(members)
    firsts = [min(map(int, fields.values())) for _, fields in samples]
    assert firsts == sorted(firsts)
