"""What a reply's headers mean, after RFC 9110."""

import re
import time
import zlib
from collections.abc import Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

Headers = Mapping[str, str]

_CONTENT_RANGE = re.compile(r"bytes +(?:(\d+)-(\d+)|\*)/(?:(\d+)|\*)", re.IGNORECASE | re.ASCII)
_INFLATED_CHUNK_BYTES = 1 << 20


class ContentRange(NamedTuple):
    start: int
    end: int
    size: int | None
    """Of the whole file."""


def content_range(headers: Headers) -> ContentRange:
    """The bytes that a 206 holds (section 14.4): none, if the header is absent or invalid."""
    if not (match := _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))):
        return ContentRange(0, 0, None)
    size = None if match[3] is None else int(match[3])
    if match[1] is None:
        return ContentRange(0, 0, size)
    start, end = int(match[1]), int(match[2]) + 1
    is_valid = start < end and (size is None or end <= size)
    return ContentRange(start, end, size) if is_valid else ContentRange(0, 0, None)


def validator(headers: Headers) -> str:
    return headers.get("ETag") or headers.get("Last-Modified", "")


def has_strong_validator(headers: Headers) -> bool:
    """Whether the same validator promises the same bytes, so that parts may be joined (8.8)."""
    if tag := headers.get("ETag"):
        return not tag.startswith("W/")
    modified, sent = _date(headers.get("Last-Modified", "")), _date(headers.get("Date", ""))
    return modified is not None and sent is not None and sent - modified >= 1


def content_coding(headers: Headers) -> str:
    """The compression that the server applied, or that the file was uploaded with; or ""."""
    coding = headers.get("Content-Encoding", "").strip().lower()
    # S3 keeps the name of an upload's framing here, though it serves the plain bytes.
    return "" if coding in ("identity", "aws-chunked") else coding


def decoded(chunks: Iterator[bytes], coding: str) -> Iterator[bytes]:
    """Undo a content coding (8.4.1) a megabyte at a time. Raises `zlib.error` or `LookupError`."""
    if coding not in ("gzip", "x-gzip", "deflate"):
        raise LookupError(coding)
    inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)  # either header
    for chunk in chunks:
        while not inflater.eof and (data := inflater.decompress(chunk, _INFLATED_CHUNK_BYTES)):
            yield data
            chunk = inflater.unconsumed_tail
    if not inflater.eof:
        raise zlib.error("the compressed data is cut")


def seconds_to_wait(status: int, headers: Headers) -> float:
    """What `Retry-After` asks for (10.2.3), or on a 429 the time until `RateLimit` resets."""
    asked = headers.get("Retry-After", "").strip()
    seconds = float(asked) if asked.isdecimal() else 0.0
    if (until := _date(asked)) is not None:
        seconds = until - (_date(headers.get("Date", "")) or time.time())
    if status == 429:
        resets = re.findall(r";\s*r=0\s*;\s*t=(\d+)", headers.get("RateLimit", ""))
        seconds = max([seconds, *map(float, resets)])
    return max(seconds, 0.0)


def _date(text: str) -> int | None:
    try:
        return mktime_tz(parts) if (parts := parsedate_tz(text)) else None
    except (ValueError, OverflowError):
        return None
