"""A table's column that replaces a field becomes that field: its values are encoded as members.

So transforms, `batch` and `export` meet a new caption just where the old one was.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from wids.codecs.encoder import encoder_for
from wids.errors import JoinError
from wids.fields import is_field, normal
from wids.member_file import Opened, Piece
from wids.tables.columns import BYTES, inner_extension, parse_columns
from wids.tables.extract import typed
from wids.tables.types import MisfitError
from wids.tables.values import DamagedMemberError, column_values


def as_fields(names: Sequence[str], replaced: Collection[str]) -> list[str]:
    """The names, with a field in place of the first that means it."""
    fields = {normal(name): name for name in sorted(filter(is_field, replaced))}
    return [fields.pop(normal(name), name) for name in names]


def as_members(field: str, values: list[Any], label: str) -> list[bytes]:
    encode = encoder_for(field)
    if inner_extension(field) == "json":  # a table holds a document as its text
        values = [value.encode() if isinstance(value, str) else value for value in values]
    try:
        return list(map(encode, values))
    except Exception as error:
        raise _unfit(field, label, error) from error


def column_of(field: str, detail: str, members: list[bytes], label: str) -> pa.Array:
    """What `table` would give for `field + detail` if a shard had these members."""
    (spec,) = parse_columns([field + detail]).values()
    try:
        is_size = spec.measure == BYTES
        return typed(
            spec, [*map(len, members)] if is_size else column_values(field, members, [spec])[0]
        )
    except DamagedMemberError as damage:
        raise _unfit(field, label, damage.cause) from damage.cause
    except MisfitError as misfit:
        raise _unfit(field, label, misfit) from None


class MemberInMemory(NamedTuple):
    """Implements `MemberReader`."""

    data: bytes

    def open(self) -> Opened:
        return Opened(len(self.data), [])

    def read(self, start: int, end: int, run_bytes: int) -> Piece:
        return Piece(0, memoryview(self.data))

    def close(self) -> None:
        """It holds nothing."""


def _unfit(field: str, label: str, cause: Exception) -> JoinError:
    return JoinError(
        f"The column {field[1:]!r} of {label} cannot replace the field {field!r}: "
        f'{str(cause).rstrip(".")}. Convert the column, or keep both with prefix="new_".'
    )
