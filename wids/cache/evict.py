"""Keeping the cache within its limit. Whoever changes what it holds takes `Space.lock()`."""

import os
import re
import shutil
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from wids.cache.entry import HASH, CacheEntry, Usage, list_folder
from wids.cache.lock import Lock, is_held
from wids.files import read_short
from wids.waiting import wait_until

KINDS = ("shards", "indexes")
RELEASE_SECONDS = 0.5
"""How often a process looks for evicted shards that it still has open."""

_MAX_RESERVE_BYTES = 50 * 10**9
_SPARE_PART = 50
"""Listing a large cache is slow, so an eviction frees up to 1/50 of it more than it must."""
_INDEX_PART = 10
"""Indexes are evicted after shards, as long as they take up no more than 1/10 of the cache."""
_USED = attrgetter("used_ns")
_LOCK_PATIENCE_SECONDS = 5.0
_SHARD_DRAFT = re.compile(rf"({HASH})\.{HASH}")
_SMALL_DRAFT = re.compile(rf"\.{HASH}\.tmp")
_SMALL_DRAFT_SECONDS = 60


class Outcome(NamedTuple):
    lacking_bytes: int
    draft_bytes: int
    evictions: int


class Space:
    """The bytes under `root`. With no `limit`, a tenth of the disk stays free, 50 GB at most."""

    def __init__(self, root: str, limit: int | None) -> None:
        self.root, self.limit = root, limit
        self.drafts = Path(root, "drafts")

    def lock(self) -> Lock:
        return Lock(self.lock_path("space"), f"make room in {self.root}", _LOCK_PATIENCE_SECONDS)

    def lock_path(self, name: str) -> Path:
        return Path(self.root, "locks", f"{name}.lock")

    def usages(self, *kinds: str) -> Iterator[Usage]:
        for folder in (os.path.join(self.root, kind) for kind in kinds or KINDS):
            for name in list_folder(folder):
                if re.fullmatch(HASH, name):
                    with suppress(OSError):
                        yield CacheEntry(os.path.join(folder, name)).usage()

    def capacity(self) -> int:
        """The bytes of shards that could be held, if all that may be evicted were."""
        usages = list(self.usages())
        with suppress(OSError):
            os.makedirs(self.root, exist_ok=True)
            evictable = _total([usage for usage in usages if not usage.kept])
            return evictable - self._excess(_total(usages), [])
        return 0

    def make_room(self, extra: int, spare: Container[str] = ()) -> Outcome:
        """Evict the least recently used entries until `extra` more bytes fit, or else none."""
        drafts = self.sweep_drafts()
        draft_bytes = sum(draft.st_size for draft in drafts)
        if (total := self._read_total()) is not None and self._excess(total, drafts) + extra <= 0:
            return Outcome(0, draft_bytes, 0)

        usages = self._in_order_of_eviction()
        total = _total(usages)
        lacking = self._excess(total, drafts) + extra
        evictable = [usage for usage in usages if not (usage.kept or usage.entry.name in spare)]
        evictions = 0
        if lacking > _total(evictable):
            lacking -= _total(evictable)
        elif lacking > 0:
            most_to_spare = total // _SPARE_PART
            for entry, _, size, _ in evictable:
                if lacking <= 0 and size - lacking > most_to_spare:
                    break
                is_shard = any(name.endswith(".tar") for name in entry.files())
                entry.delete()
                if not entry.files():  # Windows deletes no file that is in use
                    lacking, total, evictions = lacking - size, total - size, evictions + is_shard
            # A deleted file takes up the disk until the last process lets go of it. Without this
            # wait, the next download would find the disk as full as before and evict more.
            wait_until(
                lambda: not evictions or self._excess(total, drafts) + extra <= max(0, lacking),
                "other processes to close evicted shards",
                3 * RELEASE_SECONDS,
            )
        self._write_total(total)
        return Outcome(max(0, lacking), draft_bytes, evictions)

    def add(self, size: int) -> None:
        """Add to the running total before a file appears. A total that is too high is harmless."""
        if (total := self._read_total()) is not None:
            self._write_total(total + size)

    def sweep_drafts(self, *, of: str = "") -> list[os.stat_result]:
        """Delete the drafts of dead writers, and of the entry whose lock the caller just took."""
        live = []
        abandoned_before = time.time() - _SMALL_DRAFT_SECONDS
        for name in list_folder(self.drafts):
            path = self.drafts / name
            with suppress(OSError):
                status = path.stat()
                if match := _SHARD_DRAFT.fullmatch(name):
                    if match[1] == of or not is_held(self.lock_path(match[1])):
                        path.unlink()
                    else:
                        live.append(status)
                elif _SMALL_DRAFT.fullmatch(name) and status.st_mtime < abandoned_before:
                    path.unlink()
        return live

    def _in_order_of_eviction(self) -> list[Usage]:
        """Least recently used first, but the newest indexes last: each may save a download."""
        shards, indexes = (sorted(self.usages(kind), key=_USED) for kind in KINDS)
        room, spared = _total(shards + indexes) // _INDEX_PART, []
        while indexes and indexes[-1].size <= room:
            room -= indexes[-1].size
            spared.append(indexes.pop())
        return sorted(shards + indexes, key=_USED) + spared[::-1]

    def _read_total(self) -> int | None:
        with suppress(OSError, ValueError):
            return int(read_short(os.path.join(self.root, "held")))
        return None

    def _write_total(self, total: int) -> None:
        # Written over the old one: ext4 flushes a file to disk that was truncated first.
        descriptor = os.open(os.path.join(self.root, "held"), os.O_WRONLY | os.O_CREAT, 0o666)
        with open(descriptor, "wb", buffering=0) as file:
            file.write(b"%20d" % total)

    def _excess(self, held_bytes: int, drafts: list[os.stat_result]) -> int:
        """How far the cache is over its limit; negative where there is room."""
        if self.limit is not None:
            return held_bytes + sum(draft.st_size for draft in drafts) - self.limit
        disk = shutil.disk_usage(self.root)
        # A draft has its final size from the start, and takes up disk only as it is written.
        unwritten = (d.st_size - 512 * getattr(d, "st_blocks", d.st_size) for d in drafts)
        reserve = min(disk.total // 10, _MAX_RESERVE_BYTES)
        return reserve - disk.free + sum(max(0, size) for size in unwritten)


def _total(usages: list[Usage]) -> int:
    return sum(usage.size for usage in usages)
