"""Which row of the other side each sample gets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from wids.errors import JoinError, ShardChangedError
from wids.fields import normal
from wids.index.grouping import Ints
from wids.joins.contents import Contents, values_of
from wids.joins.lookup import Lookup
from wids.joins.source import OpenShards, field_names, joins_of
from wids.joins.values import TEXT, UNTYPED, Values, examples
from wids.rows.rows import Rows
from wids.rows.shard import Shard


class Piece(NamedTuple):
    """Samples of one request that have their matches in the same contents."""

    contents: Contents
    places: Ints
    rows: Ints


class Side(Protocol):
    """The other side of a join."""

    label: str
    is_remote: bool
    has_columns: bool

    def locate(self, numbers: Ints, shards: Sequence[Shard], indices: Ints) -> list[Piece]:
        """The matches of those samples that have one, in just these states of their shards.

        `numbers` are those of `shards`. A shard may occur many times.
        """

    def locate_one(self, number: int, shard: Shard, index: int) -> tuple[Contents, int] | None:
        """A short cut past `locate`: contents and a row, if the sample's match is known."""

    def names(self, shards: OpenShards, *, open_files: bool) -> set[str]:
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

    def describe(self) -> str:
        return f"{self.label}, which begins with {examples(self.lookup.values, self.kind)}"


@dataclass(frozen=True)
class Matcher:
    """The samples' side of a join."""

    left: Rows
    on: str
    replace: bool

    def match(self, shards: OpenShards, target: Target) -> Ints:
        """The target's row, or -1, for every sample of these shards, shard by shard."""
        if not self.replace:
            own = field_names(shards.values(), None)
            if joins := joins_of(self.left):
                own |= joins.joined_names(shards, open_files=False)
            refuse_clashes(tuple(own), tuple(target.contents.names), target.label)
        values = self._values(shards)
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
        return target.lookup.find(values.array)

    def _values(self, shards: OpenShards) -> Values:
        if self.on == "__key__":
            return Values.of_keys(shards.values(), self.left.whole.rules.codec)
        spans = [np.arange(each.first, each.first + each.index.count) for each in shards.values()]
        values = values_of(self.left, self.on, np.concatenate(spans))
        # The table is of the files as they are now, and the match must be for these states.
        for shard in shards.values():
            if shard.source.has_changed():
                raise ShardChangedError.of(shard.ref.label)
        return values


@lru_cache(256)
def refuse_clashes(own: tuple[str, ...], joined: tuple[str, ...], label: str) -> None:
    """Arguments ignore dots and case, so "txt" and ".TXT" are one name."""
    taken = set(map(normal, own))
    if clashes := [name for name in joined if normal(name) in taken]:
        raise JoinError(
            f"The samples already have {', '.join(map(repr, clashes[:10]))}, as does {label}. "
            'Pass replace=True to take the joined values, or prefix="new_" to keep both.'
        )
