"""What `get_stats` returns."""

from collections import Counter


class Stats(tuple[int, int]):
    """`(accesses, misses)`: samples read, and shards opened for them, in this process.

    The attributes count what else happened here. DataLoader workers each count for themselves.
    """

    accesses: int
    misses: int
    bytes: int
    """Received from origins."""
    requests: int
    retries: int
    downloads: int
    evictions: int
    replaced: int
    """Samples that `on_error="replace"` answered with another."""

    @classmethod
    def of(cls, accesses: int, misses: int, counts: Counter[str]) -> "Stats":
        stats = cls((accesses, misses))
        vars(stats).update({name: counts[name] for name in cls.__annotations__})
        stats.accesses, stats.misses = accesses, misses
        return stats

    def __repr__(self) -> str:
        return f"Stats({', '.join(f'{name}={count}' for name, count in vars(self).items())})"
