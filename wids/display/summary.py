"""`summarize`: a dataset's size and fields, without reading a sample."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from humanfriendly import format_size
from numpy.typing import NDArray

from wids import urls
from wids.cache.store import Store
from wids.catalog.catalog import Catalog, Name, Shards
from wids.display.glance import Glance
from wids.display.html import Facts
from wids.errors import WidsError, counted, printable
from wids.hints.counting import total_bytes
from wids.index.stored import ShardIndex
from wids.joins.source import joins_of
from wids.progress import ProgressBar
from wids.rows.given import HasRows, refuse_options
from wids.rows.rows import Rows
from wids.rows.shards import ShardRows, open_rows

_MAX_SHARDS = 100
_SAMPLES_LOOKED_AT = 8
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
    """None for a view, and if a shard is missing or its server tells no size."""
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
    estimates: tuple[str, ...] = ()
    """Those of "samples" and "total_bytes" that are worked out from a few of the shards."""
    counted_by: tuple[str, ...] = ()
    """The files of other tools that counts are taken from, such as "sizes.json"."""
    samples_examined: int | None = None
    """How many samples `fields` counts, if it takes only the first of some shards."""

    def facts(self) -> Facts:
        """Rows of a label and a text, for a terminal or a page."""
        size = self.total_bytes
        samples, total = f"{self.samples:,}", "unknown" if size is None else format_size(size)
        if "samples" in self.estimates:
            samples = f"about {samples} (an estimate)"
        elif self.counted_by:
            samples += f" (according to {' and '.join(self.counted_by)})"
        if "total_bytes" in self.estimates:
            total = f"about {total} (an estimate)"
        about = "about " * bool(self.estimates)
        rows = [
            ("name", self.name),
            ("info", self.info),
            ("base", self.base),
            ("samples", samples),
            ("shards", f"{self.shards:,}"),
            ("total size", total),
            (
                "mean sample",
                about + format_size(size // self.samples) if size and self.samples else "",
            ),
            ("mean shard", about + format_size(size // self.shards) if size else ""),
            ("first shard", self.first_shard),
            ("last shard", self.last_shard),
            ("joined", " ".join(self.joined[:_MAX_FIELDS_SHOWN])),
            *(
                ("dataset", f"{name}: {about}{counted(count, 'sample')}")
                for name, count in self.datasets.items()
            ),
        ]
        if self.samples_examined is not None:
            seen = counted(self.samples_examined, "sample")
            rows.append(("fields", f"in {seen} of {self.shards_examined:,} of the shards"))
        elif 0 < self.shards_examined < self.shards:
            rows.append(("fields", f"in {self.shards_examined:,} of the shards"))
        for name, count, size in self.fields[:_MAX_FIELDS_SHOWN]:
            sizes = f"{format_size(size)}, mean {format_size(size // count)}"
            rows.append((name, f"{counted(count, 'sample')}, {sizes}"))
        if (more := len(self.fields) - _MAX_FIELDS_SHOWN) > 0:
            rows.append(("...", counted(more, "more field")))
        return [(label, text) for label, text in rows if text]

    def __str__(self) -> str:
        rows = [(printable(label), text.splitlines()) for label, text in self.facts()]
        width = max(len(label) for label, _ in rows)
        return "\n".join(
            f"{'' if at else label:>{width}}  {printable(line)}"
            for label, lines in rows
            for at, line in enumerate(lines)
        )


@contextmanager
def opened(
    shards: Shards | HasRows, options: Mapping[str, Any], samples: int | None
) -> Iterator[tuple[Rows, Glance | None]]:
    """The dataset's rows, and a `Glance` if reading those rows might download a lot.

    The glance takes at least `samples` from each shard that it looks at. With `samples=None` there
    is no glance, and the rows are opened as a dataset's are, even if that takes downloads.
    """
    if isinstance(shards, HasRows):
        refuse_options(options)
        yield shards.sample_rows, None
        return
    options = {key: options[key] for key in options if key not in _NOT_SHOWN}
    if samples is None:
        yield open_rows(shards, **options), None
        return
    with Glance(samples) as glance:
        yield glance.open(shards, options), glance if glance.is_needed() else None


def summarize(
    shards: Shards | HasRows, *, max_shards: int | None = _MAX_SHARDS, **options: Any
) -> Summary:
    """Return a `Summary` of a dataset's size and fields, which prints as `widsindex info` does.

    `shards` is a dataset or a view, or whatever `ShardListDataset(shards, **options)` takes.

    Fields are counted from the indexes of up to `max_shards` shards, spread evenly over the
    dataset. Where large remote shards have no index, only a few are sampled, and
    `Summary.estimates` names the figures that are then estimates. `max_shards=None` counts the
    samples and fields of every shard, even if that takes downloads. 0 counts the samples of every
    shard, and no fields.
    """
    with opened(shards, options, _SAMPLES_LOOKED_AT if max_shards else None) as (rows, glance):
        return summarize_rows(rows, glance, max_shards)


def summarize_rows(
    rows: Rows, glance: Glance | None, max_shards: int | None = _MAX_SHARDS
) -> Summary:
    catalog, store, lengths = rows.whole.catalog, rows.whole.store, rows.layout.lengths
    nested: Counter[str] = Counter()
    for component in rows.layout.components:
        if len(component.names) > 1:
            nested[component.names[-1]] += int(lengths[component.shards].sum())

    size, is_size_estimate, samples_examined = None, False, None
    try:
        if rows.selected is None:
            size, is_size_estimate = _total_bytes(catalog, store)
        if glance is None:
            examined = [(rows, _choose_shards(rows.whole, max_shards))]
        else:
            examined = [(look, [0]) for look in glance.spread()[:max_shards]]
            seen = sum(len(look) for look, _ in examined)
            samples_examined = None if seen == len(rows) else seen
        fields, error = _count_fields(examined), ""
    except WidsError as failure:
        fields, examined, error = [], [], str(failure)
    estimates = {"samples": glance and glance.is_estimate, "total_bytes": is_size_estimate}
    base: Name = catalog.spec.get("base") or ""
    return Summary(
        name=catalog.name,
        info=str(catalog.spec.get("info") or ""),
        base=urls.redact(str(base)),
        samples=len(rows),
        shards=len(catalog),
        total_bytes=size,
        first_shard=catalog[0].label,
        last_shard=catalog[len(catalog) - 1].label,
        datasets=dict(nested),
        fields=fields,
        shards_examined=sum(len(numbers) for _, numbers in examined),
        error=error,
        joined=sorted(joins.joined_names({}, open_files=False))
        if (joins := joins_of(rows))
        else [],
        estimates=tuple(name for name in estimates if estimates[name]),
        counted_by=tuple(name.replace("{stem}", "*") for name in catalog.hints()),
        samples_examined=samples_examined,
    )


def _total_bytes(catalog: Catalog, store: Store) -> tuple[int | None, bool]:
    """The size of all shards, and whether it is an estimate."""
    sizes, unknown = [], []
    for ref in catalog:
        if ref.filesize or (path := store.local_path(ref.url)):
            sizes.append(ref.filesize or _size_on_disk(path))
        else:
            unknown.append(ref)
    rest, is_estimate = total_bytes(store, unknown)
    return (sum(sizes) + rest, is_estimate) if all(sizes) and rest is not None else (None, False)


def _size_on_disk(path: str | None) -> int:
    return os.path.getsize(path) if path and os.path.isfile(path) else 0


def _choose_shards(whole: ShardRows, most: int | None) -> list[int]:
    total = len(whole.catalog)
    if most is None:
        return list(range(total))
    spread = np.linspace(0, total - 1, min(most, total)).round().astype(int).tolist()
    return [number for number in spread if whole.is_at_hand(number)] or spread[:1]


def _count_fields(examined: Sequence[tuple[Rows, list[int]]]) -> list[FieldTotal]:
    """In these shards of these rows."""
    counts: Counter[bytes] = Counter()
    sizes: Counter[bytes] = Counter()
    for rows, numbers in examined:
        codec, dataset = rows.whole.rules.codec, rows.whole.catalog.name
        with ProgressBar("Counting fields", len(numbers), "shard") as bar:
            for shard in rows.whole.each_shard(numbers):
                table = shard.index.rows
                if (selected := rows.selected) is not None:
                    start, stop = selected.searchsorted([shard.first, shard.first + len(table)])
                    table = table[selected[start:stop] - shard.first]
                _add_fields(shard.index, table, counts, sizes)
                bar.update()
    return [
        FieldTotal(codec.decode(name, dataset), counts[name], sizes[name])
        for name in sorted(+counts, key=lambda name: (-counts[name], name))
    ]


def _add_fields(
    index: ShardIndex, table: NDArray[np.uint32], counts: Counter[bytes], sizes: Counter[bytes]
) -> None:
    """`table` holds those rows of the index that are to be counted."""
    member_bytes = index.spans[:, 1] - index.spans[:, 0]
    firsts, shape_numbers = table[:, 0], table[:, 1]
    bounds = np.bincount(shape_numbers).cumsum()[:-1]
    firsts_by_shape = np.split(firsts[shape_numbers.argsort()], bounds)
    for shape, rows in zip(index.shapes(), firsts_by_shape, strict=False):
        for place, (name, _) in enumerate(shape):
            counts[name] += len(rows)
            sizes[name] += int(member_bytes[rows + place].sum())
