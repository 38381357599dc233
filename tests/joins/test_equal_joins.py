"""Every way to read a chain of joins and views gives what plain dicts would."""

import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from helpers import fields_of, write_tar
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import mark

from wids import ShardListDataset

NAMES = ("a.txt", "b.txt", "c.txt")
KEYS = ["0", "00", "k/long-key-1", "k/long-key-2", "é", "x" * 30]

records = st.dictionaries(st.sampled_from(KEYS), st.sets(st.sampled_from(NAMES), min_size=1))
joins = st.tuples(
    st.sampled_from(["dataset", "table", "files"]), records, st.sampled_from(["keep", "drop"])
)
steps = st.lists(joins | st.lists(st.integers(0, 99), max_size=8), min_size=1, max_size=4)


def write_dataset(folder, samples):
    keys = list(samples)
    for number, part in enumerate((keys[:2], keys[2:])):
        members = [
            (key + name, text.encode()) for key in part for name, text in samples[key].items()
        ]
        write_tar(folder / f"{number}.tar", members)
    return ShardListDataset(folder)


def samples_of(names_by_key, mark, dot):
    return {
        key: {dot + name: f"{mark} {key} {name}" for name in sorted(names)}
        for key, names in names_by_key.items()
    }


def undotted(fields):
    return {name.lstrip("."): value for name, value in fields.items()}


def apply(step, number, ds, expected, folder):
    if isinstance(step, list):
        places = [at % len(expected) for at in step if expected]
        if len(places) == len(expected) > 2 and max(places) <= 1:
            return ds, expected  # refused as a mask
        return ds.select(places), [expected[at] for at in places]
    kind, names, missing = step
    side = samples_of(names, number, "." * (kind == "dataset"))
    if kind == "dataset":
        other = write_dataset(folder / f"side{number}", side)
    else:
        schema = pa.schema(dict.fromkeys(["key", *NAMES], pa.string()))
        other = pa.Table.from_pylist([row | {"key": key} for key, row in side.items()], schema)
    if kind == "files":
        for shard in (0, 1):
            pq.write_table(other, folder / f"own/{shard}-{number}.parquet")
        other = f"{{stem}}-{number}.parquet"
    merged = []
    for key, own in expected:
        if key in side or missing == "keep":
            new = {f".{n}" if f".{n}" in own else n: text for n, text in side.get(key, {}).items()}
            taken = undotted(new)
            merged.append((key, {n: own[n] for n in own if n.lstrip(".") not in taken} | new))
    return ds.join(other, missing=missing, replace=True), merged


@mark.filterwarnings("ignore:.*(no match|No sample has a value|seems to have a dot)")
@settings(max_examples=60)
@given(records.filter(len), steps)
def test_all_reads_agree(own, steps):
    with tempfile.TemporaryDirectory() as name:
        folder, samples = Path(name), samples_of(own, "own", ".")
        ds, expected = write_dataset(folder / "own", samples), list(samples.items())
        for number, step in enumerate(steps):
            ds, expected = apply(step, number, ds, expected, folder)

        everything = range(len(expected))
        samples = [fields_of(ds[i]) for i in everything]
        for read in (ds.__getitems__(everything), list(ds)):
            assert list(map(fields_of, read)) == samples
            assert [sample["__key__"] for sample in read] == [key for key, _ in expected]
        # A column also becomes a field if only other samples have that field.
        plain = [undotted(fields) for _, fields in expected]
        assert list(map(undotted, samples)) == plain
        for sample, (_, fields) in zip(samples, expected, strict=True):
            assert all(name in sample for name in fields if name.startswith("."))
        names = {name for sample in samples for name in sample}
        assert fields_of(ds.batch(everything)) == {
            name: [sample.get(name) for sample in samples] for name in names
        }
        for choice in (*NAMES, "c.txt;a.txt"):
            options = choice.split(";")
            values = [next((row[n] for n in options if n in row), None) for row in plain]
            holders = [at for at in everything if values[at]]
            assert ds.having(choice) == holders
            assert ds.table([choice])[choice].to_pylist() == values
            if len(holders) < 3 or max(holders) > 1:
                assert ds.column(choice, holders) == [values[at] for at in holders]
