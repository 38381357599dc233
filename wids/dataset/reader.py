"""From indices to finished samples: shards made ready, read, transformed, and recovered."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any

import numpy as np

from wids.codecs.decoder import Decoder, decode
from wids.dataset import recovery
from wids.dataset.numbering import Ints, Numbering
from wids.dataset.plans import Planner
from wids.dataset.pool import Pool
from wids.dataset.preload import preload
from wids.dataset.recovery import OnError
from wids.dataset.shard import Shard
from wids.errors import SampleError, WidsError
from wids.fields import Choices, FieldError
from wids.transforms import Transform

_COLUMN_BATCH = 1024
_ITERATION_BATCH = 256
_ITERATION_BYTES = 16 << 20


class Reader:
    """Reads under one list of transforms. Indices are already known to be in range."""

    def __init__(
        self,
        pool: Pool,
        numbering: Numbering,
        wanted: Choices | None,
        transforms: Sequence[Transform],
        on_error: OnError,
    ) -> None:
        self.transforms = list(transforms)
        self._pool, self._numbering, self._wanted, self._on_error = (
            pool,
            numbering,
            wanted,
            on_error,
        )
        self._starts, self._even_count = numbering.starts, numbering.even_count
        # A leading decoder runs inside the read, which spares a BytesIO and a pass over the dict.
        decoder = transforms[0] if transforms and type(transforms[0]) is Decoder else None
        self._after_read = self.transforms[decoder is not None :]
        self.planner = Planner(wanted, decoder, pool.rules.codec)
        self._column_planners: dict[tuple[str, ...], Planner] = {}
        self._staged: dict[int, Shard] = {}
        pool.use(self.planner)

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self._pool, self._numbering, self._wanted, self.transforms, self._on_error)

    def one(self, index: int, recover: bool = True) -> Any:
        pool, even_count = self._pool, self._even_count
        number = index // even_count if even_count else bisect_right(self._starts, index) - 1
        shard = pool.open.get(number)
        if shard is None or monotonic() > pool.due:
            shard = self._staged.get(index) or pool.ready_one(number, index, self.planner)
        pool.accesses += 1
        if not self._after_read:
            try:
                return shard.read(index)
            except SampleError:
                pass  # `_finish` deals with it
        return self._finish(shard, index, recover)

    def many(self, indices: Ints) -> list[Any]:
        shards, positions = self._ready(indices, self.planner)
        if not self._after_read:
            with suppress(SampleError):  # `_finish` deals with it
                return [shard.read(index) for shard, index in zip(shards, positions, strict=True)]
        return [self._finish(shard, index) for shard, index in zip(shards, positions, strict=True)]

    def in_order(self, indices: Sequence[int] | Ints) -> Iterator[Any]:
        """Read lazily, in batches that are small enough in bytes for range reads to hold."""
        start, size = 0, 1
        while start < len(indices):
            batch = np.asarray(indices[start : start + size])
            shards, positions = self._ready(batch, self.planner)
            for shard, index in zip(shards, positions, strict=True):
                yield self._finish(shard, index)
            start += size
            fitting = _ITERATION_BYTES * shard.index.count // shard.index.about.shard_bytes
            size = max(1, min(4 * size, fitting, _ITERATION_BATCH))

    @contextmanager
    def staged(self, indices: Ints) -> Iterator[None]:
        """Fetch a batch together, for a subclass that will ask for its samples one by one."""
        with suppress(WidsError):  # the subclass meets it again, and may want to handle it
            shards, positions = self._ready(indices, self.planner)
            self._pool.accesses -= len(positions)
            self._staged = dict(zip(positions, shards, strict=True))
        try:
            yield
        finally:
            self._staged = {}

    def column(self, alternatives: tuple[str, ...], indices: Ints) -> list[Any]:
        if alternatives not in self._column_planners:
            decoder = self.planner.decoder or decode("PIL")
            self._column_planners[alternatives] = Planner(
                (alternatives,), decoder, self.planner.codec
            )
        planner = self._column_planners[alternatives]
        values = []
        for start in range(0, len(indices), _COLUMN_BATCH):
            shards, positions = self._ready(indices[start : start + _COLUMN_BATCH], planner)
            for shard, index in zip(shards, positions, strict=True):
                try:
                    values.append(shard.value(index))
                except FieldError as error:
                    raise recovery.in_context(error, shard, index) from error.__cause__
        return values

    def _ready(self, indices: Ints, planner: Planner) -> tuple[list[Shard], list[int]]:
        positions = indices.tolist()
        shards = self._pool.ready(self._numbering.shards_of(indices).tolist(), positions, planner)
        self._pool.accesses += len(positions)
        members = len(planner.wanted) if planner.wanted else None
        preload([shard.addresses for shard in shards], indices, members)
        return shards, positions

    def _finish(self, shard: Shard, index: int, recover: bool = True) -> Any:
        try:
            sample = shard.read(index)
            for transform in self._after_read:
                try:
                    sample = transform(sample)
                except Exception as error:
                    raise recovery.transform_error(transform, error)  # noqa: B904 (it sets the cause)
                if sample is None:
                    raise recovery.transform_error(transform, None)
        except SampleError as error:
            failure = recovery.in_context(error, shard, index)
        else:
            return sample
        if callable(self._on_error):
            return recovery.ask_handler(self._on_error, failure)
        if self._on_error == "raise" or not recover:
            raise failure
        read = partial(self.one, recover=False)
        return recovery.replace(
            failure, shard, self._numbering.total, read, self._pool.store.counts
        )
