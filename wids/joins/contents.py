"""The rows of a join's other side, under the names that samples get."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wids.codecs.table import CODECS, codec_for
from wids.errors import JoinError
from wids.fields import Choices, Converters, Sample, is_field, normal
from wids.forking import lazy_property
from wids.ints import Ints
from wids.joins import replacing
from wids.joins.source import field_names, in_groups, joins_of, sample_and_shard, table_with_joins
from wids.joins.values import Values
from wids.member_file import MemberFile
from wids.reading.assemble import Stacked
from wids.rows.columns import Column, RawColumns
from wids.rows.rows import Rows
from wids.rows.selection import Selection

_FEW_ROWS = 4
"""Up to this many values are quicker to get one by one than by `take`."""


class SideChangedError(JoinError):
    """A shard of a side dataset no longer has the values that were matched."""


class Contents(Protocol):
    keys: Values
    """What each row was matched by."""
    label: str

    @property
    def names(self) -> Sequence[str]: ...

    def gather(self, rows: Ints, names: Sequence[str]) -> dict[str, Column]:
        """Those of these names that some of the rows have."""

    def sample(self, row: int, names: Sequence[str], converters: Converters) -> Sample | None:
        """One row with its fields converted, without NumPy. None if it needs `gather`."""

    def open(self, row: int, name: str) -> MemberFile | None:
        """One row's member as a file, if it has one of this name."""

    def having(self, rows: Ints, name: str) -> Ints:
        """The places in `rows` of those that have it."""

    def column(self, rows: Ints, name: str, detail: str) -> pa.ChunkedArray:
        """As `table` gives it, for rows that have it. `detail` may be a ":path" or "@measure"."""

    def count_fitting(self, rows: Ints, most_bytes: int) -> int: ...

    def advise(self, rows: Ints) -> None: ...

    def prefetch(self, rows: Ints) -> None: ...


class TableContents:
    """Implements `Contents`. A null is a value that the sample does not have."""

    def __init__(
        self,
        keys: Values,
        columns: pa.RecordBatch,
        prefix: str,
        replaced: Collection[str],
        label: str,
    ) -> None:
        self.keys, self.label = keys, label
        # A leading dot would make a column pass for a field, whose bytes get decoded.
        names = [(prefix + name).lstrip(".") for name in columns.column_names]
        self.names = replacing.as_fields(names, replaced)
        self._fields = frozenset(filter(is_field, self.names))
        self._arrays = dict(zip(self.names, columns.columns, strict=True))

    def gather(self, rows: Ints, names: Sequence[str]) -> dict[str, Column]:
        columns = {}
        for name in names:
            array = self._arrays[name]
            if (numbers := self._numbers.get(name)) is not None:
                values = _as_numbers(numbers.take(rows))
            elif len(rows) <= _FEW_ROWS:
                values = [_as_value(array[row]) for row in rows.tolist()]
            elif _holds_vectors(array.type):
                values = list(map(_as_value, array.take(rows)))
            else:
                values = array.take(rows).to_pylist()
            column = present_in(values) if array.null_count else Column(values, None)
            if name in self._fields:
                column = Column(
                    replacing.as_members(name, column.values, self.label), column.places
                )
            if column.values:
                columns[name] = column
        return columns

    def sample(self, row: int, names: Sequence[str], converters: Converters) -> Sample | None:
        values = {name: _as_value(self._arrays[name][row]) for name in names}
        sample = {name: value for name, value in values.items() if value is not None}
        for field in self._fields.intersection(sample):
            (member,) = replacing.as_members(field, [sample[field]], self.label)
            try:
                sample[field] = converters[field](member)
            except Exception:
                return None
        return sample

    def open(self, row: int, name: str) -> MemberFile | None:
        if (column := self.gather(np.array([row]), [name]).get(name)) is None:
            return None
        key = self.keys.array[row].as_py().decode(errors="surrogateescape")
        return MemberFile(replacing.MemberInMemory(column.values[0]), key, name)

    @lazy_property
    def _numbers(self) -> dict[str, NDArray[Any]]:
        """Views of the columns that NumPy can index, which takes a tenth of Arrow's time."""
        return {
            name: array.to_numpy()
            for name, array in self._arrays.items()
            if not array.null_count
            and (pa.types.is_integer(array.type) or pa.types.is_floating(array.type))
        }

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_numbers"}

    def having(self, rows: Ints, name: str) -> Ints:
        if not (array := self._arrays[name]).null_count:
            return np.arange(len(rows))
        # `is_valid` over the whole column would cost as much for one row as for all.
        is_few = len(rows) * 100 < len(array)
        is_valid = array.take(rows).is_valid() if is_few else array.is_valid().take(rows)
        return np.flatnonzero(is_valid.to_numpy(False))

    def column(self, rows: Ints, name: str, detail: str) -> pa.ChunkedArray:
        if name in self._fields and (detail or not self._reads_back(name)):
            members = self.gather(rows, [name])[name].values if len(rows) else []
            return pa.chunked_array([replacing.column_of(name, detail, members, self.label)])
        if detail:
            raise ValueError(f"{name!r} is a column of a joined table, so it has no {detail!r}.")
        return pa.chunked_array([self._arrays[name].take(rows)])

    def count_fitting(self, rows: Ints, most_bytes: int) -> int:
        return len(rows)

    def advise(self, rows: Ints) -> None:
        """They are in memory."""

    prefetch = advise

    def _reads_back(self, field: str) -> bool:
        """Whether the column is what decoding would give, as for the usual new captions."""
        return codec_for(field) is CODECS["txt"] and self._arrays[field].type == pa.large_string()


