"""Reading samples by range request, with every reply checked against the published index."""

import bisect
from collections.abc import Iterable
from functools import partial

import numpy as np

from wids import limits, urls
from wids.cache.directory import Folder
from wids.cache.store import Store
from wids.dataset.shard import Shard, merge_spans
from wids.errors import DownloadError
from wids.files import open_regular
from wids.index.container import DamagedIndexError
from wids.index.rules import Rules
from wids.index.stored import ShardIndex, check_start, member_checks
from wids.ref import ShardRef
from wids.remote.client import RangeRequest
from wids.remote.origin import DamagedShardError, Origin

_GAP_BYTES = 16 << 10
"""Fetching this much that nobody wants is cheaper than another request."""
_INDEX_NAME = "v1-published.idx"

Member = tuple[int, ...]


def load_published(ref: ShardRef, rules: Rules, store: Store) -> ShardIndex:
    """Return the index that the descriptor names, from the cache if it was fetched before."""
    folder = _index_folder(ref, store)
    try:
        return _checked(ShardIndex(folder.load(_INDEX_NAME)), ref, rules)
    except DamagedIndexError:
        pass
    return ShardIndex(folder.save(_INDEX_NAME, fetch_published(ref, rules, store)))


def fetch_published(ref: ShardRef, rules: Rules, store: Store) -> bytes:
    """Read the index that the descriptor names from where it is published, and check it."""
    if (path := store.local_path(ref.index)) is None:
        data = store.remote.read(ref.index, limits.MAX_INDEX_BYTES)
    else:
        try:
            with open_regular(path) as file:
                data = file.read()
        except OSError as error:
            raise DownloadError(f"{urls.redact(path)} cannot be read: {error.strerror}.") from error
    try:
        _checked(ShardIndex(data), ref, rules).check_foreign()
    except DamagedIndexError as error:
        raise DamagedIndexError(
            f"{urls.redact(ref.index)} cannot serve {ref.label}: {error}. {ref.REPAIR}"
        ) from None
    return data


def forget_published(ref: ShardRef, store: Store) -> None:
    _index_folder(ref, store).delete()


def _index_folder(ref: ShardRef, store: Store) -> Folder:
    return store.cache.index_folder(f"published {ref.index}")


def _checked(index: ShardIndex, ref: ShardRef, rules: Rules) -> ShardIndex:
    about = index.about
    for what, found, wanted in [
        ("nsamples", index.count, ref.nsamples),
        ("filesize", about.shard_bytes, ref.filesize),
        ("md5sum", about.md5sum, (ref.md5sum or None) if about.md5sum else None),
        ("grouping", about.grouping, rules.recorded()),
    ]:
        if wanted not in (None, found):
            raise DamagedIndexError(f"its {what} is {found}, where {wanted} is expected")
    return index


class Pieces:
    """The parts of a shard that hold some samples. Once filled, it is sliced like the shard."""

    def __init__(self, shard: Shard, indices: Iterable[int]) -> None:
        self._index, self._ref = shard.index, shard.ref
        self._data: dict[int, bytes] = {}
        members: set[Member] = set()
        spans = []
        for index in indices:
            wanted = shard.members(index)
            members.update(wanted)
            spans += [(check_start(start), end) for start, end, _ in wanted]
        merged = merge_spans(spans, _GAP_BYTES)
        self._starts = [start for start, _ in merged]
        inside: dict[int, list[Member]] = {start: [] for start in self._starts}
        for member in members:
            inside[self._piece_of(member[0])].append(member)
        self._pieces = [(start, end, inside[start]) for start, end in merged]

    def requests(self, origin: Origin) -> list[RangeRequest]:
        """The requests whose replies fill this."""
        return [
            RangeRequest(origin, piece[0], piece[1], partial(self._accept, *piece))
            for piece in self._pieces
        ]

    def __getitem__(self, span: slice) -> bytes:
        piece = self._piece_of(span.start)
        data = self._data[piece]
        if not piece <= span.start <= span.stop <= piece + len(data):
            raise LookupError(f"bytes {span.start} to {span.stop} were not fetched")
        return data[span.start - piece : span.stop - piece]

    def _piece_of(self, member_start: int) -> int:
        return self._starts[bisect.bisect_right(self._starts, check_start(member_start)) - 1]

    def _accept(
        self, start: int, end: int, members: list[Member], data: bytes, size: int | None
    ) -> None:
        about = self._index.about
        if size not in (None, about.shard_bytes):
            raise self._mismatch(f"it has {size} bytes, not {about.shard_bytes}")
        if len(data) != end - start:
            raise self._mismatch(f"a request for {end - start} bytes brought {len(data)}")
        table = np.array(members, np.int64)
        found = member_checks(data, table[:, :2] - start, bool(about.md5sum))
        indexed = self._index.checks[table[:, 2]].tolist()
        for (first, _, _), check, expected in zip(members, found, indexed, strict=True):
            if check != expected:
                raise self._mismatch(f"the member at byte {first} is not the one that was indexed")
        self._data[start] = data

    def _mismatch(self, found: str) -> DamagedShardError:
        return DamagedShardError(
            f"{self._ref.label} does not match its index: {found}. {self._ref.REPAIR}"
        )
