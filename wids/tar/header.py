"""One 512-byte tar header, in any dialect.

| Bytes   | v7        | ustar, pax  | GNU                          | star          |
|---------|-----------|-------------|------------------------------|---------------|
| 0-99    | name      |             |                              |               |
| 124-135 | size      |             | may be base-256              |               |
| 148-155 | checksum  |             |                              |               |
| 156     | type      |             |                              |               |
| 157-256 | link name |             |                              |               |
| 257-264 |           | "ustar" NUL | "ustar" space                | as ustar      |
| 345-499 |           | name prefix | times, then a sparse map     | prefix to 475 |
"""

BLOCK = 512

FILE_TYPES = b"0\x007"
HARD_LINK, SYMLINK, DIRECTORY = b"125"
PAX, SOLARIS_PAX, GLOBAL_PAX = b"xXg"
LONG_NAME, LONG_LINK, GNU_SPARSE, CONTINUED = b"LKSM"
EXTENSION_TYPES = bytes([PAX, SOLARIS_PAX, LONG_NAME, LONG_LINK])
"""Headers whose data describes the header after them."""
DATALESS_TYPES = b"123456"
"""Links, devices, folders and pipes have no data, whatever size they state."""
NON_FILE_TYPES = b"3456DVN"
"""GNU adds folder listings, volume labels and rename scripts. Unknown types read as files."""
IGNORED_PAX = (b"mtime=", b"atime=", b"ctime=", b"SCHILY", b"LIBARC", b"hdrcha")
"""How the common pax records begin that change neither a member's name nor its data."""


class MalformedError(ValueError):
    """Says what is wrong with some tar bytes. The scan adds the shard and the remedy."""


def padded(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


def until_nul(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def parse_number(field: bytes) -> int:
    """Read octal digits padded with spaces or NULs, or GNU's base-256."""
    if field.startswith(b"\x80"):
        return int.from_bytes(field[1:], "big")
    digits = until_nul(field).strip(b" ")
    if digits.strip(b"01234567"):
        raise MalformedError(f"a header holds {field!r} where a number belongs")
    return int(digits or b"0", 8)


def parse_decimal(digits: bytes) -> int:
    if not digits.isdigit() or len(digits) > 64:
        raise MalformedError(f"a pax header holds {digits[:40]!r} where a number belongs")
    return int(digits)


def is_header(block: bytes) -> bool:
    """Whether a block's checksum holds. Some old programs summed signed bytes."""
    try:
        stated = parse_number(block[148:156])
    except MalformedError:
        return False
    summed = block[:148] + b" " * 8 + block[156:]
    return len(block) == BLOCK and (
        stated == sum(summed) or stated == sum(memoryview(summed).cast("b")) != 0
    )


def stored_name(header: bytes) -> bytes:
    name = until_nul(header[:100])
    if header[257:263] != b"ustar\0":
        return name
    prefix = until_nul(header[345 : 476 if header.endswith(b"tar\0") else 500])
    return prefix + b"/" + name if prefix else name


def parse_pax(body: bytes) -> list[tuple[bytes, bytes]]:
    """Split `"<length> <keyword>=<value>\\n"` records. Sparse maps repeat their keywords."""
    records = []
    start = 0
    while start < len(body) and body[start]:
        digits = body[start : start + 21].partition(b" ")[0]
        end = start + parse_decimal(digits)
        record = body[start + len(digits) + 1 : end]
        keyword, equals, value = record.partition(b"=")
        understood = equals or record.startswith(IGNORED_PAX)
        if end > len(body) or not understood or not record.endswith(b"\n"):
            raise MalformedError(f"a pax record is malformed: {body[start : start + 40]!r}")
        records.append((keyword, value[:-1]))
        start = end
    return records
