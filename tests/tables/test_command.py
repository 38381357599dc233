"""`widsindex table`."""

import csv
import json

import pyarrow.parquet
import pytest
from helpers import write_tar

import wids

COLUMNS = "__key__ __shard__ json:score json jpg@width"
GUARDED = [
    ("a cat", "a cat"),
    ('猫, "b"\nc', '猫, "b"\nc'),
    ("000017", '="000017"'),
    ("1e5", '="1e5"'),
    ("TRUE", '="TRUE"'),
    ("SEPT2", '="SEPT2"'),
    ('=SUM(1)&"x"', '="=SUM(1)&"&CHAR(34)&"x"&CHAR(34)&""'),
    ("\t@x", '="\t@x"'),
    ("-1+" * 100, "'" + "-1+" * 100),
    ("=1+\n1", "'=1+\n1"),
    ("2 cats" * 100, "2 cats" * 100),
    (None, ""),
]


def cells(path, encoding):
    with open(path, encoding=encoding, newline="") as file:
        return list(csv.reader(file))


def test_parquet(data, widsindex):
    assert widsindex("table", data, "-c", COLUMNS).out == "table.parquet: rows 12, columns 5\n"
    expected = wids.ShardListDataset(data).table(COLUMNS)
    assert pyarrow.parquet.read_table("table.parquet").to_pylist() == expected.to_pylist()


def test_text_stays_text_in_a_spreadsheet(widsindex):
    values = [json.dumps({"a": text}).encode() for text, _ in GUARDED]
    write_tar("a.tar", [(f"k{row}.json", value) for row, value in enumerate(values)])
    widsindex("table", "a.tar", "-c", "json:a", "-o", "a.csv")
    assert cells("a.csv", "utf-8") == [["\ufeffjson:a"], *([cell] for _, cell in GUARDED)]
    widsindex("table", "a.tar", "-c", "json:a", "-o", "b.csv", "--plain")
    assert cells("b.csv", "utf-8") == [["json:a"], *([text or ""] for text, _ in GUARDED)]


def test_numbers_bytes_and_lists(widsindex):
    value = b'{"big": 1234567890123456789, "small": -0.5, "list": ["x"]}'
    write_tar("a.tar", [("k.json", value), ("k.id", b"=\xc3\xa9")])
    widsindex("table", "a.tar", "-c", "__key__ json:big json:small json:list id", "-o", "a.csv")
    assert cells("a.csv", "utf-8-sig") == [
        ["__key__", "json:big", "json:small", "json:list", "id"],
        ["k", '="1234567890123456789"', "-0.5", '="["&CHAR(34)&"x"&CHAR(34)&"]"', '="=é"'],
    ]


def test_parquet_cannot_hold_empty_objects(widsindex):
    write_tar("a.tar", [("k.json", b"{}")])
    result = widsindex("table", "a.tar", "-c", "json")
    assert result.status == 1 and "Leave that column out" in result.err


@pytest.mark.parametrize(
    "words, status, advice",
    [
        (["-c", "cls", "-o", "a.xlsx"], 2, ".parquet or .csv"),
        (["-c", "cls", "--plain"], 2, "with --plain in .csv"),
        (["-c", "jpg"], 1, "jpg@width"),
        (["-c", "json", "-o", "mine.csv"], 1, "--force"),
    ],
)
def test_mistakes(data, widsindex, here, words, status, advice):
    (here / "mine.csv").write_text("mine")
    result = widsindex("table", data, *words)
    assert result.status == status and advice in result.err
    assert sorted(path.name for path in here.iterdir()) == ["data", "mine.csv"]
    assert (here / "mine.csv").read_text() == "mine"
    assert widsindex("table", data, "-c", "json", "-o", "mine.csv", "--force").status == 0
