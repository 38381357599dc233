"""A shard's bytes together with its index."""

import errno
from dataclasses import replace

from wids.cache.store import Opened
from wids.errors import ShardError
from wids.files import Buffer, Stamp, map_file
from wids.index.cached import load_index
from wids.index.rules import Rules
from wids.index.stored import ShardIndex
from wids.ref import ShardRef


def rules_for(ref: ShardRef, asked: Rules) -> Rules:
    """The grouping that the shard's descriptor records, except where the caller chose another."""
    return replace(asked, **(ref.grouping | asked.recorded())) if ref.grouping else asked  # type: ignore[arg-type]


def index_opened(opened: Opened, ref: ShardRef, rules: Rules) -> ShardIndex:
    """Find or make the index of an open shard, and check its count."""
    try:
        stamp = "-".join(map(str, Stamp.of(opened.file.fileno())))
        index = load_index(opened.file, stamp, opened.shelf, rules_for(ref, rules), ref.label)
    except OSError as error:
        raise ShardError(f"{ref.label} cannot be read: {error.strerror or error}.") from error
    if seems_cut(index, ref):
        expected = "" if ref.nsamples is None else f" of {ref.nsamples}"
        raise ShardError(
            f"{ref.label} seems cut: it stops at byte {index.about.shard_bytes} with no end "
            f"marker, after {index.count}{expected} samples. Download or write it again. "
            "If it is whole, add the marker: `truncate -s +1024 SHARD`."
        )
    ref.check_count(index.count)
    return index


def seems_cut(index: ShardIndex, ref: ShardRef) -> bool:
    """Whether a shard has no end marker, and its size or count does not show it to be whole."""
    if index.about.ended or ref.filesize is not None:
        return False
    return ref.nsamples != index.count or index.last_sample_lacks_fields()


def map_opened(opened: Opened, ref: ShardRef, rules: Rules) -> tuple[Buffer, ShardIndex]:
    """Index and map an open shard, and close its file."""
    with opened.file as file:
        index = index_opened(opened, ref, rules)
        try:
            data = map_file(file)
        except OSError as error:
            remedy = (
                "If memory is limited (`ulimit -v`), lower lru_size."
                if error.errno == errno.ENOMEM
                else "Copy it to another file system, or name it by its URL if this is a mount."
            )
            raise ShardError(f"{ref.label} cannot be mapped: {error.strerror}. {remedy}") from error
    if len(data) != index.about.shard_bytes:
        raise ShardError(
            f"{ref.label} changed while it was being opened. Wait until it is written."
        )
    return data, index
