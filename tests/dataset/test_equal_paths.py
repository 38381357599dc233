"""`ds[i]`, `__getitems__`, `batch`, `column` and iteration give the same, on shards of any kind."""

import io
import tarfile
from collections import namedtuple

import numpy as np
import pytest
from helpers import link, write_shards, write_tar
from hypothesis import given, settings
from hypothesis import strategies as st

from wids import SampleError, ShardListDataset, arena, create_descriptor, decode, to_tuple

FIELDS = ["cls", "txt", "json", "bin", "a-rather-long-field-name.bin"]
KEY_STYLES = ["{:06}", "{}", "dir/{:03}", "é中{}", "k" * 88 + "{:03}", "long" * 30 + "{}"]
SIZES = [0, 1, 11, 12, 13, 511, 512, 513, 4095, 4096, 70_000]


def stored_and_decoded(field, number, size):
    text = f"{number} ".ljust(size, "x")[:size]
    return {
        "cls": (b"%d" % number, number),
        "txt": (text.encode(), text),
        "json": (b'{"n": %d}' % number, {"n": number}),
    }.get(field, (text.encode().replace(b"x", b"\0"),) * 2)


@st.composite
def shard_plans(draw):
    """For each shard: how keys look, the tar format, and each sample's fields and sizes."""
    some_fields = st.lists(st.sampled_from(FIELDS), min_size=1, unique=True)
    shapes = draw(st.sampled_from([st.just(draw(some_fields)), some_fields]))
    styles = draw(
        st.sampled_from([st.just(draw(st.sampled_from(KEY_STYLES))), st.sampled_from(KEY_STYLES)])
    )
    samples = st.lists(st.tuples(shapes, st.sampled_from(SIZES)), max_size=6)
    formats = st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
    return draw(st.lists(st.tuples(styles, formats, samples), min_size=1, max_size=3))


def plain(sample):
    return {n: v.getvalue() if isinstance(v, io.BytesIO) else v for n, v in sample.items()}


@pytest.mark.filterwarnings("ignore:fields=")
@settings(max_examples=120)
@given(
    plans=shard_plans(),
    io_mode=st.sampled_from(["map", "read"]),
    published=st.sampled_from([None, "md5", "headers"]),
    check=st.booleans(),
    raw=st.booleans(),
    fields=st.sampled_from([None, "txt", "bin;cls json"]),
    stores_indexes=st.booleans(),
    seed=st.integers(0, 99),
)
def test_all_ways_of_reading_agree(
    tmp_path_factory, plans, io_mode, published, check, raw, fields, stores_indexes, seed
):
    folder, expected, paths = tmp_path_factory.mktemp("shards"), [], []
    for style, format, samples in plans:
        members = []
        for shape, size in samples:
            number = len(expected)
            values = {f".{name}": stored_and_decoded(name, number, size) for name in shape}
            members += [(style.format(number) + name, data) for name, (data, _) in values.items()]
            expected.append((style.format(number), values))
        paths.append(write_tar(folder / f"{len(paths)}.tar", members, format))
    if published:
        create_descriptor(paths, folder / "d.json", md5=published == "md5")
    ds = ShardListDataset(
        folder / "d.json" if published else paths,
        transformations=None if raw else "PIL",
        fields=fields,
        io=io_mode,
        check=check,
        cache_dir=None if stores_indexes else paths[0] / "no-folder",
    )

    singles = [plain(ds[index]) for index in range(len(ds))]
    for sample, (key, values) in zip(singles, expected, strict=True):
        wanted = {
            None: list(values),
            "txt": [".txt"],
            "bin;cls json": [".bin" if ".bin" in values else ".cls", ".json"],
        }[fields]
        assert [item for item in sample.items() if item[0][0] == "."] == [
            (name, pair[not raw]) for name, pair in values.items() if name in wanted
        ]
        assert sample["__key__"] == key
    assert list(map(plain, ds)) == singles

    # Large batches of small members are copied in another way than small batches.
    for count in (3, 150) if singles else (0,):
        order = np.random.default_rng(seed).integers(0, max(1, len(ds)), count).tolist()
        chosen = [singles[index] for index in order]
        assert [list(plain(s).items()) for s in ds.__getitems__(order)] == [
            list(sample.items()) for sample in chosen
        ]
        names = {name for s in chosen for name in s if name[0] == "."} | {"__key__", "__index__"}
        for batch in (ds.batch(order), ds.select(order).batch(range(count))):
            assert {name: list(column) for name, column in batch.items()} == {
                name: [sample.get(name) for sample in chosen] for name in names
            }
        with_text = [index for index in order if ".txt" in expected[index][1]]
        assert ds.column("txt", with_text) == [expected[i][1][".txt"][1] for i in with_text]


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.fixture
def mixed(tmp_path):
    members = []
    for n in range(4):
        members += [(f"k{n}.cls", b"%d" % n), (f"k{n}.npy", npy(np.full((2, 3), n)))]
        members += [(f"k{n}.json", b'{"n": %d}' % n), (f"k{n}.{'bin' if n % 2 else 'dat'}", b"raw")]
    return write_tar(tmp_path / "x.tar", members)


