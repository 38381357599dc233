"""The scan against Python's tarfile, and against damage."""

import io
import random
import shutil
import subprocess
import tarfile

import pytest
from helpers import fields_of, link, missing, tar_bytes, write_tar
from hypothesis import given, settings
from hypothesis import strategies as st

from wids import MMIndexedTar, ShardError, ShardListDataset, limits

FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
INNER_TAR = tar_bytes([("inner.txt", b"not a member of the outer tar")])

words = st.text(st.sampled_from("ab.-_ é字😀\udc92\n="), min_size=1, max_size=60)
names = st.lists(words, min_size=1, max_size=4).map("/".join)
contents = st.one_of(
    st.binary(max_size=20),
    st.sampled_from(
        [bytes(512), bytes(1536), b"x" * 513, b"ustar" * 300, INNER_TAR, b"y" * 70_000]
    ),
)


def listed(data):
    return list(MMIndexedTar(io.BytesIO(data)))


def by_tarfile(data):
    with tarfile.open(fileobj=io.BytesIO(data), encoding="utf-8", ignore_zeros=True) as tar:
        return [(m.name, tar.extractfile(m).read()) for m in tar if m.isreg() or m.islnk()]


def fits(name, format):
    try:
        return bool(tarfile.TarInfo(name).tobuf(format, "utf-8"))
    except ValueError:
        return False


def with_checksum(header):
    header = bytearray(header)
    header[148:156] = b" " * 8
    header[148:156] = b"%06o\0 " % sum(header)
    return bytes(header)


def header_of(name, size, type=tarfile.REGTYPE, **pax):
    info = tarfile.TarInfo(name)
    info.size, info.type, info.pax_headers = size, type, pax
    return info.tobuf(tarfile.PAX_FORMAT if pax else tarfile.GNU_FORMAT)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(names, contents, st.sampled_from("fffdhs")), max_size=12),
    st.sampled_from(FORMATS),
    st.sampled_from([1, 1, 30]),
)
def test_generated_archives_read_as_tarfile_reads_them(entries, format, repeats):
    members, last_file = [], None
    for name, data, kind in entries:
        if not fits(name + "/", format):
            continue
        if kind == "f":
            members.append((name, data))
            last_file = name
        elif kind == "d":
            members.append(link(f"folder{len(members)}", "", tarfile.DIRTYPE))
        elif last_file and (format != tarfile.USTAR_FORMAT or len(last_file) < 25):
            type = tarfile.LNKTYPE if kind == "h" else tarfile.SYMTYPE
            members.append(link(f"link{len(members)}", last_file, type))
    data = tar_bytes(members * repeats, format)
    assert listed(data) == by_tarfile(data)


@pytest.mark.parametrize("format", FORMATS)
def test_shards_that_cross_many_windows_and_change_density(format):
    rng = random.Random(0)
    members = []
    for sizes in [(0, 900)] * 3 + [(50_000, 90_000), (0, 900), (9000, 20_000), (0, 900)]:
        count = 40 if sizes[0] else 1500
        members += [
            (f"{len(members) + n}.bin", rng.randbytes(rng.randint(*sizes))) for n in range(count)
        ]
        members.append((f"{len(members)}.tar", INNER_TAR))
    assert listed(tar_bytes(members, format)) == members


@settings(max_examples=300)
@given(st.sampled_from(FORMATS), st.data())
def test_a_flipped_bit_in_any_header_is_an_error(format, data):
    members = [(f"{n}.txt", b"x" * n) for n in range(1, 100)]
    archive = bytearray(tar_bytes(members, format))
    headers = [at for at in range(0, len(archive), 512) if archive[at + 257 : at + 262] == b"ustar"]
    # The last two bytes of the checksum field are not covered by it.
    place = data.draw(st.integers(0, 511).filter(lambda at: at not in (148, 154, 155)))
    archive[data.draw(st.sampled_from(headers)) + place] ^= 1 << data.draw(st.integers(0, 7))
    with pytest.raises(ShardError):
        listed(bytes(archive))


def test_a_cut_anywhere_is_an_error_or_falls_between_members():
    members = [("a.txt", b"a" * 700), ("字.txt", b"b" * 10)]
    archive = tar_bytes(members)
    for size in range(1, 4608, 37):
        with pytest.raises(ShardError):
            listed(archive[:size])
    with pytest.raises(ShardError, match="cut"):
        listed(archive[: 2560 + 1024])  # between a pax header and its member
    assert listed(archive[:2560]) == members[:1]


