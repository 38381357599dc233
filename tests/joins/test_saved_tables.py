"""Tables as people save them."""

import gzip
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import fields_of, write_tar

from wids import JoinError, ShardListDataset
from wids.tables.saving import save_csv

ROWS = [
    {"score": 5.5, "zip": "00123", "caption": "NA", "day": "2024-01-02"},
    {"score": 7.0, "zip": "10115", "caption": 'a "café";\nhot, too', "day": "2024-01-03"},
]
CSV = (
    "key,score,zip,caption,day\n"
    '17,7,10115,"a ""café"";\nhot, too",2024-01-03\n'
    "000017,5.5,00123,NA,2024-01-02\n"
)
SEMICOLONS = CSV.replace(",", ";").replace("hot;", "hot,")
JSON_LINES = (
    '{"key": "17", "score": 7, "zip": "10115", "caption": "a \\"café\\";\\nhot, too", '
    '"day": "2024-01-03"}\n'
    '{"key": "000017", "score": 5.5, "zip": "00123", "caption": "NA", "day": "2024-01-02"}\n'
)


@pytest.fixture
def ds():
    return ShardListDataset(write_tar("a.tar", [("000017.cls", b"1"), ("17.cls", b"2")]))


def joined_rows(ds, name, content=None, **options):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    rows = map(fields_of, ds.join(name, **options))
    return [{name: row[name] for name in row if name != ".cls"} for row in rows]


SAVED = {
    "plain.csv": CSV,
    "bom.csv": "\ufeff" + CSV,
    "semicolons.csv": SEMICOLONS,
    "decimal commas.csv": SEMICOLONS.replace("5.5", "5,5"),
    "tabs.tsv": CSV.replace(",", "\t").replace("hot\t", "hot,"),
    "empty rows.csv": "\n,,,,\n" + CSV.replace("\n000017", "\n\n,,,,\n  \n000017") + ",,,,\n",
    "spaced header.csv": CSV.replace("key,score", " key, score"),
    "capitals.csv": CSV.replace("key,", "KEY,"),
    "row numbers.csv": "," + CSV.replace("\n17", "\n0,17").replace("\n000017", "\n1,000017"),
    "for spreadsheets.csv": CSV.replace("000017", '"=""000017"""').replace("00123", '="00123"'),
    "packed.CSV.gz": gzip.compress(CSV.encode()),
    "plain.jsonl": JSON_LINES,
    "bom.jsonl": "\ufeff" + JSON_LINES.replace("}\n", "}\r\n\r\n"),
    "list.json": "[" + JSON_LINES.replace("}\n{", "},{") + "]",
}


@pytest.mark.parametrize("name", SAVED)
def test_files_read_alike(ds, name):
    assert joined_rows(ds, name, SAVED[name]) == ROWS


