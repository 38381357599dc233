"""A table to join, from pyarrow, pandas, polars or files, split into its key and its columns."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet

from wids import limits, urls
from wids.cache import answers
from wids.cache.store import Store
from wids.errors import JoinError, printable
from wids.files import open_regular
from wids.joins.contents import TableContents
from wids.joins.csv_text import as_text, read_csv, with_types
from wids.joins.matching import Target
from wids.joins.values import UNTYPED, Values, in_one_piece
from wids.process import in_threads

_EXTENSION = re.compile(r"\.(parquet|pq|csv|tsv|jsonl|ndjson|json)(?:\.(gz|zst))?$", re.IGNORECASE)
_COMPRESSIONS = {"gz": "gzip", "zst": "zstd"}
_IS_UNTYPED = b"wids untyped key"
_MAX_FILE_BYTES = 1 << 40
_JSON_BLOCK_BYTES = 16 << 20
_FILES_AT_ONCE = 8


class SideTable(NamedTuple):
    key_name: str
    keys: Values
    columns: pa.RecordBatch
    """In one piece, since taking rows from a column of several chunks first copies it whole."""

    @classmethod
    def of(cls, table: pa.Table, key_names: Sequence[str], label: str) -> "SideTable":
        """The key is the first of `key_names` that is there."""
        with _naming(label):
            key_name = _key_name(table, key_names)
            keys = Values.of(table[key_name], f"The column {key_name!r} of {label}")
            if _IS_UNTYPED in (table.schema.metadata or {}):
                keys = keys._replace(kind=UNTYPED)
            # Samples have their own __names__, and pandas adds some for its index.
            kept = [n for n in table.column_names if n != key_name and not re.match("__.*__$", n)]
            arrays = [in_one_piece(table[name]) for name in kept]
        return cls(key_name, keys, pa.record_batch(arrays, names=kept))

    def target(self, prefix: str, replaced: Collection[str], label: str) -> Target:
        contents = TableContents(self.keys, self.columns, prefix, replaced, label)
        return Target.of(contents, self.keys, f"the column {self.key_name!r} of {label}")


def as_arrow(other: Any) -> pa.Table:
    library = type(other).__module__.partition(".")[0]
    if not hasattr(other, "__arrow_c_stream__") and library != "pandas":
        raise TypeError(
            "join takes a dataset, a table of pyarrow, pandas or polars, or the name of a file, "
            f"not a {type(other).__name__}."
        )
    with _naming("the table"):
        # Through the C interface, polars gives views of strings, which Arrow cannot take rows of.
        return other.to_arrow() if library == "polars" else pa.table(other)


def check_extension(url: str) -> re.Match[str]:
    if (extension := _EXTENSION.search(urls.file_name(url))) is None:
        raise ValueError(
            f"{urls.redact(url)} is not named like a Parquet, CSV, JSON Lines or JSON file. For a "
            'folder of them, pass a glob such as "scores/*.parquet". For shards, pass '
            "wids.ShardListDataset(shards)."
        )
    return extension


def is_csv(url: str) -> bool:
    return check_extension(url)[1].lower() in ("csv", "tsv")


def read_files(
    file_urls: Sequence[str], store: Store, key_names: Sequence[str], label: str
) -> pa.Table:
    """Files of one format as one table."""

    def read(url: str) -> pa.Table:
        with _naming(urls.redact(url)):
            table = _parse(url, _fetch(url, store), key_names)
            _key_name(table, key_names)  # here, the error can name the one file
            return table

    tables = list(in_threads(read, file_urls, _FILES_AT_ONCE))
    with _naming(label):
        table = _concatenated(tables, file_urls)
        if not is_csv(file_urls[0]):
            return table
        # Only now, so that a column is of one type in all the files.
        key_name = _key_name(table, key_names)
        keys = pc.if_else(pc.equal(table[key_name], ""), None, as_text(table[key_name]))
        return _untyped(pa.table({key_name: keys} | with_types(table.drop_columns(key_name))))


@contextmanager
def _naming(label: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, OverflowError, RecursionError, pa.ArrowException) as error:
        reason = printable(getattr(error, "strerror", None) or str(error))[:600].rstrip(".")
        advice = " Save it as UTF-8." if "invalid utf8" in reason.lower() else ""
        raise JoinError(f"{label} cannot be joined: {reason}.{advice}") from error


def _key_name(table: pa.Table, key_names: Sequence[str]) -> str:
    names = table.column_names
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"several of its columns are named {repeated[0]!r}. Rename them")
    for name in key_names:
        if name in names:
            return name
    for name in names:
        if name.lower() in map(str.lower, key_names):
            return str(name)
    raise ValueError(
        f"it has no column {' or '.join(map(repr, key_names))}, only {names[:30]}. Name the one to "
        "match with right_on="
    )


def _fetch(url: str, store: Store) -> bytes:
    if (path := store.local_path(url)) is None:
        return answers.read_whole(store, url, _MAX_FILE_BYTES)
    with open_regular(path) as file:
        return file.read()


def _parse(url: str, data: bytes, key_names: Sequence[str]) -> pa.Table:
    extension, compression = (part and part.lower() for part in check_extension(url).groups())
    if compression:
        stream = pa.input_stream(pa.py_buffer(data), _COMPRESSIONS[compression])
        most, parts = limits.max_expanded_bytes(len(data)), bytearray()
        while part := stream.read(_JSON_BLOCK_BYTES):
            parts += part
            if len(parts) > most:
                raise ValueError(f"it expands past the limit of {most} bytes. Unpack it first")
        data = bytes(parts)
    if extension in ("csv", "tsv"):
        return read_csv(data, key_names)
    if extension in ("jsonl", "ndjson"):
        return _read_json_lines(data)
    if extension == "json":
        return _read_json(data, key_names[0])
    return pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read()


def _read_json_lines(data: bytes) -> pa.Table:
    def read(schema: pa.Schema | None) -> pa.Table:
        return pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(block_size=_JSON_BLOCK_BYTES),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )

    # Arrow takes any text that looks like a date for one, and no option turns that off.
    try:
        table = read(None)
    except pa.ArrowInvalid as error:
        raise ValueError(
            f"{str(error).rstrip('.')}. Each line must be one JSON object, with one type for each "
            "name, and null for NaN or Infinity"
        ) from error
    found = pa.struct(table.schema)
    wanted = _dates_as_text(found)
    table = table if wanted == found else read(pa.schema(wanted))
    table.validate(full=True)  # the parser lets text through that is not UTF-8
    return table


def _dates_as_text(found: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(found):
        return pa.struct([(field.name, _dates_as_text(field.type)) for field in found])
    if pa.types.is_list(found):
        return pa.list_(_dates_as_text(found.value_type))
    return pa.string() if pa.types.is_timestamp(found) else found


def _read_json(data: bytes, key_name: str) -> pa.Table:
    """`{key: {name: value}}`, or a list of records."""
    try:
        value = json.loads(data, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error}). For JSON Lines, name it .jsonl") from error
    records = list(value.values()) if isinstance(value, dict) else value
    if not isinstance(records, list) or not all(isinstance(each, dict) for each in records):
        raise ValueError('it must hold {"key": {"name": value}}, or a list of objects')
    names = dict.fromkeys(name for record in records for name in record)
    columns = {}
    for name in names:
        try:
            columns[name] = pa.array([record.get(name) for record in records])
        except (pa.ArrowException, OverflowError) as error:
            raise ValueError(f"its values of {name!r} are not of one type: {error}") from error
    if isinstance(value, list):
        return pa.table(columns)
    return _untyped(pa.table(columns | {key_name: pa.array(list(value), pa.string())}))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"it has {name!r} more than once in one object. Keep one")
    return mapping


def _untyped(table: pa.Table) -> pa.Table:
    return table.replace_schema_metadata({_IS_UNTYPED: b""})


def _concatenated(tables: list[pa.Table], file_urls: Sequence[str]) -> pa.Table:
    schema = tables[0].schema
    for table, url in zip(tables, file_urls, strict=True):
        try:
            schema = pa.unify_schemas([schema, table.schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise ValueError(f"{urls.redact(url)} differs from those before it: {error}") from error
    return pa.concat_tables(tables, promote_options="permissive")
