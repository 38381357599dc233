"""Columns of bytes to columns of values. Each value meets its decoder once."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from itertools import starmap
from typing import Any

from wids.codecs.decoder import Decoder
from wids.codecs.table import RAW, Codec
from wids.fields import FieldError, is_field
from wids.member_file import MemberFile
from wids.reading.crop_columns import crop_columns
from wids.rows.columns import Column, RawColumns
from wids.rows.plans import MAX_REMEMBERED

Failures = dict[int, FieldError]
"""By place, the samples that have a field which cannot be decoded."""


class FieldCodecs(dict[str, Callable[[bytes], Any]]):
    """Each field's codec, looked up once. As a mapping, it has the functions for single values."""

    def __init__(self, decoder: Decoder | None) -> None:
        self._decoder = decoder
        self.cropper = decoder.cropper if decoder else None
        self._codecs: dict[str, Codec] = {}

    def __missing__(self, field: str) -> Callable[[bytes], Any]:
        # A joined column of bytes is a value already.
        convert = (self.codec(field).decode or io.BytesIO) if is_field(field) else bytes
        self[field] = convert
        return convert

    def codec(self, field: str) -> Codec:
        if (codec := self._codecs.get(field)) is None:
            if len(self._codecs) >= MAX_REMEMBERED:
                self._codecs.clear()
                self.clear()
            codec = self._codecs[field] = self._decoder.codec(field) if self._decoder else RAW
        return codec


def decode_columns(
    raw: RawColumns, codecs: FieldCodecs, *, as_files: bool
) -> tuple[dict[str, Column], Failures]:
    """Fields with no decoder become `BytesIO` objects if `as_files`, and else stay `bytes`.

    Without `as_files`, the caller is making a batch, and cropped images are written into it.
    """
    columns = raw.columns.copy()
    failures: Failures = {}
    for field, column in raw.columns.items():
        codec, places = codecs.codec(field), column.places
        if not ((codec.decode or as_files) and is_field(field)):
            continue
        decode_arrow = None if column.array is None else codec.decode_arrow
        if decode_arrow and (done := decode_arrow(column.array)) is not None:
            columns[field] = Column(done, None) if type(done) is list else Column(None, None, done)
            continue
        data = column.values
        pending: Iterator[Any]
        if raw.has_files and MemberFile in map(type, data):
            pending = map(partial(_unless_file, codecs[field]), data)
        elif codec.decode_many:
            pending = codec.decode_many(data)
        else:  # a fifth quicker for `BytesIO` than `map`, as it reuses one tuple of arguments
            pending = starmap(codecs[field], zip(data))  # noqa: RUF058
        values, errors = drain(pending, len(data))
        columns[field] = Column(values, places)
        for row, error in errors.items():
            failures.setdefault(places[row] if places else row, FieldError.decoding(field, error))
    if codecs.cropper:
        failures = crop_columns(raw, columns, codecs.cropper, stack=not as_files) | failures
    return columns, failures


def _unless_file(convert: Callable[[bytes], Any], data: Any) -> Any:
    return data if type(data) is MemberFile else convert(data)


def drain(pending: Iterator[Any], count: int) -> tuple[list[Any], dict[int, Exception]]:
    """List the values, with None for each that raises."""
    values: list[Any] = []
    errors: dict[int, Exception] = {}
    while len(values) < count:
        try:
            values.extend(pending)  # it keeps the values that came before an exception
            if len(values) < count:
                raise RuntimeError("the decoder raised StopIteration")
        except Exception as error:
            errors[len(values)] = error
            values.append(None)
    return values, errors
