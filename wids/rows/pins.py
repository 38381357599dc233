"""The keys that shards had when a view chose its samples by key."""

from collections.abc import Iterable

from xxhash import xxh3_64_intdigest

from wids.errors import ShardError
from wids.rows.shard import Shard


class KeyPins:
    """Views hold positions, so a shard with other keys would move samples between splits."""

    def __init__(self) -> None:
        self._digests: dict[int, int] = {}
        """By the index of the shard's first sample."""

    def pin(self, shards: Iterable[Shard]) -> None:
        self._digests |= {shard.first: xxh3_64_intdigest(shard.index.keys) for shard in shards}

    def check(self, shard: Shard) -> None:
        pinned = self._digests.get(shard.first) if shard.index.count else None
        if pinned is not None and pinned != xxh3_64_intdigest(shard.index.keys):
            raise ShardError(
                f"{shard.ref.label} has other keys, or another order, than when this dataset was "
                "split or selected from by key. Open the dataset again, and make its views anew."
            )
