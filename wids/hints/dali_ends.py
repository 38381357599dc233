"""Counting a shard by the first and last line of its DALI index, which may have megabytes."""

from wids.hints.formats import Hint, dali_count, parse_dali
from wids.remote.origin import Origin

_HEAD_BYTES, _TAIL_BYTES = 32, 4096


async def fetch_ends(origin: Origin) -> tuple[bytes, bytes]:
    head, version = await origin.read_range(0, _HEAD_BYTES)
    if not (size := version.size or (await origin.fetch_version()).size):
        return head, b""
    return head, (await origin.read_range(max(0, size - _TAIL_BYTES), size))[0]


def parse_ends(head: bytes, tail: bytes) -> Hint:
    """The count in the heading, and only the last sample's members. Raises only `HintError`."""
    last = parse_dali(b"v1.2 1\n" + tail.rstrip().rpartition(b"\n")[2])
    return last._replace(samples=dali_count(head.partition(b"\n")[0]))
