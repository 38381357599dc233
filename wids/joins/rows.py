"""`Join`: the rows of a list of shards, each with the values of its match on another side."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wids.errors import JoinError
from wids.fields import Choices, Converters, Sample, is_field, normal
from wids.forking import lazy_property
from wids.ints import Ints
from wids.joins import merging
from wids.joins.contents import Contents, SideChangedError, values_of
from wids.joins.matching import Matched, Matcher, Side, head_of, refuse_clashes
from wids.joins.source import (
    ShardsByNumber,
    in_groups,
    joins_of,
    sample_and_shard,
    table_with_joins,
)
from wids.joins.values import EXAMPLES, NUMBERS, examples, in_one_piece
from wids.layout import Layout
from wids.member_file import MemberFile
from wids.process import in_threads
from wids.reading.lazy import converted_sample
from wids.rows.columns import Identity, RawColumns
from wids.rows.opening import MAX_ATTEMPTS
from wids.rows.rows import Rows
from wids.rows.shard import Shard
from wids.tables.columns import OWN_NAMES
from wids.tables.types import unify

T = TypeVar("T")
Mask = NDArray[np.bool_]

_GROUPS_AT_ONCE = 4
"""NumPy and Arrow match without the GIL. A group takes about 100 MB while they do."""


class Join:
    """Implements `Rows` and `Joined`. It has all the rows of `whole`: a view leaves some out.

    A read first gathers the samples' own fields, and then asks for the matches of the very shards
    that those came from. So a shard that is replaced cannot get the rows of its predecessor.
    """

    selected = None

    def __init__(self, matcher: Matcher, side: Side, *, keeps_unmatched: bool) -> None:
        self._left, self._on, self._replaces = matcher.left, matcher.on, matcher.replace
        self._is_chained = matcher.is_chained
        self._side, self._keeps_unmatched = side, keeps_unmatched
        self.whole = matcher.left.whole

    def __len__(self) -> int:
        return len(self.whole)

    @lazy_property
    def layout(self) -> Layout:
        layout = self._left.layout
        return replace(layout, remote=layout.remote or self._side.is_remote)

    def in_whole(self, indices: Ints) -> Ints:
        return indices

    def gather(self, indices: Ints, fields: Choices | None = None) -> RawColumns:
        # Both sides make one read. If each took the other's time for a pause, it would look at
        # its files again, and so keep the other doing the same.
        sides = [rows.whole.open_shards for rows in self._side.datasets]
        for side in sides:
            side.start_read()
        raw, count = self._left.gather(indices, fields), len(indices)
        if not count:
            return raw
        for side in sides:
            side.end_read()
        numbers = self.whole.numbering.shards_of(indices)

        def read() -> merging.Columns:
            parts = [
                (places, contents.gather(rows, self._wanted(contents, fields)))
                for contents, places, rows in self._locate(
                    numbers, raw.shards, indices, raw.checksums
                )
                if len(rows)
            ]
            return merging.placed(parts, count)

        joined = self._with_current_side(read)
        self.whole.open_shards.end_read()
        if self._replaces:
            columns = merging.replaced(raw.columns, joined, count)
        else:
            refuse_clashes(tuple(raw.columns), tuple(joined), self._side.label)
            columns = raw.columns | joined
        choices = fields or self.whole.fields or ()
        if _has_alternatives(choices):
            columns = merging.first_alternatives(columns, choices, count)
        shapes, shape_numbers = merging.shapes_of(columns, count)
        has_files = raw.has_files or any(
            MemberFile in map(type, joined[name].values) for name in filter(is_field, joined)
        )
        return raw._replace(
            columns=columns, shapes=shapes, shape_numbers=shape_numbers, has_files=has_files
        )

    def sample(self, index: int, converters: Converters) -> Sample:
        if sample := self._sample_quickly(index, converters):
            return sample
        return converted_sample(self.gather(np.array([index])), converters)

    def open(self, index: int, name: str) -> MemberFile | None:
        def joined() -> MemberFile | None:
            for contents, _, rows in self._pieces(np.array([index]), check=True):
                for found in filter(is_field, _named(contents, [name]) if len(rows) else ()):
                    return contents.open(int(rows[0]), found)
            return None

        file = self._with_current_side(joined)
        if file is not None and not self._replaces:
            refuse_clashes(self._left.identify(index).fields, (f".{name}",), self._side.label)
        return file or self._left.open(index, name)

    def count_fitting(self, indices: Ints, most_bytes: int) -> int:
        """Each side may have that many bytes."""
        count = self._left.count_fitting(indices, most_bytes)
        for contents, places, rows in self._pieces(indices[:count]):
            order = places.argsort()
            if len(rows) and (some := contents.count_fitting(rows[order], most_bytes)) < len(rows):
                count = min(count, int(places[order[some]]))
        return count

    def advise(self, indices: Ints) -> None:
        self._left.advise(indices)
        for contents, _, rows in self._pieces(indices):
            contents.advise(rows)

    def prefetch(self, indices: Ints) -> None:
        self._left.prefetch(indices)
        self._side.prefetch(indices)

    def keys(self, indices: Ints) -> list[str]:
        return self._left.keys(indices)

    def find(self, key: str) -> list[int]:
        return self._left.find(key)

    def having(self, fields: Choices, indices: Ints | None = None) -> Ints:
        asked = np.arange(len(self)) if indices is None else indices

        def find() -> Ints:
            pieces, has_all = self._pieces(asked), np.ones(len(asked), bool)
            for alternatives in fields:
                has_one = np.zeros(len(asked), bool)
                has_one[self._left.having((alternatives,), indices)] = True
                for contents, places, rows in pieces:
                    for name in _named(contents, alternatives):
                        has_one[places[contents.having(rows, name)]] = True
                has_all &= has_one
            return np.flatnonzero(has_all)

        return self._with_current_side(find)

    def identify(self, index: int) -> Identity:
        def joined() -> list[str]:
            pieces = self._pieces(np.array([index]))
            return [n for each, _, rows in pieces for n in each.names if len(each.having(rows, n))]

        own = self._left.identify(index)
        fields = dict.fromkeys((*own.fields, *self._with_current_side(joined)))
        return own._replace(fields=tuple(fields))

    def substitutes(self, index: int) -> Iterator[int]:
        return self._left.substitutes(index)

    def parts(self) -> list[Rows]:
        return [self._left, *self._side.datasets]

    def joined_names(self, shards: ShardsByNumber, *, open_files: bool) -> set[str]:
        earlier = joins_of(self._left)
        names = earlier.joined_names(shards, open_files=open_files) if earlier else set()
        return names | self._side.names(shards, open_files=open_files)

    def table(self, names: Sequence[str], indices: Ints | None) -> pa.Table:
        asked = np.arange(len(self)) if indices is None else indices

        def joined_columns() -> dict[str, pa.ChunkedArray]:
            open_to_joins = [name for name in names if name not in OWN_NAMES]
            pieces = self._pieces(asked, check=True) if open_to_joins else []
            columns = {name: self._column(name, pieces, asked) for name in open_to_joins}
            return {name: column for name, column in columns.items() if column is not None}

        columns = self._with_current_side(joined_columns)
        if own := [name for name in names if name not in columns]:
            columns |= zip(own, table_with_joins(self._left, own, indices).columns, strict=True)
        return pa.table({name: columns[name] for name in names})

    def matched(self, indices: Ints) -> Mask:
        """Which of these samples have a match."""
        return _covered(self._pieces(indices), len(indices))

    def unmatched_error(self, unmatched: Ints, among: str) -> JoinError:
        values = values_of(self._left, self._on, unmatched[:EXAMPLES])
        side = self._side.describe(self.whole.numbering.shard_of(int(unmatched[0])))
        return JoinError(
            f"{len(unmatched):,} of {among} have no match, such as those whose {self._on!r} is "
            f"{examples(values.array, values.kind)}. They were looked for in {side}. Pass "
            'missing="drop" to leave them out, or "keep" to read them without joined values.'
        )

    def _sample_quickly(self, index: int, converters: Converters) -> Sample | None:
        """The usual case, without NumPy. None leaves the sample, and any error, to `gather`."""
        if self._is_chained or _has_alternatives(self.whole.fields or ()):
            return None
        number, shard, own = sample_and_shard(self._left, index, index, converters)
        if own is None or not (found := self._side.locate_one(number, shard, index)):
            return None
        contents, row = found
        if (joined := contents.sample(row, self._wanted(contents, None), converters)) is None:
            return None
        if not self._replaces:
            refuse_clashes(tuple(own), tuple(joined), self._side.label)
            return own | joined
        taken = set(map(normal, joined))
        return {name: value for name, value in own.items() if normal(name) not in taken} | joined

    def _locate(
        self, numbers: Ints, shards: Sequence[Shard], indices: Ints, checksums: Ints | None = None
    ) -> list[Matched]:
        """`Side.locate`, where a sample with no match is an error unless such are kept."""
        pieces = self._side.locate(numbers, shards, indices, checksums)
        if self._is_chained:
            self._check_still_equal(pieces, indices)
        if self._keeps_unmatched or sum(len(piece.rows) for piece in pieces) == len(indices):
            return pieces
        first = int(indices[_covered(pieces, len(indices)).argmin()])
        at = int((numbers == self.whole.numbering.shard_of(first)).argmax())
        shard = shards[at]
        others = np.arange(shard.first, shard.first + shard.index.count)
        is_matched = _covered(self._side.locate(numbers[[at]], [shard], others), len(others))
        among = f"the {len(others):,} samples of {shard.ref.label}"
        raise self.unmatched_error(np.append(first, others[~is_matched & (others != first)]), among)

    def _check_still_equal(self, pieces: list[Matched], indices: Ints) -> None:
        for contents, places, rows in pieces:
            values = values_of(self._left, self._on, indices[places])
            keys = contents.keys.take(rows)
            if not values.array.equals(
                (keys.as_numbers() if values.kind == NUMBERS else keys).array
            ):
                raise SideChangedError(f"{self._on!r} keeps changing. Wait until its shards rest.")

    def _pieces(self, indices: Ints, *, check: bool = False) -> list[Matched]:
        """The matches of any number of samples, none of which is read."""
        # This loads the side before threads would each do so. With no samples, it has the names.
        unused = self._side.locate(indices[:0], [], indices[:0])
        if not len(indices):
            return unused
        locate = self._locate if check else self._side.locate

        def of_group(group: tuple[ShardsByNumber, Ints]) -> list[Matched]:
            shards, places = group
            found = locate(np.array(list(shards)), list(shards.values()), indices[places])
            return [piece._replace(places=places[piece.places]) for piece in found]

        pieces: list[Matched] = []
        groups = in_groups(self.whole, indices)
        while some := list(islice(groups, _GROUPS_AT_ONCE)):
            pieces += chain.from_iterable(in_threads(of_group, some, _GROUPS_AT_ONCE))
        return pieces

    def _wanted(self, contents: Contents, fields: Choices | None) -> Sequence[str]:
        """`fields=` narrows a side only if it names something there, so a join always adds."""
        if not (choices := fields or self.whole.fields):
            return contents.names
        named = _named(contents, [name for alternatives in choices for name in alternatives])
        return named if named or fields else contents.names

    def _column(self, name: str, pieces: list[Matched], indices: Ints) -> pa.ChunkedArray | None:
        """A column of the table; None if the other side has no part in it."""
        head, detail = name, ""
        if not any(_named(piece.contents, [normal(name)]) for piece in pieces):
            head = head_of(name)
            detail = name[len(head) :]
        alternatives = list(map(normal, head.split(";")))
        if not any(_named(piece.contents, alternatives) for piece in pieces):
            return None
        parts: list[pa.Array] = []
        labels: list[str] = []
        positions, size = np.full(len(indices), -1), 0

        def add(places: Ints, values: pa.ChunkedArray, label: str) -> None:
            nonlocal size
            positions[places] = np.arange(size, size := size + len(places))
            parts.append(in_one_piece(values))
            labels.append(label)

        for alternative in alternatives:
            is_joined = False
            for contents, places, rows in pieces:
                # A table may have both "Score" and "score".
                for found in [head] if head in contents.names else _named(contents, [alternative]):
                    is_joined, held = True, contents.having(rows, found)
                    held = held[positions[places[held]] < 0]
                    add(places[held], contents.column(rows[held], found, detail), contents.label)
            if is_joined and not self._replaces:
                self._refuse_earlier(alternative, indices)
            if (self._replaces or not is_joined) and len(rest := np.flatnonzero(positions < 0)):
                rest = rest[self._left.having(((alternative,),), indices[rest])]
                if len(rest):
                    own = table_with_joins(self._left, [alternative + detail], indices[rest])
                    add(rest, own.column(0), f"the samples of {self.whole.catalog.name!r}")
        column = unify(parts, name, labels.__getitem__)
        if size == len(indices) and (positions[:-1] < positions[1:]).all():
            return column
        return column.take(pa.array(positions, mask=positions < 0))

    def _refuse_earlier(self, name: str, indices: Ints) -> None:
        """Matching knows all other names, but opens none of an earlier join's side files."""
        if joins_of(self._left) and len(self._left.having(((name,),), indices)):
            refuse_clashes((name,), (name,), self._side.label)

    def _with_current_side(self, work: Callable[[], T]) -> T:
        for _ in range(MAX_ATTEMPTS - 1):
            try:
                return work()
            except SideChangedError:
                self._side.forget()
        return work()


def _has_alternatives(fields: Choices) -> bool:
    return any(len(alternatives) > 1 for alternatives in fields)


def _named(contents: Contents, alternatives: Sequence[str]) -> list[str]:
    return [name for name in contents.names if normal(name) in alternatives]


def _covered(pieces: list[Matched], count: int) -> Mask:
    is_covered: NDArray[Any] = np.zeros(count, bool)
    for piece in pieces:
        is_covered[piece.places] = True
    return is_covered
