"""CSV as people save it. Cells are read as text, and become numbers only where nothing is lost."""

import codecs
import csv
import io
import reprlib
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from wids.codecs.table import CODECS, codec_for
from wids.errors import JoinError

_DELIMITERS = ",;\t|"
_HEADER_BYTES, _BLOCK_BYTES = 1 << 16, 16 << 20
_DELIMITER = b"delimiter"
_NO_VALUE = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"]
_KINDS = {pa.int64(): "numbers", pa.float64(): "numbers", pa.bool_(): "true or false"}
_QUOTE_IN_FORMULA = r'"&CHAR\(34\)&"|""'
_WHOLE = r"-?(0|[1-9]\d*)"
_FRACTION = rf"({_WHOLE}(\.\d+)?|-?\.\d+)([eE][-+]?\d+)?|-?inf"


def read_csv(data: bytes, key_names: Sequence[str]) -> pa.Table:
    """All cells as text. The delimiter is the one under which the header has the key's column."""
    lines = io.StringIO(data[:_HEADER_BYTES].decode("utf-8-sig", "replace"), newline=None)
    line = next((line for line in lines if line.strip(f'{_DELIMITERS}" \n')), "")
    if "\0" in line:
        raise ValueError("it is not UTF-8 text. Save it as CSV in UTF-8")
    headers = {each: next(csv.reader([line], delimiter=each), []) for each in _DELIMITERS}
    wanted = set(map(str.lower, key_names))
    fitting = [each for each in headers if wanted & {n.strip().lower() for n in headers[each]}]
    if not fitting:
        raise ValueError(
            f"its first row, {line.strip()[:200]!r}, names no column {key_names[-1]!r}. That row "
            "must be the header. Delete any rows above it, or name the column with right_on="
        )
    delimiter = fitting[0]
    names = [name.strip() for name in headers[delimiter]]
    is_quoted = _has_valid_quotes(data, delimiter)
    numbers = list(map(str, range(len(names))))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=numbers, block_size=_BLOCK_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            quote_char='"' if is_quoted else False,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(f"{delimiter} ") else "skip",
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.large_string())),
    )
    if len(names) > 1 and all(name.startswith(" ") for name in headers[delimiter][1:]):
        table = pa.table([pc.ascii_ltrim(cells, " ") for cells in table.columns], names=numbers)
    has_text = reduce(pc.or_, (pc.not_equal(column, "") for column in table.columns))
    # A column with no name is a trailing delimiter, or the row numbers that pandas writes.
    named = [at for at, name in enumerate(names) if name]
    table = table.filter(has_text).slice(1).rename_columns(names).select(named)
    return table.replace_schema_metadata({_DELIMITER: delimiter})


def _has_valid_quotes(data: bytes, delimiter: str) -> bool:
    """Arrow lets a stray quote swallow the rows after it. Between tabs, quotes are often text."""
    if b'"' not in data:
        return True
    text, ends = data.removeprefix(codecs.BOM_UTF8) + b"\n", rf"{delimiter}\r\n"
    cells = rf'^(?:(?:"(?:[^"]|"")*"|[^"{ends}][^{ends}]*)?[{ends}])*'
    whole = pa.array([text], pa.large_binary())
    if pc.match_substring_regex(whole, cells + "$")[0].as_py():
        return True
    if delimiter == "\t":
        return False
    rest = pc.replace_substring_regex(whole, f"(?s){cells}", "", max_replacements=1)[0].as_py()
    line = text.count(b"\n", 0, len(text) - len(rest)) + 1
    raise ValueError(
        f"on line {line}, a cell opens with a quote and does not end with one. Put the whole cell "
        "in quotes, and write each quote within it twice"
    )