def test_a_cut_member_is_named_with_its_shard_and_offset(tmp_path):
    path = tmp_path / "cut.tar"
    path.write_bytes(tar_bytes([("a.bin", bytes(5000))], tarfile.GNU_FORMAT)[:1512])
    with pytest.raises(
        ShardError, match=r"cut\.tar.*'a\.bin' runs from byte 512.*1512 bytes.*again"
    ):
        MMIndexedTar(path)


@pytest.mark.parametrize("start, size", [(1024, 512), (4096, 4096), (2048, 1536), (38912, 1024)])
def test_a_zeroed_stretch_is_not_taken_for_the_end(start, size):
    members = [(f"{n}.txt", b"x" * (1000 if n == 38 else 100)) for n in range(39)]
    archive = bytearray(tar_bytes(members, tarfile.GNU_FORMAT))
    archive[start : start + size] = bytes(size)
    with pytest.raises(ShardError, match="zero bytes stand where a header belongs"):
        listed(bytes(archive))


def test_a_file_that_was_allocated_but_never_filled_is_an_error():
    begun = tar_bytes([("a.txt", b"a")])[:2048]
    assert len(listed(begun + bytes(limits.MAX_PADDING_BYTES))) == 1
    with pytest.raises(ShardError, match="unfinished copy"):
        listed(begun + bytes(limits.MAX_PADDING_BYTES + 512))


def test_concatenated_archives_read_as_one():
    first, second = tar_bytes([("a.txt", b"a")]), tar_bytes([("b.txt", b"b")])
    unpadded = first[:2048] + bytes(1024)
    assert [name for name, _ in listed(unpadded + second + tar_bytes([]) + first)] == [
        *("a.txt", "b.txt", "a.txt")
    ]


@pytest.mark.parametrize("trailer", [b"signed by someone\n", b"stale" * 5000])
def test_text_after_the_end_marker_is_ignored(trailer):
    assert listed(tar_bytes([("a.txt", b"a")]) + trailer) == [("a.txt", b"a")]


@pytest.mark.parametrize(
    "content, shown",
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\n", "git-lfs.*git lfs pull"),
        (b"<!DOCTYPE html><html>" + b"x" * 2000, "begins b'<!DOCTYPE html>"),
        (b"", "empty"),
        (b"\x1f\x8b\x08" + bytes(range(200)), "gzip"),
    ],
)
def test_a_file_that_is_no_tar_shows_how_it_begins(tmp_path, content, shown):
    (tmp_path / "x.tar").write_bytes(content)
    with pytest.raises(ShardError, match=rf"x\.tar is not a tar file.*{shown}"):
        MMIndexedTar(tmp_path / "x.tar")


@pytest.mark.parametrize("pax", [False, True])
def test_members_past_8_gib(tmp_path, pax):
    size = 9 << 30
    with open(tmp_path / "big.tar", "wb") as file:
        file.write(header_of("a.bin", size, **({"comment": "x"} if pax else {})))
        file.seek(size - 3, io.SEEK_CUR)  # the hole takes no disk
        file.write(b"end" + tar_bytes([("a.txt", b"after")]))
    with MMIndexedTar(tmp_path / "big.tar") as tar:
        assert (len(tar.view(0)), tar.view(0)[-3:], tar[1]) == (size, b"end", ("a.txt", b"after"))
    assert ShardListDataset(tmp_path / "big.tar", fields="txt")[0][".txt"] == "after"


def test_a_pax_size_overrides_the_headers_in_the_middle_of_a_run():
    plain = tar_bytes([(f"{n}.txt", b"x") for n in range(200)])[: 200 * 2048]
    inner = INNER_TAR[:2048]
    info = tarfile.TarInfo("odd.tar")
    info.pax_headers = {"size": str(len(inner))}
    data = plain + info.tobuf(tarfile.PAX_FORMAT) + inner + plain
    assert listed(data) == by_tarfile(data)
    assert listed(data)[200] == ("odd.tar", inner)


def test_both_parsers_pass_over_damage_in_a_record_that_does_not_matter():
    record = b"15 SCHILY.ino!\n"
    for kind in (b"x", b"X"):  # only the first is parsed in bulk
        archive = header_of("x", len(record), kind) + record.ljust(512, b"\0") + header_of("a", 0)
        assert listed(archive) == [("a", b"")]