@pytest.mark.parametrize("extra", [[], [dict]], ids=["by columns", "by samples"])
def test_what_a_batch_holds(mixed, extra):
    batch = ShardListDataset(mixed, transformations=["PIL", *extra]).batch([3, 0, -1])
    assert set(batch) == {".cls", ".npy", ".json", ".bin", ".dat", "__key__", "__index__"}
    for name in (".cls", "__index__"):
        assert (batch[name].dtype, batch[name].tolist()) == (np.int64, [3, 0, 3])
    assert (batch[".npy"].shape, batch[".npy"][:, 0, 0].tolist()) == ((3, 2, 3), [3, 0, 3])
    assert batch[".json"] == [{"n": 3}, {"n": 0}, {"n": 3}]
    assert (batch[".bin"], batch["__key__"]) == ([b"raw", None, b"raw"], ["k3", "k0", "k3"])


@pytest.mark.parametrize("extra", [[], [tuple]], ids=["by columns", "by samples"])
def test_tuples_give_a_tuple_of_columns(mixed, extra):
    pipeline = ["PIL", to_tuple("cls bin;dat __key__ __shard__"), *extra]
    labels, *rest = ShardListDataset(mixed, transformations=pipeline).batch([1, 2])
    assert (labels.tolist(), rest) == ([1, 2], [[b"raw"] * 2, ["k1", "k2"], [str(mixed)] * 2])
    with pytest.raises(SampleError, match=r"key 'k2'.*no field 'bin'"):
        ShardListDataset(mixed, transformations=[to_tuple("bin"), *extra]).batch([1, 2])


def test_tensors_are_stacked(mixed):
    torch = pytest.importorskip("torch")
    ds = ShardListDataset(mixed).add_transform(lambda sample: torch.from_numpy(sample[".npy"]))
    assert torch.equal(ds.batch([2, 1]), torch.stack([ds[2], ds[1]]))


def test_numbers_that_an_array_would_round_stay_a_list(tmp_path):
    for values in ([2**63, -1], [2**53 + 1, 0.5], [10**30, 1]):
        members = [(f"{n}.json", repr(value).encode()) for n, value in enumerate(values)]
        column = ShardListDataset(write_tar(tmp_path / "x.tar", members)).batch([0, 1])[".json"]
        assert (type(column), column) == (list, values)


def test_unequal_shapes_name_the_field_two_keys_and_the_remedy(tmp_path):
    path = write_tar(tmp_path / "x.tar", [("a.npy", npy(np.zeros(2))), ("b.npy", npy(np.zeros(3)))])
    with pytest.raises(SampleError, match=r"'\.npy'.*\(2,\).*'a'.*\(3,\).*'b'.*resizes"):
        ShardListDataset(path).batch([0, 1])


