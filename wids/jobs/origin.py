"""What a side shard was derived from, so that `derive` resumes only on the same samples."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from xxhash import xxh3_128

from wids.fields import Sample
from wids.index.grouping import Ints
from wids.joins.source import joins_of
from wids.reading.assemble import SAMPLE_NAMES, as_samples
from wids.reading.lazy import with_files_read
from wids.rows.rows import Rows
from wids.rows.versions import joint_version, shard_versions

_READ_SAMPLES, _READ_BYTES = 256, 64 << 20


def raw_samples(rows: Rows, indices: Ints) -> Iterator[Sample]:
    """Undecoded, with a bounded number of bytes in memory."""
    rows.prefetch(indices)
    while len(indices):
        count = rows.count_fitting(indices[:_READ_SAMPLES], _READ_BYTES)
        raw, indices = rows.gather(indices[:count]), indices[count:]
        yield from as_samples(raw, with_files_read(raw))


def version_of(rows: Rows, indices: Ints) -> str | None:
    """Names the state of one shard's samples without reading them. Joined values have none."""
    if joins_of(rows):
        return None
    whole = rows.whole
    (version,) = shard_versions(whole, [whole.numbering.shard_of(int(indices[0]))])
    return joint_version([version, repr(whole.fields)])


def digest_of(rows: Rows, indices: Ints) -> str:
    """A hash of the samples' values, which is the same for a copy on any machine."""
    digest = xxh3_128()
    for sample in raw_samples(rows, indices):
        for name in sorted(sample.keys() - SAMPLE_NAMES):
            data = _as_bytes(sample[name])
            digest.update(f"{name!r} {len(data)} ".encode())
            digest.update(data)
    return digest.hexdigest()


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return value if isinstance(value, bytes) else repr(value).encode()