def test_rare_but_valid_headers():
    def edited(name, start, replacement, size=1):
        header = bytearray(header_of(name, size))
        header[start : start + len(replacement)] = replacement
        return with_checksum(header)

    signed = bytearray(header_of("é", 1))
    signed[148:156] = b" " * 8
    signed[148:156] = b"%06o\0 " % sum(memoryview(signed).cast("b"))
    data = b"x".ljust(512, b"\0")
    archive = b"".join(
        [
            header_of("global", 9, tarfile.XGLTYPE) + b"9 a=bcde\n".ljust(512, b"\0"),
            bytes(signed) + data,
            edited("spaces", 124, b"         1 \0") + data,
            edited("base256", 124, b"\x80" + (1).to_bytes(11, "big")) + data,
            edited("contiguous", 156, b"7") + data,
            edited("stale", 6, b"junk") + data,
            edited("folder", 156, b"5", size=4096),
            edited("v7folder/", 156, b"\0"),
            header_of("solaris", 13, b"X") + b"13 path=long\n".ljust(512, b"\0"),
            header_of("stub/", 1, b"\0") + data,
        ]
    )
    names = ["é", "spaces", "base256", "contiguous", "stale", "long"]
    assert listed(archive) == [(name, b"x") for name in names]


@pytest.mark.parametrize("dialect", ["gnu", "0.0", "0.1", "1.0"])
def test_sparse_members_from_gnu_tar(tmp_path, dialect):
    if "GNU" not in subprocess.getoutput("tar --version") or not shutil.which("tar"):
        missing("install GNU tar")
    with open(tmp_path / "a.bin", "wb") as file:
        for piece in range(60):
            file.seek(piece * 65536)
            file.write(b"piece %d" % piece)
        file.truncate(4 << 20)
    (tmp_path / "a.txt").write_text("after")
    options = ["--format=gnu"] if dialect == "gnu" else ["--posix", f"--sparse-version={dialect}"]
    subprocess.run(
        ["tar", "-S", *options, "-cf", "x.tar", "a.bin", "a.txt"], cwd=tmp_path, check=True
    )
    contents = (tmp_path / "a.bin").read_bytes()
    assert (tmp_path / "x.tar").stat().st_size < 1 << 20
    assert MMIndexedTar(tmp_path / "x.tar").view(0) == contents
    assert fields_of(ShardListDataset(tmp_path / "x.tar")[0]) == {".bin": contents, ".txt": "after"}


@pytest.mark.parametrize(
    "archive, message",
    [
        (header_of("x", limits.MAX_METADATA_BYTES + 1, tarfile.XHDTYPE) + bytes(2 << 20), "limit"),
        (header_of("x", 0, tarfile.XHDTYPE) * 17 + header_of("a", 0), "extended headers"),
        (header_of("x", 7, tarfile.XHDTYPE) + b"99 a=b\n".ljust(512) + header_of("a", 0), "pax"),
        (
            header_of("a", 0, **{"GNU.sparse.size": str(1 << 40), "GNU.sparse.map": "0,0"}),
            "expands to.*limit",
        ),
        (header_of("a", 0, **{"GNU.sparse.size": "9", "GNU.sparse.map": "0,5"}), "does not fit"),
        (tar_bytes([link("a.txt", "gone.txt", tarfile.LNKTYPE)]), "hard link.*gone"),
    ],
    ids=range(6),
)
def test_limits_and_contradictions_are_refused(archive, message):
    with pytest.raises(ShardError, match=message):
        listed(archive)


def test_symlinks_are_followed_up_to_the_limit(tmp_path):
    def chain(hops):
        links = [link(f"{n + 1}.txt", f"{n}.txt") for n in range(hops)]
        return write_tar(tmp_path / f"{hops}.tar", [("0.txt", b"x"), *links])

    assert set(ShardListDataset(chain(limits.MAX_LINK_HOPS)).column("txt")) == {"x"}
    with pytest.raises(ShardError, match="symlink"):
        ShardListDataset(chain(limits.MAX_LINK_HOPS + 1))


@pytest.mark.parametrize(
    "body, name",
    [
        (b"13 mtime=1.5\n", "a.txt"),
        (b"10 mtime=\n", "a.txt"),
        (b"13 mtime=1.5\n14 path=b.txt\n", "b.txt"),
        (b"27 mtime=1.5\n14 path=b.txt\n", "a.txt"),
        (b"14 mtime=1.5\n", None),
        (b"12 mtime=1.5\n", None),
        (b"13 mtime=1.55", None),
        (b"13 mtime 1.5\n", None),
    ],
)
def test_a_pax_header_that_begins_with_a_time(body, name):
    extension = header_of("pax", len(body), tarfile.XHDTYPE) + body.ljust(512, b"\0")
    archive = extension + header_of("a.txt", 0) + bytes(1024)
    if name:
        assert listed(archive) == [(name, b"")]
    else:
        with pytest.raises(ShardError, match="pax"):
            listed(archive)
