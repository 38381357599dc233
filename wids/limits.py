"""Limits on input, each far above what real datasets hold. docs/formats.md lists them."""

MAX_METADATA_BYTES = 1 << 20
"""One pax header, long name or sparse map."""

MAX_EXTENDED_HEADERS = 16
"""Pax and long-name headers before one member."""

MAX_PADDING_BYTES = 2 << 20
"""Zeros after an archive's last member. More than that is space that a download never filled."""

MAX_LINK_HOPS = 40
"""Symlinks followed from one member, as in Linux."""

MAX_INDEX_BYTES = (1 << 32) - 1
"""One shard's index, whose offsets have 32 bits."""

MAX_HINT_BYTES = 128 << 20
"""A file that another tool left beside a shard."""
MAX_HINTED_SAMPLES = MAX_INDEX_BYTES // 32
"""No shard's index could hold more."""

MAX_REDIRECTS = 10

MAX_DESCRIPTOR_BYTES = 2 << 30
MAX_DESCRIPTOR_DEPTH = 32
MAX_DATASETS = 100_000
"""Nested datasets in one descriptor, counting each use."""

MAX_PATTERN_SHARDS = 10_000_000
MAX_SAMPLES = 1 << 62

MAX_EXPANSION_RATIO = 200
EXPANSION_ALLOWANCE_BYTES = 256 << 20


def max_expanded_bytes(stored_bytes: int) -> int:
    """The most that a compressed shard, or a compressed or sparse member, may grow to."""
    return EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION_RATIO * stored_bytes


def check_expansion(expanded_bytes: int, stored_bytes: int) -> None:
    """Refuse a member whose header says that it will grow past the limit."""
    if expanded_bytes > (most := max_expanded_bytes(stored_bytes)):
        raise ValueError(f"its {stored_bytes} bytes expand past the limit of {most} bytes")
