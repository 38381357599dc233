"""Indices to finished samples and batches: gathered, decoded, assembled and transformed."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import monotonic
from typing import Any

from wids.codecs.decoder import decode, split_decoder
from wids.errors import SampleError
from wids.fields import SAMPLE_NAMES, FieldError, Sample
from wids.ints import Ints
from wids.member_file import failed_reads, forget_failed_read, raise_failed_read
from wids.reading import assemble, recovery
from wids.reading.decode import Failures, FieldCodecs, decode_columns
from wids.reading.recovery import OnError
from wids.rows.columns import Column, RawColumns
from wids.rows.numbering import as_indices
from wids.rows.open_shards import PAUSE_SECONDS
from wids.rows.rows import Rows
from wids.transforms import ToTuple, Transform

_FEW_SAMPLES = 24
"""Reading fewer one by one takes less time than the NumPy calls of a gather."""
_COLUMN_SAMPLES = 2048
_ITERATION_SAMPLES = 256
_ITERATION_BYTES = 16 << 20


class Reader:
    """Reads under one list of transforms. Indices are already known to be in range."""

    def __init__(
        self,
        rows: Rows,
        transforms: Sequence[Transform],
        on_error: OnError,
        substitutes: Callable[[int], Iterator[int]],
    ) -> None:
        self.transforms = list(transforms)
        self._rows, self._on_error, self._substitutes = rows, on_error, substitutes
        # A leading decoder works on whole columns, which spares a BytesIO and a pass over the dict.
        decoder, self._after_columns = split_decoder(transforms)
        self._codecs = FieldCodecs(decoder)
        # `decode_columns` crops images itself. Where fields are decoded one by one, that is a step.
        cropping = [self._codecs.cropper] if self._codecs.cropper else []
        self._after_decoding = [*cropping, *self._after_columns]
        self._column_codecs = self._codecs if decoder else FieldCodecs(decode("PIL"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self._rows, self.transforms, self._on_error, self._substitutes)

    def sample(self, index: int, recover: bool = True) -> Any:
        try:
            sample = self._rows.sample(index, self._codecs)
        except FieldError as error:
            failure = error
        else:
            return self._transform(index, sample, recover) if self._after_decoding else sample
        return self._recover(index, failure, recover)

    def samples(self, indices: Ints) -> list[Any]:
        rows = self._rows
        if len(indices) < _FEW_SAMPLES and not rows.layout.remote and rows.whole.is_in_memory():
            return list(map(self.sample, indices.tolist()))
        raw = rows.gather(indices)
        return self._finish(indices, raw, *decode_columns(raw, self._codecs, as_files=True))

    def batch(self, indices: Ints) -> Any:
        raw, after = self._rows.gather(indices), self._after_columns
        if not self.transforms:
            return self._as_dict(raw, raw.columns)
        by_columns = not after or (len(after) == 1 and type(after[0]) is ToTuple)
        columns, failures = decode_columns(raw, self._codecs, as_files=not by_columns)
        if by_columns and not failures:
            if not after:
                return self._as_dict(raw, columns)
            if (batch := _as_tuple(raw, columns, after[0])) is not None:
                return batch
        return assemble.collate_samples(self._finish(indices, raw, columns, failures), raw.keys)

    def column(self, alternatives: tuple[str, ...], indices: Ints) -> list[Any]:
        values: list[Any] = []
        for start in range(0, len(indices), _COLUMN_SAMPLES):
            some = indices[start : start + _COLUMN_SAMPLES]
            raw = self._rows.gather(some, (alternatives,))
            columns, failures = decode_columns(raw, self._column_codecs, as_files=True)
            if () in raw.shapes:
                place = raw.shape_numbers.index(raw.shapes.index(())) if raw.shape_numbers else 0
                held = self._rows.identify(int(some[place])).fields
                failures[place] = FieldError.missing(alternatives, held)
            if failures:
                place = min(failures)
                raise recovery.in_context(failures[place], self._rows.identify(int(some[place])))
            values += assemble.picked(raw, columns, [shape[0] for shape in raw.shapes])
        return values

    def in_order(self, count: int) -> Iterator[Any]:
        """Gather ahead, by a bounded number of bytes, and decode each sample as it is asked for."""
        rows, index, size = self._rows, 0, 1
        while index < count:
            indices = as_indices(range(index, min(index + size, count)), len(rows))
            fitting = rows.count_fitting(indices, _ITERATION_BYTES)
            raw, size = rows.gather(indices[:fitting]), min(4 * fitting, _ITERATION_SAMPLES)
            unchanged, looked_at = set(raw.shards), monotonic()
            samples = assemble.as_samples(raw, raw.columns)
            for shard, sample in zip(raw.shards, samples, strict=True):
                if monotonic() > looked_at + PAUSE_SECONDS:
                    unchanged, looked_at = set(), monotonic()
                if shard not in unchanged:
                    if sample is not samples[0] and shard.source.has_changed():
                        break
                    unchanged.add(shard)
                yield self._decode_one(index, sample)
                index += 1

    def _decode_one(self, index: int, sample: Sample) -> Any:
        codecs = self._codecs
        for field, data in sample.items():
            if type(data) is not bytes:
                if field == "__key__":
                    break  # the fields and joined columns come first
                continue
            try:
                sample[field] = codecs[field](data)
            except Exception as error:
                return self._recover(index, FieldError.decoding(field, error))
        return self._transform(index, sample) if self._after_decoding else sample

    def _as_dict(self, raw: RawColumns, columns: dict[str, Column]) -> dict[str, Any]:
        batch = {}
        for field, column in columns.items():
            batch[field] = assemble.collate_column(column, field, raw)
        batch["__key__"], batch["__index__"] = raw.keys(), raw.indices
        return batch

    def _finish(
        self, indices: Ints, raw: RawColumns, columns: dict[str, Column], failures: Failures
    ) -> list[Any]:
        samples = assemble.as_samples(raw, columns)
        if not (failures or self._after_decoding):
            return samples
        return [
            self._recover(index, failures[place])
            if place in failures
            else self._transform(index, samples[place])
            for place, index in enumerate(indices.tolist())
        ]

    def _transform(self, index: int, sample: Any, recover: bool = True) -> Any:
        if failed_reads:
            forget_failed_read()
        for transform in self._after_decoding:
            cause = None
            try:
                sample = transform(sample)
            except Exception as error:
                sample, cause = None, error
            if failed_reads:  # a fault of the shard or the network is not for `on_error`
                raise_failed_read()
            if sample is None:
                return self._recover(index, recovery.transform_error(transform, cause), recover)
        return sample

    def _recover(self, index: int, error: SampleError, may_replace: bool = True) -> Any:
        failure = recovery.in_context(error, self._rows.identify(index))
        if callable(self._on_error):
            return recovery.ask_handler(self._on_error, failure)
        if self._on_error == "raise" or not may_replace:
            raise failure
        read = partial(self.sample, recover=False)
        counts = self._rows.whole.store.counts
        return recovery.replace(failure, self._substitutes(index), read, counts)


def _as_tuple(raw: RawColumns, columns: dict[str, Column], to_tuple: ToTuple) -> Any:
    """None if a sample lacks a field, which is for `on_error` to deal with."""
    if not len(raw.indices):
        return tuple([] for _ in to_tuple.choices)
    try:
        by_shape = [to_tuple.choose((*shape, *SAMPLE_NAMES)) for shape in raw.shapes]
    except FieldError:
        return None
    return tuple(
        assemble.collate_column(columns[names[0]], names[0], raw)
        if len(names) == 1 and names[0] in columns
        else assemble.collate_decoded(assemble.picked(raw, columns, names), names[0], raw.keys)
        for names in zip(*by_shape, strict=True)
    )
