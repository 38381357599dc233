"""What all the datasets of a process share: the number of open shards, maps, and disk space."""

import os
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from typing import Protocol

from wids.cache.evict import RELEASE_SECONDS
from wids.cache.shard_file import ShardFile
from wids.process import per_process
from wids.rows.shard import Shard
from wids.sources.mapped import MappedSource
from wids.sources.positional import PositionalSource
from wids.sources.proof import FileSource

MAX_OPEN_SHARDS = 20_000
_IDLE_SECONDS = 5.0
_MAX_EVICTED = 2
"""Evicted shards that a dataset keeps while it reads them, so that a tiny cache makes headway."""
_MAX_UNCACHED = 32
"""Copies that the cache could not take. Two of a sampler's default windows."""


class Holder(Protocol):
    shards: dict[int, Shard]

    def drop(self, numbers: Iterable[int]) -> None: ...


_holders: "set[weakref.ref[Holder]]" = set()
"""Not a WeakSet, which cannot be listed while another thread adds to it."""
_next_search = 0.0


def register(holder: Holder) -> None:
    _holders.add(weakref.ref(holder, _holders.discard))


def after_opening(shard: Shard) -> None:
    holders = _all_holders()
    if (excess := sum(len(holder.shards) for holder in holders) - MAX_OPEN_SHARDS) > 0:
        close_oldest(max(holders, key=lambda holder: len(holder.shards)), excess)
    if isinstance(shard.source, FileSource) and (file := shard.source.file).entry is not None:
        _release_thread()
        if file.is_crowding:
            _release_copies(disk_is_full=file.filled_disk)


def close_oldest(holder: Holder, count: int) -> None:
    if count > 0:
        # Some more than needed, since listing them all is what takes time.
        holder.drop(list(holder.shards)[: count + len(holder.shards) // 64])


def close_idle_maps() -> bool:
    """Make room for the shards that a sampler has moved on to. Returns whether there were any."""
    global _next_search
    if (now := time.monotonic()) < _next_search:
        return False
    _next_search, closed = now + _IDLE_SECONDS / 5, False
    for holder in _all_holders():
        idle = [
            number
            for number, shard in holder.shards.copy().items()
            if isinstance(shard.source, MappedSource) and shard.last_checked < now - _IDLE_SECONDS
        ]
        holder.drop(idle)
        closed |= bool(idle)
    return closed


def _all_holders() -> list[Holder]:
    return [holder for reference in _holders.copy() if (holder := reference())]


def _open_copies(holder: Holder) -> Iterator[tuple[int, float, ShardFile]]:
    """The copies whose disk space this holds, with when each was last read."""
    for number, shard in holder.shards.copy().items():
        source = shard.source
        is_closed = isinstance(source, PositionalSource) and source.handle is None
        if isinstance(source, FileSource) and source.file.entry is not None and not is_closed:
            yield number, shard.last_checked, source.file


def _release_copies(*, disk_is_full: bool = False) -> None:
    """Close copies that take up disk space which the cache does not count."""
    for holder in _all_holders():
        copies = sorted(_open_copies(holder), key=lambda copy: copy[1], reverse=True)
        evicted = [(number, used) for number, used, file in copies if file.is_evicted()]
        idle_before = time.monotonic() - _IDLE_SECONDS
        holder.drop(
            number
            for rank, (number, used) in enumerate(evicted)
            if rank >= _MAX_EVICTED or used < idle_before
        )
        uncached = [number for number, _, file in copies if file.path is None]
        holder.drop(uncached[max(1, len(uncached) - 1) if disk_is_full else _MAX_UNCACHED :])


def _start_release_thread() -> None:
    """A worker that waits for the next validation makes no call in which to close anything."""

    def release() -> None:
        while True:
            began = time.monotonic()
            _release_copies()
            time.sleep(max(RELEASE_SECONDS, 50 * (time.monotonic() - began)))

    threading.Thread(target=release, name="wids-release", daemon=True).start()


_release_thread = per_process(_start_release_thread)


def _release_inherited_copies() -> None:
    if any(any(_open_copies(holder)) for holder in _all_holders()):
        _release_thread()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_inherited_copies)
