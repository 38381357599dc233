"""Results as text for a terminal. Data never gets to send it a control character."""

import io
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from humanfriendly import format_size

from wids import urls
from wids.cache.directory import Cache
from wids.errors import printable

if TYPE_CHECKING:
    from wids.display.summary import Summary

TABLE_HEADER = "file\tname\tnbytes\tnsamples\tbase\tlast\tdatasets"


def table_row(source: str, summary: "Summary") -> str:
    cells = [
        *(urls.redact(source), summary.name, summary.total_bytes, summary.samples),
        *(summary.base or None, summary.last_shard, len(summary.datasets)),
    ]
    return "\t".join(printable(str(cell)) for cell in cells)


def plain_sample(sample: dict[str, Any]) -> dict[str, Any]:
    """A sample with bytes in place of files, and no secret in its shard's URL."""
    values = {
        name: value.getvalue() if isinstance(value, io.BytesIO) else value
        for name, value in sorted(sample.items())
    }
    return values | {"__shard__": urls.redact(sample["__shard__"])}


def sample_lines(sample: dict[str, Any], width: int) -> Iterable[str]:
    names = [printable(name) for name in sample]
    for name, value in zip(names, sample.values(), strict=True):
        shown = repr(value[:width] if isinstance(value, str | bytes) else value)
        line = " ".join(map(str.strip, shown.splitlines()))
        yield f"{name:{max(map(len, names))}} {printable(line)}"[:width]


def write_bytes(data: bytes) -> None:
    """Write exactly these bytes to a file or a pipe. A terminal gets them as text."""
    if sys.stdout.isatty():
        print(*map(printable, data.decode(errors="backslashreplace").splitlines()), sep="\n")
    else:
        sys.stdout.buffer.write(data)


def cache_lines(cache: Cache) -> Iterable[str]:
    shards, indexes = list(cache.space.usages("shards")), list(cache.space.usages("indexes"))
    yield f" folder  {printable(cache.directory)}"
    limit = cache.space.limit
    default = "a tenth of the disk stays free, 50 GB at most"
    yield f"  limit  {default if limit is None else format_size(limit)}"
    kept = [usage for usage in shards if usage.kept]
    for label, usages in [("shards", shards), ("kept", kept), ("indexes", indexes)]:
        yield f"{label:>7}  {len(usages):,} ({format_size(sum(usage.size for usage in usages))})"
