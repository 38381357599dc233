"""Unpacking a compressed shard into the cache, as a stream."""

from typing import BinaryIO

from wids.cache.draft import Destination, Draft
from wids.cache.shard_file import Provenance, ShardFile
from wids.errors import BadShardError
from wids.progress import ProgressBar
from wids.tar.compression import compression_of, decompress
from wids.tar.header import BLOCK, MalformedError
from wids.tar.scan import scan
from wids.waiting import safe_point


def sniff_compression(file: BinaryIO) -> str | None:
    file.seek(0)
    return compression_of(file.read(BLOCK))


def unpack(file: BinaryIO, compression: str, provenance: Provenance, to: Destination) -> ShardFile:
    """Publish the unpacked copy only if it is a sound tar."""
    file.seek(0)
    with Draft(to) as draft:
        try:
            with ProgressBar(f"Unpacking {to.shard}", None, "B") as bar:
                for chunk in decompress(file, compression, provenance.stored_bytes):
                    draft.write(chunk)
                    bar.update(len(chunk))
                    safe_point()
        except MalformedError as error:
            raise BadShardError(
                f"{to.shard}: {error}. Download or write the shard again."
            ) from error
        draft.trim()
        members = scan(draft.file, f"{to.shard} (unpacked)")
        copy = draft.finish(provenance)
    copy.members = members
    return copy
