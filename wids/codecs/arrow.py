"""Decoding a whole `binary` array of Arrow, with no `bytes` object for each value.

Each function returns None if any value is damaged or needs more care, such as text with a BOM.
`formats` then decodes the column.
"""

from typing import Any

import numpy as np

from wids.casts import cast_to
from wids.ints import Ints


def decode_texts(column: Any) -> list[str] | None:
    import pyarrow

    try:
        texts: list[str] = column.view(pyarrow.string()).to_pylist()
    except UnicodeDecodeError:
        return None
    joined = "".join(texts)
    return None if "\r" in joined or "\ufeff" in joined else texts


def decode_labels(column: Any) -> Ints | None:
    _, offsets, data = column.buffers()
    edges = memoryview(offsets).cast("i")[column.offset :]
    if not data[edges[0] : edges[len(column)]].to_pybytes().isdigit():  # Arrow would take "0x1F"
        return None
    try:
        labels = cast_to("int64")(column)
    except ValueError:  # an empty member, or more than 64 bits
        return None
    return np.frombuffer(labels.buffers()[1], np.int64, len(column))