def with_types(cells: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Turn the columns that hold only numbers, or only true and false, into those."""
    delimiter = cells.schema.metadata[_DELIMITER].decode()
    pairs = zip(cells.column_names, cells.columns, strict=True)
    return {name: _typed(name, column, delimiter) for name, column in pairs}


class SeenTypes:
    """Files that are read one by one are typed apart: `1e5` is text only beside other text."""

    def __init__(self) -> None:
        self._seen: dict[str, dict[str, tuple[str, str]]] = {}
        """For each column and kind of value, a file that has it and an example."""

    def check(self, columns: pa.RecordBatch, label: str) -> None:
        """Refuse a file with a column of another kind than in a file before it."""
        for name, column in zip(columns.column_names, columns.columns, strict=True):
            if column.null_count == len(column):
                continue
            kind, seen = _KINDS.get(column.type, "text"), self._seen.get(name, {})
            found = {each: held for each, held in seen.items() if held[0] != label}
            if kind not in found:
                found[kind] = label, _example(column)
            if len(found) > 1:
                one, other = (
                    f"{each} in {at}, such as {cell}" for each, (at, cell) in found.items()
                )
                raise JoinError(
                    f"The CSV column {name!r} is {one}, but {other}. CSV has no types, so a column "
                    "is numbers in each file where all its cells look like them. Correct the "
                    'cells, or join all the files at once, as in "scores/*.csv", for one type.'
                )
            self._seen[name] = found


def _example(column: pa.Array) -> str:
    """Of text, a cell that is no number, if there is one."""
    cells = column.drop_null()
    if cells.type not in _KINDS:
        words = cells.filter(pc.invert(pc.match_substring_regex(cells, f"^({_FRACTION}|)$")))
        cells = words if len(words) else cells
    return reprlib.repr(cells[0].as_py())


def _typed(name: str, column: pa.ChunkedArray, delimiter: str) -> pa.ChunkedArray:
    if codec_for(name) is CODECS["txt"]:  # a caption may well be a year
        return as_text(column)
    trimmed = pc.ascii_trim_whitespace(column)
    values = pc.if_else(pc.is_in(trimmed, pa.array(_NO_VALUE)), None, trimmed)
    present = values.drop_null()

    def all_are(pattern: str, cells: pa.ChunkedArray = present) -> bool:
        # The first few rule out a column of captions at once.
        parts = cells.slice(0, 16), cells
        return all(pc.all(pc.match_substring_regex(p, f"^({pattern})$")).as_py() for p in parts)

    def refuse_thousands(mark: str) -> None:
        if all_are(rf"-?\d+|-?[1-9]\d{{0,2}}[{mark}]\d{{3}}"):
            example = present.filter(pc.match_substring(present, mark))[0]
            raise ValueError(
                f"in its column {name!r}, the {mark!r} of {example} may mark decimals or "
                "thousands. Save it with commas between cells, decimal points and no other marks"
            )

    if not len(present):
        is_empty = not pc.any(pc.not_equal(trimmed, "")).as_py()
        return pa.chunked_array([pa.nulls(len(column))]) if is_empty else column
    if all_are(_WHOLE):
        with suppress(pa.ArrowInvalid):  # past 64 bits, a float would round it
            return values.cast(pa.int64())
    elif all_are(_FRACTION):
        if delimiter == ";":  # as spreadsheets write where a point marks thousands
            refuse_thousands(".")
        return values.cast(pa.float64())
    elif all_are("(?i:true|false)"):
        return values.cast(pa.bool_())
    elif delimiter != "," and all_are(_FRACTION.replace(r"\.", ",")):
        refuse_thousands(",")
        return pc.replace_substring(values, ",", ".").cast(pa.float64())
    else:
        _warn_if_mostly_numbers(name, present)
    return as_text(column)


def _warn_if_mostly_numbers(name: str, cells: pa.ChunkedArray) -> None:
    is_number = pc.match_substring_regex(cells, r"^[-+]?\d*\.?\d+([eE][-+]?\d+)?$")
    if len(cells) > (count := pc.sum(is_number).as_py()) > len(cells) / 2:
        example = cells.filter(pc.invert(is_number))[0].as_py()
        warnings.warn(
            f"The CSV column {name!r} is read as text, because of {len(cells) - count} cells such "
            f"as {example[:80]!r}. Its other {count} are numbers. To get those, clear these cells.",
            stacklevel=1,
        )


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Undo `="007"`, which keeps a spreadsheet from making a number of text."""
    if not pc.any(pc.starts_with(cells, '="')).as_py():
        return cells
    is_wrapped = pc.match_substring_regex(cells, rf'^="([^"]|{_QUOTE_IN_FORMULA})*"$')
    inside = pc.replace_substring_regex(
        pc.utf8_slice_codeunits(cells, 2, -1), _QUOTE_IN_FORMULA, '"'
    )
    return pc.if_else(is_wrapped, inside, cells)
