"""Writing a table to a Parquet file, or to a CSV file that a spreadsheet cannot misread."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet

from wids.files import atomic_write

_ROWS_AT_ONCE = 8192
_CONVERTED = re.compile(
    r"[\W\d]|(true|false)\s*\Z|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d", re.I
)
"""How text begins that a spreadsheet may take for a formula, number, truth value or date."""
_FORMULA = re.compile(r"\s*[-+=@]")
_MAX_LITERAL = 255
"""Excel's limit for a string within a formula."""
_MAX_EXACT = 10**15
"""Spreadsheets keep 15 digits of a number."""


def save_parquet(table: pa.Table, path: Path) -> None:
    with atomic_write(path) as file:
        try:
            pyarrow.parquet.write_table(table, file)
        except pa.ArrowNotImplementedError as error:  # a column of objects that are all empty
            raise ValueError(f"{path} cannot be written: {error} Leave that column out.") from None


def save_csv(table: pa.Table, path: Path, *, plain: bool) -> None:
    """Unless it is `plain`, the file is for spreadsheets: see `_guarded`."""
    with atomic_write(path) as file:
        _write_csv(table, file, plain)


def _write_csv(table: pa.Table, file: BinaryIO, plain: bool) -> None:
    # Without a byte order mark, Excel reads the file in the system's code page.
    text = io.TextIOWrapper(file, "utf-8" if plain else "utf-8-sig", newline="")
    writer, cell = csv.writer(text), _plain if plain else _guarded
    writer.writerow(map(cell, table.column_names))
    for batch in table.to_batches(_ROWS_AT_ONCE):
        writer.writerows(zip(*(map(cell, column.to_pylist()) for column in batch), strict=True))
    text.detach()  # flushes, and leaves the file open


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=lambda other: str(_plain(other)))
    return value


def _guarded(value: Any) -> Any:
    """Write `007` as the formula `="007"`, which a spreadsheet shows, and saves, as that text.

    Quotes alone would not do: spreadsheets convert what is inside them.
    """
    value = _plain(value)
    if type(value) is int and abs(value) >= _MAX_EXACT:
        return f'="{value}"'
    if not isinstance(value, str) or not _CONVERTED.match(value):
        return value
    if len(value.encode("utf-16-le")) <= 2 * _MAX_LITERAL and not re.search(r"[\r\n\\]", value):
        # Spreadsheets differ in how a string within a formula holds a quote.
        return '="' + value.replace('"', '"&CHAR(34)&"') + '"'
    return f"'{value}" if _FORMULA.match(value) or not re.search(r"[^\W\d]", value) else value
