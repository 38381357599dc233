"""Keeping the cache within its limit. Whoever changes what it holds takes `lock("room")`."""

import os
import shutil
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wids.cache.directory import Cache, Holding

_SPARE_PART = 50
"""Listing a large cache is slow, so one eviction frees up to this part of it for those to come."""


class Outcome(NamedTuple):
    lacking_bytes: int
    draft_bytes: int
    evictions: int


def capacity(cache: Cache) -> int:
    """The bytes of shards that could be held, if all that may be evicted were."""
    holdings = list(cache.holdings())
    with suppress(OSError):
        os.makedirs(cache.root, exist_ok=True)
        evictable = _total([held for held in holdings if not held.kept])
        return evictable - _excess(cache, _total(holdings), [])
    return 0


def make_room(cache: Cache, extra: int, spare: Container[str]) -> Outcome:
    """Evict the least recently used shards until `extra` more bytes fit; none if that cannot be."""
    drafts = cache.sweep_drafts()
    draft_bytes = sum(draft.st_size for draft in drafts)
    if (total := _read_total(cache)) is not None and _excess(cache, total, drafts) + extra <= 0:
        return Outcome(0, draft_bytes, 0)

    holdings = sorted(cache.holdings(), key=lambda held: held.used_ns)
    total = _total(holdings)
    lacking = _excess(cache, total, drafts) + extra
    evictable = [held for held in holdings if not (held.kept or held.folder.name in spare)]
    evictions = 0
    if lacking > _total(evictable):
        lacking -= _total(evictable)
    elif lacking > 0:
        most_to_spare = total // _SPARE_PART
        for held in evictable:
            if lacking <= 0 and held.size - lacking > most_to_spare:
                break
            held.folder.delete()
            if not held.folder.files():  # Windows deletes no file that is in use
                lacking, total, evictions = lacking - held.size, total - held.size, evictions + 1
    _total_file(cache).write_text(str(total))
    return Outcome(max(0, lacking), draft_bytes, evictions)


def add_to_total(cache: Cache, size: int) -> None:
    """Count a shard before it appears: a total that is too high only costs a fresh count."""
    if (total := _read_total(cache)) is not None:
        _total_file(cache).write_text(str(total + size))


def _total(holdings: list[Holding]) -> int:
    return sum(held.size for held in holdings)


def _total_file(cache: Cache) -> Path:
    return Path(cache.root, "held")


def _read_total(cache: Cache) -> int | None:
    with suppress(OSError, ValueError):
        return int(_total_file(cache).read_bytes())
    return None


def _excess(cache: Cache, held_bytes: int, drafts: list[os.stat_result]) -> int:
    """How far the cache is over its limit; negative where there is room."""
    if cache.limit is not None:
        return held_bytes + sum(draft.st_size for draft in drafts) - cache.limit
    disk = shutil.disk_usage(cache.root)
    # A draft has its final size from the start, and takes up disk only as it is written.
    unwritten = (d.st_size - 512 * getattr(d, "st_blocks", d.st_size) for d in drafts)
    return disk.total // 10 - disk.free + sum(max(0, size) for size in unwritten)
