"""What a side shard was derived from, so that `derive` resumes only on the same samples."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from xxhash import xxh3_128

from wids.fields import SAMPLE_NAMES, Choices, Sample
from wids.ints import Ints
from wids.joins.source import joins_of
from wids.reading.assemble import as_samples
from wids.reading.lazy import with_files_read
from wids.rows.columns import RawColumns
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
    """Text that changes when the samples' shard does, found without reading. None for a join."""
    if joins_of(rows):
        return None
    whole = rows.whole
    (version,) = shard_versions(whole, [whole.numbering.shard_of(int(indices[0]))])
    return joint_version([version, repr(whole.fields)])


def digest_of(rows: Rows, indices: Ints) -> str:
    """A hash of the samples' values, which is the same for a copy on any machine."""
    digest = xxh3_128()
    _add_to(digest, raw_samples(rows, indices))
    return digest.hexdigest()


class HashingRows:
    """Stands in for `Rows`, and works out `digest_of` from the bytes that it then hands on."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self.digest = rows, xxh3_128()
        self._ready: tuple[list[int], RawColumns] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rows, name)

    def __len__(self) -> int:
        return len(self._rows)

    def hash_next(self, indices: Ints) -> None:
        """Read these samples, so that a `gather` of just them need not."""
        raw = self._rows.gather(indices)
        # Open files would each keep what was read of them, and the function may want just a part.
        self._ready = None if raw.has_files else (indices.tolist(), raw)
        _add_to(self.digest, as_samples(raw, with_files_read(raw)))

    def gather(self, indices: Ints, fields: Choices | None = None) -> RawColumns:
        ready, self._ready = self._ready, None
        if ready and fields is None and ready[0] == indices.tolist():
            return ready[1]
        return self._rows.gather(indices, fields)


def _add_to(digest: xxh3_128, samples: Iterable[Sample]) -> None:
    for sample in samples:
        for name in sorted(sample.keys() - SAMPLE_NAMES):
            data = _as_bytes(sample[name])
            digest.update(f"{name!r} {len(data)} ".encode())
            digest.update(data)


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return value if isinstance(value, bytes) else repr(value).encode()