REFUSED = {
    "title.csv": ("Scores of May\n" + CSV, "first row, 'Scores of May', names no column 'key'"),
    "utf-16.csv": (CSV.encode("utf-16"), "UTF-8"),
    "windows.csv": (CSV.encode("cp1252"), "UTF-8"),
    "windows.jsonl": (JSON_LINES.encode("cp1252"), "UTF-8"),
    "ragged.csv": (CSV + "18,1\n", "Expected 5 columns, got 2: 18,1"),
    "twice.csv": (CSV.replace("zip", "day"), "several of its columns are named 'day'"),
    "thousands.csv": (SEMICOLONS.replace("5.5", "1,234"), "1,234 may mark decimals or thousands"),
    "points.csv": (SEMICOLONS.replace("5.5", "1.234"), "1.234 may mark decimals or thousands"),
    "lost zeros.csv": ("key,a\n17,1\n", "'000017'.*begins with '17'"),
    "numbers.jsonl": ('{"key": 17}\n', "there are numbers"),
    "nan.jsonl": ('{"key": "17", "a": nan}\n', "null for NaN"),
    "twice.json": ('{"17": {}, "17": {}}', "'17' more than once"),
    "lines.json": (JSON_LINES, "not JSON.*line 2.*name it .jsonl"),
    "flat.json": ('{"17": "a caption"}', "must hold"),
    "cut.parquet": (b"PAR1", "cannot be joined"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_errors_name_the_file_and_the_cause(ds, name):
    content, cause = REFUSED[name]
    with pytest.raises(JoinError, match=cause) as raised:
        joined_rows(ds, name, content)
    assert name in str(raised.value)


def test_cells_become_numbers_only_without_loss(ds):
    text = f"cls,huge,gap,flag\n1,{2**70},,TRUE\n2,1,3,false\n"
    assert joined_rows(ds, "a.csv", text, on="cls") == [
        {"huge": str(2**70), "flag": True},
        {"huge": "1", "gap": 3, "flag": False},
    ]


def test_spaces_after_delimiters(ds):
    assert joined_rows(ds, "a.csv", "a, key\nx, 17\ny, 000017\n") == [{"a": "y"}, {"a": "x"}]


def test_a_stray_cell_among_numbers_is_pointed_out(ds):
    with pytest.warns(UserWarning, match="'a' is read as text.*'#DIV/0!'"):
        assert joined_rows(ds, "a.csv", "key,a\n17,1\n000017,2\n9,#DIV/0!\n")[0] == {"a": "2"}


def test_the_files_of_a_glob_get_one_type(ds):
    Path("0.csv").write_text("key,zip\n17,10115\n")
    Path("1.csv").write_text("zip;key\n00123;000017\n")
    assert joined_rows(ds, "*.csv") == [{"zip": "00123"}, {"zip": "10115"}]
    pq.write_table(pa.table({"key": ["17"], "a": [1]}), "0.parquet")
    pq.write_table(pa.table({"key": ["000017"], "a": [0.5]}), "1.parquet")
    assert joined_rows(ds, "{0..1}.parquet") == [{"a": 0.5}, {"a": 1}]
    pq.write_table(pa.table({"key": ["18"], "a": ["x"]}), "2.parquet")
    with pytest.raises(JoinError, match=r"2\.parquet differs"):
        ds.join("*.parquet")


@pytest.mark.parametrize("stray", ['"open', '"Starry Night" by Gogh'])
def test_a_stray_quote_swallows_no_rows(ds, stray):
    keys, cells = ds.column("__key__")[:2], [stray, 'a 12" record']
    text = "key\tnote\n" + "".join(f"{k}\t{c}\n" for k, c in zip(keys, cells, strict=True))
    Path("a.tsv").write_text(text)
    assert [each["note"] for each in ds.join("a.tsv", missing="drop")] == cells
    Path("a.csv").write_text(text.replace("\t", ","))
    with pytest.raises(JoinError, match="on line 2, a cell opens with a quote"):
        ds.join("a.csv", missing="drop")


@pytest.mark.parametrize("one", ["1.0", "1.000000", "1,00"])
def test_ids_that_were_saved_as_floats_match_numbers(ds, one):
    text = f"cls;a\n{one};x\n2;y\n;z\n"
    assert joined_rows(ds, "ids.csv", text, on="cls") == [{"a": "x"}, {"a": "y"}]
    side = ShardListDataset(write_tar("b.tar", [("000017.id.cls", b"1"), ("17.id.cls", b"2")]))
    assert ds.join(side).join("ids.csv", on="id.cls").column("a") == ["x", "y"]


def test_no_other_spelling_of_an_id_is_guessed(ds):
    with pytest.raises(JoinError, match="1 of 2 samples have no match"):
        joined_rows(ds, "ids.csv", "cls,a\n1.000,x\n01,x\n1.5,x\n2,y\n", on="cls")
    with pytest.raises(JoinError, match="more than once"):
        joined_rows(ds, "ids.csv", "cls,a\n1.0,x\n1,x\n2,y\n", on="cls")
    with pytest.raises(JoinError, match="no match, such as those whose '__key__' is '17'"):
        joined_rows(ds, "ids.csv", "key,a\n000017,x\n17.0,y\n")


def two_side_files(name, first, second):
    shards = [write_tar(f"{key}.tar", [(f"{key}.txt", b"old")]) for key in "pq"]
    Path("p.csv").write_text(f"key,{name}\np,{first}\n")
    Path("q.csv").write_text(f"key,{name}\nq,1e5\nfailed,{second}\n")
    return ShardListDataset(shards).join("{stem}.csv", replace=True)


@pytest.mark.parametrize("read", [list, lambda ds: ds.batch([0, 1]), lambda ds: ds.table("code")])
def test_per_shard_files_may_not_type_a_column_differently(read):
    with pytest.raises(JoinError, match=r"'code'.*CSV has no types.*\*\.csv") as raised:
        read(two_side_files("code", "1e5", "9f3"))
    assert "p.csv, such as 100000.0" in str(raised.value)
    assert "q.csv, such as '9f3'" in str(raised.value)


def test_per_shard_files_that_agree_enough():
    assert two_side_files("a", "3", "").column("a") == [3, 1e5]
    assert two_side_files("a", "", "x").having("a") == [1]
    assert two_side_files("txt", "2024", "a cat").batch([0, 1])[".txt"] == ["2024", "1e5"]


def test_text_that_was_guarded_for_spreadsheets_reads_back(ds):
    notes = ['"Starry Night" by Gogh', '12" or ""']
    save_csv(pa.table({"key": ["000017", "17"], "note": notes}), Path("a.csv"), plain=False)
    assert ds.join("a.csv").column("note") == notes