@pytest.mark.parametrize("after", [[], [to_tuple("cls")]], ids=["dict", "tuple"])
def test_wids_own_transforms_make_no_samples(mixed, monkeypatch, after):
    monkeypatch.delattr("wids.reading.assemble.as_samples")
    assert len(ShardListDataset(mixed, transformations=["PIL", *after]).batch([0, 1])) in (1, 7)


class Tenfold(ShardListDataset):
    def __getitem__(self, index):
        return {"label": 10 * super().__getitem__(index)[".cls"]}


def test_a_batch_honours_a_subclass(mixed):
    ds = Tenfold(mixed)
    assert ds.batch([1, 3])["label"].tolist() == [10, 30]
    assert ds.select([3, 1]).batch([1])["label"].tolist() == [10]


@pytest.mark.parametrize("read", [ShardListDataset.__getitems__, ShardListDataset.batch])
@pytest.mark.parametrize("failure", [ValueError, StopIteration])
def test_one_bad_sample_costs_no_second_decoding(tmp_path, read, failure):
    calls = []

    def parse(data):
        calls.append(data)
        if data == b"200":
            raise failure
        return int(data)

    options = {"transformations": decode(decoders={"cls": parse}), "fields": "cls"}
    entries = write_shards(tmp_path, [256])
    found = read(ShardListDataset(entries, on_error=lambda _: {".cls": -1}, **options), range(256))
    labels = found[".cls"].tolist() if isinstance(found, dict) else [s[".cls"] for s in found]
    assert (labels, len(calls)) == ([*range(200), -1, *range(201, 256)], 256)
    with pytest.raises(SampleError, match="s000200"):
        read(ShardListDataset(entries, **options), range(256))
    assert len(calls) == 512


def test_a_batch_over_maps_and_reads_and_links(tmp_path, monkeypatch):
    entries = write_shards(tmp_path, [40, 40])
    hard = link("b.cls", "a.cls", tarfile.LNKTYPE)
    linked = write_tar(tmp_path / "linked.tar", [("a.cls", b"80"), hard])
    monkeypatch.setattr(arena, "SHARDS", arena.Arena(1 << 20, 1))
    ds = ShardListDataset([*entries, linked])
    order = list(range(82)) * 3
    assert ds.batch(order)[".cls"].tolist() == [min(index, 80) for index in order]


def test_a_batch_by_keys_and_of_named_tuples(mixed):
    pair = namedtuple("Pair", "label key")
    ds = ShardListDataset(mixed).add_transform(lambda s: pair(s[".cls"], s["__key__"]))
    batch = ds.batch(["k2", "k0"])
    assert (batch.label.tolist(), batch.key) == ([2, 0], ["k2", "k0"])


def test_arrays_that_stacking_would_round_stay_a_list(tmp_path):
    arrays = [np.array([2**60 + 1], np.int64), np.array([1], np.uint64)]
    path = write_tar(tmp_path / "x.tar", [(f"{n}.npy", npy(a)) for n, a in enumerate(arrays)])
    assert [int(a[0]) for a in ShardListDataset(path).batch([0, 1])[".npy"]] == [2**60 + 1, 1]


def test_two_raw_fields_that_decode_to_one_name(tmp_path):
    members = [("a.é", b"1"), ("a.\udce9", b"2"), ("b.bin", b"3")]
    ds = ShardListDataset(write_tar(tmp_path / "x.tar", members), errors="latin-1")
    assert ds.batch([0, 1])[".é"] == [ds[0][".é"].read(), None] == [b"2", None]


def test_published_and_scanned_indexes_inside_and_outside_the_arena(tmp_path, monkeypatch):
    entries = write_shards(tmp_path, [3, 3, 3])
    create_descriptor(entries[:1], tmp_path / "d.json")
    monkeypatch.setattr(arena, "INDEXES", arena.Arena(1 << 20, 2))
    ds = ShardListDataset([*ShardListDataset(tmp_path / "d.json").shards, *entries[1:]])
    assert ds.batch(range(9))[".cls"].tolist() == list(range(9))
