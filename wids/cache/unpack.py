"""Unpacking a compressed shard as a stream."""

from typing import BinaryIO

from wids.cache.copies import Draft
from wids.errors import ShardError
from wids.files import Stamp
from wids.progress import ProgressBar
from wids.tar.compression import compression_of, decompress
from wids.tar.header import BLOCK, MalformedError
from wids.tar.scan import scan


def sniff_compression(file: BinaryIO) -> str | None:
    file.seek(0)
    return compression_of(file.read(BLOCK))


def unpack(file: BinaryIO, compression: str, draft: Draft, shard: str) -> None:
    """Unpack `file` into `draft`, and check that the result is a sound tar."""
    stored_bytes = Stamp.of(file.fileno()).size
    file.seek(0)
    try:
        with ProgressBar(f"Unpacking {shard}", None, "B") as bar:
            for chunk in decompress(file, compression, stored_bytes):
                draft.write(chunk)
                bar.update(len(chunk))
    except MalformedError as error:
        raise ShardError(f"{shard}: {error}. Download or write the shard again.") from error
    draft.trim()
    scan(draft.file, f"{shard} (unpacked)")
