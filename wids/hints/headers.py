"""Reading a remote tar's headers by range request, and not the data between them."""

import io
import math
from bisect import bisect_right, insort
from collections.abc import Callable, Iterable
from functools import partial
from typing import BinaryIO, cast

from wids.cache.store import Store
from wids.errors import ShardChangedError
from wids.ref import ShardRef
from wids.remote.batch import RangeRequest
from wids.remote.origin import DamagedError, Version

WINDOW_BYTES = 16 << 10
"""One hop's request. It holds the small members that follow a large one, and the next header."""
HOP_BYTES = 1 << 20
"""Each hop waits for the last, so it must skip this much on average to beat a download."""
FREE_HOPS = 16
"""Hops that need not skip that much, since a shard may begin with small members."""


class TooDenseError(Exception):
    """Headers lie so close together that a download is quicker than hopping."""


class RemoteTar:
    """Enough of a seekable file for `scan`. It fetches by range what is read, and keeps it.

    A *hop* is one such request. After `free_hops`, it allows one for each `HOP_BYTES` of the shard
    that it has passed, up to `most_hops`, and then raises `TooDenseError`. `beat` is called after
    each reply.
    """

    def __init__(
        self,
        store: Store,
        ref: ShardRef,
        size: int,
        *,
        most_hops: float = math.inf,
        free_hops: float | None = None,
        beat: Callable[[], object] = int,
    ) -> None:
        self._store, self._ref, self.size, self._most_hops = store, ref, size, most_hops
        self._free_hops = min(FREE_HOPS, size / HOP_BYTES) if free_hops is None else free_hops
        self._beat = beat
        self._position = 0
        self._hops = 0.0
        self._pieces: dict[int, bytes] = {}
        self._starts: list[int] = []

    @property
    def file(self) -> BinaryIO:
        return cast(BinaryIO, self)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (self.size if whence == io.SEEK_END else 0)
        return self._position

    def read(self, size: int) -> bytes:
        parts, end = [], min(self._position + size, self.size)
        while self._position < end:
            parts.append(self._held(end) or self._hop(end))
            self._position += len(parts[-1])
        return b"".join(parts)

    def fetch(self, stretches: Iterable[tuple[int, int]]) -> None:
        """Request these at once. They are in ascending order, and may reach outside the file."""
        joined: list[list[int]] = []
        for start, end in stretches:
            start, end = max(0, start), min(end, self.size)
            if joined and start <= joined[-1][1] + WINDOW_BYTES:
                joined[-1][1] = max(end, joined[-1][1])
            elif start < end:
                joined.append([start, end])
        origin = self._store.remote.origin(self._ref.url)
        requests = [RangeRequest(origin, a, b, partial(self._accept, a, b)) for a, b in joined]
        for error in self._store.remote.read_ranges(requests):
            if error is not None:
                raise error

    def _held(self, end: int) -> bytes:
        if not (after := bisect_right(self._starts, self._position)):
            return b""
        start = self._starts[after - 1]
        return self._pieces[start][self._position - start : end - start]

    def _hop(self, end: int) -> bytes:
        wanted = max(end - self._position, WINDOW_BYTES)
        self._hops += wanted / WINDOW_BYTES
        if self._hops > min(self._free_hops + self._position / HOP_BYTES, self._most_hops):
            raise TooDenseError("checking it would take more requests than a download is worth")
        self.fetch([(self._position, self._position + wanted)])
        return self._held(end)

    def _accept(self, start: int, end: int, data: bytes, version: Version) -> None:
        if version.size not in (None, self.size) or len(data) != end - start:
            raise DamagedError(str(ShardChangedError.of(self._ref.label)))
        if start not in self._pieces:
            insort(self._starts, start)
        self._pieces[start] = data
        self._beat()
