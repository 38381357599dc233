"""The arguments of `ds.join` to a `Join`, and to the samples that stay."""

import os
import re
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from wids import urls
from wids.cache.store import Store
from wids.catalog import naming
from wids.errors import DescriptorError, JoinError
from wids.forking import delay_fork
from wids.ints import Ints
from wids.joins.contents import DatasetContents
from wids.joins.matching import Matcher, Side, Target
from wids.joins.rows import Join
from wids.joins.shard_files import STEM, ShardFiles
from wids.joins.side_table import SideTable, as_arrow, check_extension, read_files
from wids.joins.source import in_groups
from wids.joins.whole_side import WholeSide
from wids.rows.given import HasRows
from wids.rows.rows import Rows
from wids.rows.selection import Selection
from wids.sharing import Shared


@delay_fork()
def join_rows(
    left: Rows,
    indices: Ints | None,
    other: Any,
    *,
    on: str,
    right_on: str | None,
    missing: str,
    replace: bool,
    prefix: str,
) -> tuple[Join, Ints | None]:
    """Join all the rows of `left`, and return those of `indices` that stay. None means all."""
    if missing not in ("error", "drop", "keep"):
        raise ValueError(f'missing must be "error", "drop" or "keep", not {missing!r}')
    if not isinstance(on, str) or not isinstance(right_on or "", str):
        raise TypeError(f"on and right_on each name one column. Found {on!r} and {right_on!r}.")
    view = None if indices is None or on == "__key__" else Selection.of(left, indices)
    matcher = Matcher(left, on, replace, view)
    side = _open_side(matcher, indices, other, right_on, prefix)
    join = Join(matcher, side, keeps_unmatched=missing == "keep")
    if isinstance(side, ShardFiles) and missing != "drop":
        return join, indices

    asked = np.arange(len(left)) if indices is None else indices
    if (is_matched := join.matched(asked)).all():
        return join, indices
    if missing == "error":
        raise join.unmatched_error(asked[~is_matched], f"{len(asked):,} samples")
    if not is_matched.any():
        said = str(join.unmatched_error(asked, f"{len(asked):,} samples"))
        warnings.warn(said.partition(" Pass missing=")[0], stacklevel=4)
    return join, asked[is_matched] if missing == "drop" else indices


def _open_side(
    matcher: Matcher, indices: Ints | None, other: Any, right_on: str | None, prefix: str
) -> Side:
    if isinstance(other, HasRows):
        rows, label = other.sample_rows, f"the dataset {other.sample_rows.whole.catalog.name!r}"
        load = partial(_dataset_target, rows, right_on or matcher.on, prefix, label)
        return WholeSide(matcher, load, label, [rows])

    # Tables call "__key__" just "key", and "json:id" just "id".
    plain = re.split("[:.]", matcher.on)[-1].removeprefix("__").removesuffix("__")
    key_names = [right_on] if right_on else list(dict.fromkeys([matcher.on, plain]))
    if not isinstance(other, str | os.PathLike):
        label = "the table"
        table = Shared(SideTable.of(as_arrow(other), key_names, label))
        load = partial(_table_target, table, prefix, _replaced(matcher, indices), label)
    else:
        name, store = os.fspath(other), matcher.left.whole.store
        store.credentials.trust([name])
        check_extension(name)
        if STEM in name:
            return ShardFiles(matcher, name, key_names, prefix)
        label = urls.redact(name)
        try:
            files = naming.expand(urls.absolute(name), store)
        except DescriptorError as error:
            raise JoinError(str(error).replace("no shard", "no file")) from error
        replaced = _replaced(matcher, indices)
        load = partial(_files_target, files, store, key_names, prefix, replaced, label)
    return WholeSide(matcher, load, label, [])


def _replaced(matcher: Matcher, indices: Ints | None) -> set[str]:
    """Of all the shards that are asked for, so that a column has one name in all their samples."""
    if not matcher.replace:
        return set()
    whole = matcher.left.whole
    asked = whole.numbering.bounds[:-1][whole.catalog.counts > 0] if indices is None else indices
    return {field for shards, _ in in_groups(whole, asked) for field in matcher.replaced(shards)}


def _dataset_target(rows: Rows, on: str, prefix: str, label: str) -> Target:
    contents = DatasetContents(rows, on, prefix, label)
    return Target.of(contents, contents.keys, f"the {on!r} of {label}")


def _table_target(table: Shared[SideTable], prefix: str, replaced: set[str], label: str) -> Target:
    return table.value.target(prefix, replaced, label)


def _files_target(
    files: Sequence[str],
    store: Store,
    key_names: Sequence[str],
    prefix: str,
    replaced: set[str],
    label: str,
) -> Target:
    table = read_files(files, store, key_names, label)
    return SideTable.of(table, key_names, label).target(prefix, replaced, label)
