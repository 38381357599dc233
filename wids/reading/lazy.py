"""`lazy=`: rows in which some fields are open files, and are not read with their samples."""

from collections.abc import Iterator

import numpy as np

from wids.fields import Choices, Converters, FieldError, Sample
from wids.ints import Ints
from wids.layout import Layout
from wids.member_file import MemberFile
from wids.reading.assemble import as_samples
from wids.rows.columns import Column, Identity, RawColumns
from wids.rows.members import MemberPlace, ShardMember
from wids.rows.plans import has_extension, leaving_out
from wids.rows.shards import ShardRows


class LazyRows:
    """Implements `Rows`, and is numbered as `whole`."""

    selected = None

    def __init__(self, whole: ShardRows, extensions: tuple[str, ...]) -> None:
        self.whole, self._extensions = whole, extensions
        self._copied = leaving_out(extensions, whole.fields)

    def __len__(self) -> int:
        return len(self.whole)

    @property
    def layout(self) -> Layout:
        return self.whole.layout

    def gather(self, indices: Ints, fields: Choices | None = None) -> RawColumns:
        whole, fields = self.whole, fields or self.whole.fields
        raw = whole.gather(indices, leaving_out(self._extensions, fields))
        files: dict[str, dict[int, MemberFile]] = {}
        shapes: dict[tuple[str, ...], int] = {}
        shape_numbers = []
        numbers = whole.numbering.shards_of(indices).tolist()
        rows = zip(raw.shards, numbers, raw.shard_indices.tolist(), raw.keys(), strict=True)
        for at, (shard, number, row, key) in enumerate(rows):
            shape = shard.plan(shard.index.shape_of(row), fields).fields
            shape_numbers.append(shapes.setdefault(shape, len(shapes)))
            for field in shape:
                if has_extension(field, self._extensions):
                    reader = ShardMember(whole, MemberPlace(number, row, key, field))
                    files.setdefault(field, {})[at] = MemberFile(reader, key, field)
        if not files:
            return raw
        columns = raw.columns | {
            field: Column(list(held.values()), None if len(held) == len(indices) else list(held))
            for field, held in files.items()
        }
        return raw._replace(
            columns={field: columns[field] for shape in shapes for field in shape},
            shapes=list(shapes),
            shape_numbers=shape_numbers if len(shapes) > 1 else None,
            has_files=True,
        )

    def sample(self, index: int, converters: Converters) -> Sample:
        return converted_sample(self.gather(np.array([index])), converters)

    def advise(self, indices: Ints) -> None:
        self.whole.advise(indices, self._copied)

    def prefetch(self, indices: Ints) -> None:
        self.whole.prefetch(indices, self._copied)

    def in_whole(self, indices: Ints) -> Ints:
        return indices

    def open(self, index: int, name: str) -> MemberFile | None:
        return self.whole.open(index, name)

    def count_fitting(self, indices: Ints, most_bytes: int) -> int:
        """Files count in full, because `export` reads them so."""
        return self.whole.count_fitting(indices, most_bytes)

    def keys(self, indices: Ints) -> list[str]:
        return self.whole.keys(indices)

    def find(self, key: str) -> list[int]:
        return self.whole.find(key)

    def having(self, fields: Choices, indices: Ints | None = None) -> Ints:
        return self.whole.having(fields, indices)

    def identify(self, index: int) -> Identity:
        return self.whole.identify(index)

    def substitutes(self, index: int) -> Iterator[int]:
        return self.whole.substitutes(index)


def converted_sample(raw: RawColumns, converters: Converters) -> Sample:
    """The one sample in `raw`, as `Rows.sample` gives it."""
    (sample,) = as_samples(raw, raw.columns)
    for field in raw.columns:
        try:
            if type(sample[field]) is bytes:
                sample[field] = converters[field](sample[field])
        except Exception as error:
            raise FieldError.decoding(field, error) from error
    return sample


def with_files_read(raw: RawColumns) -> dict[str, Column]:
    """The columns as they would be without `lazy=`."""
    if not raw.has_files:
        return raw.columns
    return {
        name: Column(
            [each.getvalue() if type(each) is MemberFile else each for each in column.values],
            column.places,
        )
        for name, column in raw.columns.items()
    }
