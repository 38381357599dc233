"""`summarize`: a dataset's size and fields, without reading a sample."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from humanfriendly import format_size
from numpy.typing import NDArray

from wids import urls
from wids.catalog.catalog import Name, Shards
from wids.display.html import Facts
from wids.errors import WidsError, printable
from wids.index.stored import ShardIndex
from wids.joins.source import joins_of
from wids.progress import ProgressBar
from wids.rows.given import HasRows, refuse_options
from wids.rows.rows import Rows
from wids.rows.shards import ShardRows, open_rows

_MAX_SHARDS = 100
_NOT_SHOWN = ("transformations", "on_error")
"""Options of a dataset that change nothing in what is stored."""
_MAX_FIELDS_SHOWN = 40


class FieldTotal(NamedTuple):
    name: str
    samples: int
    total_bytes: int


@dataclass(frozen=True)
class Summary:
    """A dataset at a glance. Its URLs hold no secrets."""

    name: str
    info: str
    base: str
    samples: int
    shards: int
    total_bytes: int | None
    """None for a view, and unless every shard is local or has a `filesize`."""
    first_shard: str
    last_shard: str
    datasets: dict[str, int]
    """The samples in each nested dataset."""
    fields: list[FieldTotal]
    shards_examined: int
    """How many shards `fields` counts."""
    error: str
    """Why `fields` is empty, if shards could not be read."""
    joined: list[str] = field(default_factory=list)
    """What joins add, except from the files beside each shard, which a summary does not open."""

    def facts(self) -> Facts:
        """Rows of a label and a text, for a terminal or a page."""
        size = self.total_bytes
        rows = [
            ("name", self.name),
            ("info", self.info),
            ("base", self.base),
            ("samples", f"{self.samples:,}"),
            ("shards", f"{self.shards:,}"),
            ("total size", "unknown" if size is None else format_size(size)),
            ("mean sample", format_size(size // self.samples) if size and self.samples else ""),
            ("mean shard", format_size(size // self.shards) if size else ""),
            ("first shard", self.first_shard),
            ("last shard", self.last_shard),
            ("joined", " ".join(self.joined[:_MAX_FIELDS_SHOWN])),
            *(("dataset", f"{name}: {count:,} samples") for name, count in self.datasets.items()),
        ]
        if 0 < self.shards_examined < self.shards:
            rows.append(("fields", f"in {self.shards_examined:,} of the shards"))
        for name, count, size in self.fields[:_MAX_FIELDS_SHOWN]:
            sizes = f"{format_size(size)}, mean {format_size(size // count)}"
            rows.append((name, f"{count:,} samples, {sizes}"))
        if (more := len(self.fields) - _MAX_FIELDS_SHOWN) > 0:
            rows.append(("...", f"{more:,} more fields"))
        return [(label, text) for label, text in rows if text]

    def __str__(self) -> str:
        rows = [(printable(label), text.splitlines()) for label, text in self.facts()]
        width = max(len(label) for label, _ in rows)
        return "\n".join(
            f"{'' if at else label:>{width}}  {printable(line)}"
            for label, lines in rows
            for at, line in enumerate(lines)
        )


def as_rows(shards: Shards | HasRows, options: Mapping[str, Any]) -> Rows:
    if not isinstance(shards, HasRows):
        return open_rows(shards, **{key: options[key] for key in options if key not in _NOT_SHOWN})
    refuse_options(options)
    return shards.sample_rows


def summarize(
    shards: Shards | HasRows, *, max_shards: int | None = _MAX_SHARDS, **options: Any
) -> Summary:
    """Describe a dataset, a view, or what `ShardListDataset(shards, **options)` would open.

    Fields are counted from the indexes of up to `max_shards` shards, evenly spread, and at most
    one is downloaded for that. None counts them in every shard, whatever it takes.
    """
    return summarize_rows(as_rows(shards, options), max_shards)


def summarize_rows(rows: Rows, max_shards: int | None = _MAX_SHARDS) -> Summary:
    catalog, store, lengths = rows.whole.catalog, rows.whole.store, rows.layout.lengths
    sizes = [ref.filesize or _size_on_disk(store.local_path(ref.url)) for ref in catalog]
    nested: Counter[str] = Counter()
    for component in rows.layout.components:
        if len(component.names) > 1:
            nested[component.names[-1]] += int(lengths[component.shards].sum())

    examined = _choose_shards(rows.whole, max_shards)
    try:
        fields, error = _count_fields(rows, examined), ""
    except WidsError as failure:
        fields, examined, error = [], [], str(failure)
    base: Name = catalog.spec.get("base") or ""
    return Summary(
        name=catalog.name,
        info=str(catalog.spec.get("info") or ""),
        base=urls.redact(str(base)),
        samples=len(rows),
        shards=len(catalog),
        total_bytes=sum(sizes) if all(sizes) and rows.selected is None else None,
        first_shard=catalog[0].label,
        last_shard=catalog[len(catalog) - 1].label,
        datasets=dict(nested),
        fields=fields,
        shards_examined=len(examined),
        error=error,
        joined=sorted(joins.joined_names({}, open_files=False))
        if (joins := joins_of(rows))
        else [],
    )


def _size_on_disk(path: str | None) -> int:
    return os.path.getsize(path) if path and os.path.isfile(path) else 0


def _choose_shards(whole: ShardRows, most: int | None) -> list[int]:
    total = len(whole.catalog)
    if most is None:
        return list(range(total))
    spread = np.linspace(0, total - 1, min(most, total)).round().astype(int).tolist()
    return [number for number in spread if whole.is_at_hand(number)] or spread[:1]


def _count_fields(rows: Rows, numbers: list[int]) -> list[FieldTotal]:
    counts: Counter[bytes] = Counter()
    sizes: Counter[bytes] = Counter()
    with ProgressBar("Counting fields", len(numbers), "shard") as bar:
        for shard in rows.whole.each_shard(numbers):
            table = shard.index.rows
            if (selected := rows.selected) is not None:
                start, stop = selected.searchsorted([shard.first, shard.first + len(table)])
                table = table[selected[start:stop] - shard.first]
            _add_fields(shard.index, table, counts, sizes)
            bar.update()
    codec, dataset = rows.whole.rules.codec, rows.whole.catalog.name
    return [
        FieldTotal(codec.decode(name, dataset), counts[name], sizes[name])
        for name in sorted(+counts, key=lambda name: (-counts[name], name))
    ]


def _add_fields(
    index: ShardIndex, table: NDArray[np.uint32], counts: Counter[bytes], sizes: Counter[bytes]
) -> None:
    """`table` has the rows of the index that count."""
    member_bytes = index.spans[:, 1] - index.spans[:, 0]
    firsts, shape_numbers = table[:, 0], table[:, 1]
    bounds = np.bincount(shape_numbers).cumsum()[:-1]
    firsts_by_shape = np.split(firsts[shape_numbers.argsort()], bounds)
    for shape, rows in zip(index.shapes(), firsts_by_shape, strict=False):
        for place, (name, _) in enumerate(shape):
            counts[name] += len(rows)
            sizes[name] += int(member_bytes[rows + place].sum())