class DatasetContents:
    """Implements `Contents`. Each read proves that the rows still have their matched `keys`."""

    def __init__(self, rows: Rows, on: str, prefix: str, label: str) -> None:
        self._rows, self._on, self.label = rows, on, label
        whole, own_names = rows.whole, set()
        self._checksums = np.zeros(len(whole.catalog), np.uint64)
        used = np.flatnonzero(rows.layout.lengths)
        for shards, _ in in_groups(whole, whole.numbering.bounds[used]):
            self._checksums[list(shards)] = [shard.checksum for shard in shards.values()]
            own_names |= field_names(shards.values(), whole.fields)
            if joins := joins_of(rows):
                own_names |= joins.joined_names(shards, open_files=True)
        self._own = {_prefixed(name, prefix): name for name in sorted(own_names)}
        self._given = {own: name for name, own in self._own.items()}
        self.names, self._is_prefixed = list(self._own), bool(prefix)
        self.keys = values_of(rows, on, None)

    def gather(self, rows: Ints, names: Sequence[str]) -> dict[str, Column]:
        if not names:
            return {}
        raw = self._rows.gather(rows, None if names == self.names else self._choices(names))
        self._verify(rows, raw)
        given = self._given
        return {given[own]: column for own, column in raw.columns.items() if own in given}

    def sample(self, row: int, names: Sequence[str], converters: Converters) -> Sample | None:
        rows = self._rows
        if names != self.names or self._is_prefixed:  # converters go by the joined names
            return None
        index = rows.indices.item(row) if isinstance(rows, Selection) else row
        number, shard, sample = sample_and_shard(rows, row, index, converters)
        if sample is None or self._checksums.item(number) != shard.checksum:
            return None
        return {name: value for name, value in sample.items() if name in self._own}

    def open(self, row: int, name: str) -> MemberFile | None:
        file = self._rows.open(row, normal(self._own[name]))
        self._verify_unread(np.array([row]))
        return file

    def having(self, rows: Ints, name: str) -> Ints:
        self._verify_unread(rows)
        return self._rows.having(self._choices([name]), rows)

    def column(self, rows: Ints, name: str, detail: str) -> pa.ChunkedArray:
        return table_with_joins(self._rows, [self._own[name] + detail], rows).column(0)

    def count_fitting(self, rows: Ints, most_bytes: int) -> int:
        return self._rows.count_fitting(rows, most_bytes)

    def advise(self, rows: Ints) -> None:
        self._rows.advise(rows)

    def prefetch(self, rows: Ints) -> None:
        self._rows.prefetch(rows)

    def _choices(self, names: Sequence[str]) -> Choices:
        return tuple((normal(self._own[name]),) for name in names)

    def _verify(self, rows: Ints, raw: RawColumns) -> None:
        numbers = self._rows.whole.numbering.shards_of(raw.indices)
        if self._checksums.take(numbers).tobytes() != raw.checksums.tobytes():
            self._compare(rows)

    def _verify_unread(self, rows: Ints) -> None:
        for shards, places in in_groups(self._rows.whole, self._rows.in_whole(rows)):
            if any(self._checksums.item(at) != shard.checksum for at, shard in shards.items()):
                self._compare(rows[places])

    def _compare(self, rows: Ints) -> None:
        """Compare the keys, since a copy of a shard has a new index but the same keys."""
        if not values_of(self._rows, self._on, rows).array.equals(self.keys.take(rows).array):
            name = self._rows.whole.catalog.name
            raise SideChangedError(f"The shards of {name!r} keep changing. Wait until they rest.")


def values_of(rows: Rows, on: str, indices: Ints | None) -> Values:
    """The column `on` of all the rows, or of some."""
    whole = rows.whole
    if on != "__key__":
        label = f"The column {on!r} of {whole.catalog.name!r}"
        return Values.of(table_with_joins(rows, [on], indices).column(0), label)
    if indices is not None:
        return Values.of_texts(rows.keys(indices))
    if not isinstance(rows, Selection):
        return Values.of_keys(whole.each_shard(), whole.rules.codec)
    is_used = rows.layout.lengths > 0
    keys = Values.of_keys(whole.each_shard(np.flatnonzero(is_used).tolist()), whole.rules.codec)
    skipped = (whole.catalog.counts * ~is_used).cumsum()[whole.numbering.shards_of(rows.indices)]
    return keys.take(rows.indices - skipped)


def present_in(values: list[Any]) -> Column:
    """A column of the values that are not None."""
    places = [place for place, value in enumerate(values) if value is not None]
    if len(places) == len(values):
        return Column(values, None)
    return Column([values[place] for place in places], places)


def _as_numbers(array: NDArray[Any]) -> list[Any]:
    """Python's numbers, with the array that collating them would make."""
    values = Stacked(array.tolist())
    values.whole = array.astype(np.float64 if array.dtype.kind == "f" else np.int64, copy=False)
    return list(values) if array.dtype == np.uint64 else values


def _as_value(cell: pa.Scalar) -> Any:
    if isinstance(cell, pa.FixedSizeListScalar) and cell.is_valid and _holds_vectors(cell.type):
        return cell.values.to_numpy(zero_copy_only=False, writable=True)
    return cell.as_py()


def _holds_vectors(found: pa.DataType) -> bool:
    return bool(pa.types.is_fixed_size_list(found) and pa.types.is_floating(found.value_type))


def _prefixed(name: str, prefix: str) -> str:
    """A field keeps its extension, which decoders go by: "vae" and ".npy" make ".vae.npy"."""
    if not name.startswith("."):
        return (prefix + name).lstrip(".")
    return f".{prefix.strip('.')}{name}" if prefix.strip(".") else name
