"""Values to the bytes that the writer stores."""

import io
from typing import Any

from wids.codecs import formats
from wids.codecs.table import Encode, codec_for, split_gzip
from wids.member_file import MemberFile

RAW_TYPES = (bytes, bytearray, memoryview, io.BytesIO, MemberFile)
_GZIP_MAGIC = b"\x1f\x8b"


def as_bytes(value: Any) -> bytes:
    """The contents of a value of one of the `RAW_TYPES`."""
    return value.getvalue() if isinstance(value, io.BytesIO | MemberFile) else bytes(value)


def encoder_for(field: str) -> Encode:
    """The function from a value of this field to its bytes. Bytes are stored as they are."""
    codec, is_gzip = codec_for(field), split_gzip(field)[1]

    def encode(value: Any) -> bytes:
        if not isinstance(value, RAW_TYPES):
            return codec.encode(value)
        data = as_bytes(value)
        return formats.encode_gzip(data) if is_gzip and not data.startswith(_GZIP_MAGIC) else data

    return encode
