"""Values to the bytes that the writer stores."""

import io
from typing import Any

from wids.codecs import formats
from wids.codecs.table import Encode, codec_for, split_gzip

_GZIP_MAGIC = b"\x1f\x8b"


def encoder_for(field: str) -> Encode:
    """The function from a value of this field to its bytes. Bytes are stored as they are."""
    codec, is_gzip = codec_for(field), split_gzip(field)[1]

    def encode(value: Any) -> bytes:
        if not isinstance(value, bytes | bytearray | memoryview | io.BytesIO):
            return codec.encode(value)
        data = value.getvalue() if isinstance(value, io.BytesIO) else bytes(value)
        return formats.encode_gzip(data) if is_gzip and not data.startswith(_GZIP_MAGIC) else data

    return encode
