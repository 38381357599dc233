"""The values that a join compares: bytes, and the kind of thing that they stand for."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wids.errors import JoinError
from wids.ints import Ints
from wids.rows.shard import Shard
from wids.tables.types import with_large_offsets
from wids.tar.names import NameCodec

TEXT, NUMBERS = "text", "numbers"
UNTYPED = ""
"""The kind of a CSV file's cells and a JSON object's names, which can spell a number or a text."""
EXAMPLES = 3
_WHOLE_FLOAT = r"^(-?\d{1,15})[.,](?:00?|0000+)$"
"""Three zeros may be thousands, and a float of more digits may have been rounded."""


class Values(NamedTuple):
    array: pa.LargeBinaryArray
    kind: str

    @classmethod
    def of(cls, column: pa.ChunkedArray, label: str) -> "Values":
        """Numbers compare as their digits, so that 17 in any width, and 17.0, are equal."""
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        found = column.type
        try:
            if pa.types.is_floating(found) or pa.types.is_decimal(found):
                column = column.cast(pa.int64())
            if pa.types.is_integer(column.type):
                kind, column = NUMBERS, column.cast(pa.large_string())
            elif pa.types.is_boolean(found) or pa.types.is_temporal(found):
                kind, column = f"{found} values", column.cast(pa.large_string())
            else:
                kind = UNTYPED if pa.types.is_null(found) else TEXT
            column = column.cast(pa.large_binary())
        except pa.ArrowException as error:
            raise JoinError(
                f"{label} holds {found} values, which cannot be matched ({error}). Join on a "
                "column of text or whole numbers."
            ) from error
        return cls(in_one_piece(column), kind)

    @classmethod
    def of_texts(cls, texts: Iterable[str]) -> "Values":
        encoded = [text.encode(errors="surrogateescape") for text in texts]
        return cls(pa.array(encoded, pa.large_binary()), TEXT)

    @classmethod
    def of_keys(cls, shards: Iterable[Shard], codec: NameCodec) -> "Values":
        """All the keys of these shards, as UTF-8, with no Python object for each."""
        parts = [pa.array([], pa.large_binary())]
        for shard in shards:
            keys = shard.index.keys
            if codec != NameCodec():
                keys = codec.decode(keys, shard.ref.label).encode(errors="surrogateescape")
            ends = np.flatnonzero(np.frombuffer(keys, np.uint8) == 0)
            offsets = np.append(0, ends - np.arange(len(ends)))
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(keys.replace(b"\0", b""))]
            parts.append(pa.Array.from_buffers(pa.large_binary(), len(ends), buffers))
        return cls(pa.concat_arrays(parts), TEXT)

    def take(self, rows: Ints) -> "Values":
        return self._replace(array=self.array.take(rows))

    def as_numbers(self) -> "Values":
        """Untyped values, spelled as numbers compare: pandas saves 17.0 if the column has a gap."""
        if self.kind != UNTYPED:
            return self
        return self._replace(array=pc.replace_substring_regex(self.array, _WHOLE_FLOAT, r"\1"))


def in_one_piece(column: pa.ChunkedArray) -> pa.Array:
    column = with_large_offsets(column)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def examples(array: pa.Array, kind: str) -> str:
    """The first few values, for a message."""

    def shown(value: bytes | None) -> str:
        text = "null" if value is None else value[:100].decode(errors="backslashreplace")
        return repr(text) if kind in (TEXT, UNTYPED) and value is not None else text

    return ", ".join(map(shown, array[:EXAMPLES].to_pylist())) or "nothing"
