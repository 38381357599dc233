"""A shard's bytes together with its index."""

from dataclasses import replace

from wids.errors import ShardError
from wids.files import Buffer, Stamp, map_file
from wids.index.cached import load_index
from wids.index.rules import Rules
from wids.index.stored import ShardIndex
from wids.storage.ref import ShardRef
from wids.storage.store import Opened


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
    ref.check_count(index.count)
    return index


def map_opened(opened: Opened, ref: ShardRef, rules: Rules) -> tuple[Buffer, ShardIndex]:
    """Index and map an open shard, and close its file."""
    with opened.file as file:
        index = index_opened(opened, ref, rules)
        try:
            data = map_file(file)
        except OSError as error:
            raise ShardError(
                f"{ref.label} cannot be mapped: {error.strerror}. If memory is limited "
                "(`ulimit -v`), lower lru_size."
            ) from error
    if len(data) != index.about.shard_bytes:
        raise ShardError(
            f"{ref.label} changed while it was being opened. Wait until it is written."
        )
    return data, index
