"""Fuzz the scan: a `WidsError`, or just the members that the one-by-one parser finds.

Run with `python fuzz/tar_headers.py SEED_FOLDER -max_total_time=600 -max_len=20000`.
"""

import io
import sys
from unittest import mock

import atheris

with atheris.instrument_imports(include=["wids"]):
    from wids import limits
    from wids.errors import WidsError
    from wids.index.grouping import group
    from wids.index.rules import Rules
    from wids.index.stored import About, ShardIndex, pack_index
    from wids.tar import chain, scan
    from wids.tar.reader import MMIndexedTar
    from wids.tar.windows import WindowReader

limits.EXPANSION_ALLOWANCE_BYTES = 1 << 20
real_hop = chain.hop


def with_checksums(raw):
    """Mend the blocks that look like headers, or few mutations would get past the first."""
    data = bytearray(raw)
    for at in range(0, len(data) - 511, 512):
        if data[at + 148] == ord("0") and data[at + 154] == 0:
            data[at + 148 : at + 156] = b" " * 8
            data[at + 148 : at + 156] = b"%06o\0 " % sum(data[at : at + 512])
    return bytes(data)


def outcome(data):
    try:
        members = scan.scan(io.BytesIO(data), "fuzz.tar")
    except WidsError as error:
        return str(error)
    return members.names, members.spans.tolist(), members.flags.tolist()


def test_one_input(raw):
    data = with_checksums(raw)
    found = outcome(data)
    with (
        mock.patch.object(scan, "_SWEEP_BELOW_BYTES_PER_HEADER", 0),
        mock.patch.object(chain, "hop", lambda source, at, most: real_hop(source, at, 0)),
    ):
        assert outcome(data) == found
    with mock.patch.object(chain, "hop", sweep_first):
        assert outcome(data) == found
    if isinstance(found, str):
        return
    assert all(0 <= start <= end <= len(data) for start, end in found[1])
    list(MMIndexedTar(io.BytesIO(data)))
    try:
        samples = group(scan.scan(io.BytesIO(data), ""), Rules("split"), "")
    except WidsError:
        return
    assert ShardIndex(pack_index(samples, About(len(data)), "")).count == len(samples.first_members)


def sweep_first(source, offset, most_headers):
    """Inputs this small would seldom be swept."""
    with mock.patch.object(chain, "hop", real_hop):
        return chain.sweep(WindowReader(source), offset, 8192)


if __name__ == "__main__":
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
