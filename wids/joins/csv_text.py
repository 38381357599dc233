"""CSV as people save it. Cells are read as text, and become numbers only where nothing is lost."""

import csv
import io
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_DELIMITERS = ",;\t|"
_HEADER_BYTES, _BLOCK_BYTES = 1 << 16, 16 << 20
_DELIMITER = b"delimiter"
_NO_VALUE = pa.array(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"])
_WHOLE = r"-?(0|[1-9]\d*)"
_FRACTION = rf"({_WHOLE}(\.\d+)?|-?\.\d+)([eE][-+]?\d+)?|-?inf"


def read_csv(data: bytes, key_names: Sequence[str]) -> pa.Table:
    """All cells as text. The delimiter is the one under which the header has the key's column."""
    lines = io.StringIO(data[:_HEADER_BYTES].decode("utf-8-sig", "replace"), newline=None)
    line = next((line for line in lines if line.strip(f'{_DELIMITERS}" \n')), "")
    if "\0" in line:
        raise ValueError("it is not UTF-8 text. Save it as CSV in UTF-8")
    headers = {each: next(csv.reader([line], delimiter=each), []) for each in _DELIMITERS}
    fitting = [each for each in headers if set(key_names) & set(map(str.strip, headers[each]))]
    if not fitting:
        raise ValueError(
            f"its first row, {line.strip()[:200]!r}, names no column {key_names[-1]!r}. That row "
            "must be the header. Delete any rows above it, or name the column with right_on="
        )
    delimiter = fitting[0]
    names = [name.strip() for name in headers[delimiter]]
    numbers = list(map(str, range(len(names))))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=numbers, block_size=_BLOCK_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(f"{delimiter} ") else "skip",
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.large_string())),
    )
    has_text = reduce(pc.or_, (pc.not_equal(column, "") for column in table.columns))
    # A column with no name is a trailing delimiter, or the row numbers that pandas writes.
    named = [at for at, name in enumerate(names) if name]
    table = table.filter(has_text).slice(1).rename_columns(names).select(named)
    return table.replace_schema_metadata({_DELIMITER: delimiter})


def with_types(cells: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Turn the columns that hold only numbers, or only true and false, into those."""
    has_decimal_commas = cells.schema.metadata[_DELIMITER] != b","
    pairs = zip(cells.column_names, cells.columns, strict=True)
    return {name: _typed(name, column, has_decimal_commas) for name, column in pairs}


def _typed(name: str, column: pa.ChunkedArray, has_decimal_commas: bool) -> pa.ChunkedArray:
    trimmed = pc.ascii_trim_whitespace(column)
    values = pc.if_else(pc.is_in(trimmed, _NO_VALUE), None, trimmed)
    present = values.drop_null()

    def all_are(pattern: str, cells: pa.ChunkedArray = present) -> bool:
        # The first few rule out a column of captions at once.
        parts = cells.slice(0, 16), cells
        return all(pc.all(pc.match_substring_regex(p, f"^({pattern})$")).as_py() for p in parts)

    if all_are(_WHOLE):
        with suppress(pa.ArrowInvalid):  # past 64 bits, a float would round it
            return values.cast(pa.int64())
    elif all_are(_FRACTION):
        return values.cast(pa.float64())
    elif all_are("(?i:true|false)"):
        return values.cast(pa.bool_())
    elif has_decimal_commas and all_are(_FRACTION.replace(r"\.", ",")):
        if all_are(r"-?\d+|-?[1-9]\d{0,2},\d{3}"):
            example = present.filter(pc.match_substring(present, ","))[0]
            raise ValueError(
                f"in its column {name!r}, the comma of {example} may mark decimals or thousands. "
                "Save it with decimal points, and with no separator for thousands"
            )
        return pc.replace_substring(values, ",", ".").cast(pa.float64())
    elif not len(present) and not pc.any(pc.not_equal(trimmed, "")).as_py():
        return pa.chunked_array([pa.nulls(len(column))])
    return as_text(column)


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Undo `="007"`, which keeps a spreadsheet from making a number of text."""
    if not pc.any(pc.starts_with(cells, '="')).as_py():
        return cells
    is_wrapped = pc.match_substring_regex(cells, r'^="([^"]|"")*"$')
    inside = pc.replace_substring(pc.utf8_slice_codeunits(cells, 2, -1), '""', '"')
    return pc.if_else(is_wrapped, inside, cells)
