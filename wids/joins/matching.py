"""Which row of the other side each sample gets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from wids.errors import JoinError, ShardChangedError
from wids.fields import is_field, normal
from wids.forking import lazy_property
from wids.ints import Ints
from wids.joins.contents import Contents, values_of
from wids.joins.lookup import Lookup
from wids.joins.source import ShardsByNumber, field_names, joins_of
from wids.joins.values import NUMBERS, TEXT, UNTYPED, Values, examples
from wids.rows.rows import Rows
from wids.rows.selection import Selection
from wids.rows.shard import Shard
from wids.sources.proof import FileSource


class Matched(NamedTuple):
    """Samples of one request that have their matches in the same contents."""

    contents: Contents
    places: Ints
    rows: Ints


class Side(Protocol):
    """The other side of a join."""

    label: str
    is_remote: bool
    datasets: Sequence[Rows]
    """The side dataset, if it is one."""

    def locate(
        self, numbers: Ints, shards: Sequence[Shard], indices: Ints, checksums: Ints | None = None
    ) -> list[Matched]:
        """The matches of those samples that have one, for these versions of their shards.

        `numbers` are the places of `shards` in the list of shards. A shard may occur many times.
        A caller that has their `checksums` as an array passes those too, which saves time.
        """

    def locate_one(self, number: int, shard: Shard, index: int) -> tuple[Contents, int] | None:
        """`locate` for one sample, without NumPy. None if its match is not known yet."""

    def names(self, shards: ShardsByNumber, *, open_files: bool) -> set[str]:
        """The names that it gives to samples of these shards, as far as that is known."""

    def describe(self, number: int) -> str:
        """Where the samples of a shard are looked for, and what is there."""

    def prefetch(self, indices: Ints) -> None: ...

    def forget(self) -> None:
        """Read it again, since it has changed."""


@dataclass(frozen=True)
class Target:
    """Contents, and the values that find their rows."""

    contents: Contents
    lookup: Lookup
    kind: str
    label: str

    @classmethod
    def of(cls, contents: Contents, keys: Values, label: str) -> "Target":
        lookup = Lookup(keys.array)
        if len(repeated := lookup.repeated()):
            raise JoinError(
                f"{len(repeated)} values occur more than once in {label}, such as "
                f"{examples(repeated, keys.kind)}, so it is not clear which row is meant. Keep one "
                "row for each, or join on another column with on= and right_on=."
            )
        return cls(contents, lookup, keys.kind, label)

    @lazy_property
    def of_numbers(self) -> "Target | None":
        """This target with 17.0 respelled as 17, to match numbers. None if nothing changes."""
        keys = self.contents.keys.as_numbers()
        is_same = keys.array.equals(self.lookup.values)
        return None if is_same else Target.of(self.contents, keys, self.label)

    def describe(self) -> str:
        return f"{self.label}, which begins with {examples(self.lookup.values, self.kind)}"


@dataclass
class Matcher:
    """The samples' side of a join."""

    left: Rows
    on: str
    replace: bool
    view: Selection | None
    """The only samples whose `on` is read. Others may be damaged, or lack an earlier join."""

    @lazy_property
    def is_chained(self) -> bool:
        """Whether `on` is in a side dataset, which can change while the samples' shards do not."""
        joins = joins_of(self.left)
        names = joins.joined_names({}, open_files=False) if joins else ()
        return normal(head_of(self.on)) in map(normal, filter(is_field, names))

    def _names(self, shards: ShardsByNumber) -> set[str]:
        """The fields of these shards, and what is known of earlier joins' names."""
        joins = joins_of(self.left)
        joined = joins.joined_names(shards, open_files=False) if joins else set()
        return field_names(shards.values(), None) | joined

    def replaced(self, shards: ShardsByNumber) -> set[str]:
        """The fields that a table's columns of the same names would become."""
        return set(filter(is_field, self._names(shards))) if self.replace else set()

    def match(self, shards: ShardsByNumber, target: Target) -> Ints:
        """The target's row, or -1, for every sample of these shards, shard by shard."""
        if not self.replace:
            own = self._names(shards)
            refuse_clashes(tuple(own), tuple(target.contents.names), target.label)
        if self.on == "__key__":
            return self._find(Values.of_keys(shards.values(), self.left.whole.rules.codec), target)
        spans = [np.arange(each.first, each.first + each.index.count) for each in shards.values()]
        indices = np.concatenate(spans)
        found, is_asked = np.full(len(indices), -1), np.ones(len(indices), bool)
        if self.view is not None:
            selected = self.view.selected
            is_asked = selected.searchsorted(indices) < selected.searchsorted(indices, "right")
        found[is_asked] = self._find(values_of(self.left, self.on, indices[is_asked]), target)
        # `values_of` read the files as they are now, which must be the versions that are open.
        for number, shard in shards.items():
            if shard.source.has_changed() and not self._was_only_downloaded(number, shard):
                raise ShardChangedError.of(shard.ref.label)
        return found

    def _was_only_downloaded(self, number: int, shard: Shard) -> bool:
        """A shard that is read by range reports a change once a copy of it is in the cache."""
        if isinstance(shard.source, FileSource):
            return False
        (present,) = self.left.whole.each_shard([number])
        return present.index.lists_the_same(shard.index)

    def _find(self, values: Values, target: Target) -> Ints:
        if UNTYPED not in (values.kind, target.kind) and values.kind != target.kind:
            advice = (
                "A number cannot tell '017' from '17', so store and read that column as text, as "
                "with dtype=str in pandas. If its zeros are lost already, pad it with them."
                if values.kind == TEXT
                else "Convert one of them."
            )
            raise JoinError(
                f"The samples' {self.on!r} holds {values.kind}, such as "
                f"{examples(values.array, values.kind)}, but there are {target.kind} in "
                f"{target.describe()}. {advice}"
            )
        if (values.kind, target.kind) == (NUMBERS, UNTYPED):
            target = target.of_numbers or target
        return target.lookup.find(values.array)


def head_of(column: str) -> str:
    """A column's name without its ":path" or "@measure"."""
    return re.split("[:@]", column, maxsplit=1)[0]


@lru_cache(256)
def refuse_clashes(own: tuple[str, ...], joined: tuple[str, ...], label: str) -> None:
    """Arguments ignore dots and case, so "txt" and ".TXT" are one name."""
    taken = set(map(normal, own))
    if clashes := [name for name in joined if normal(name) in taken]:
        raise JoinError(
            f"The samples already have {', '.join(map(repr, clashes[:10]))}, as does {label}. "
            'Pass replace=True to take the joined values, or prefix="new_" to keep both.'
        )
