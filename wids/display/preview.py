"""`preview`: one self-contained page about a dataset."""

import os
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from wids.catalog.catalog import Name, Shards
from wids.display import html
from wids.display.glance import Glance
from wids.display.summary import opened, summarize_rows
from wids.errors import printable
from wids.fields import Sample
from wids.files import atomic_write
from wids.rows.given import HasRows
from wids.rows.keys import index_of
from wids.writing.publish import output_path

_SIGNATURE = '<!doctype html>\n<meta charset="utf-8">\n<meta name="generator" content="wids">\n'
# The page needs no script and no network, so a browser may as well refuse both.
_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
_FACTS_LEFT_OUT = ("name", "base", "first shard", "last shard")
"""The name is the heading. Pages get passed around, so they do not say where the data is."""


def preview(
    shards: Shards | HasRows,
    output: Name,
    *,
    count: int = 24,
    seed: int | None = None,
    keys: Iterable[str] = (),
    overwrite: bool = False,
    **options: Any,
) -> None:
    """Write a self-contained HTML page to `output`, with a dataset's summary and some samples.

    Args:
        shards: A dataset or a view, or whatever `ShardListDataset` takes.
        count: How many samples to show.
        seed: Choose them at random with this seed. None shows the first ones.
        keys: Show the samples with these keys instead.
        overwrite: Replace `output` even if it is not an earlier preview.
        options: As for `ShardListDataset`, where `shards` is not yet a dataset.
    """
    path = output_path(os.fspath(output))
    if not overwrite and not _is_replaceable(path):
        raise FileExistsError(
            f"{printable(str(output))} exists, and is not a preview. Choose another output, or "
            "replace it with --force (overwrite=True)."
        )
    keys = [keys] if isinstance(keys, str) else list(keys)
    with opened(shards, options, None if keys else count) as (rows, glance):
        if glance is None:
            indices = [index_of(rows, key) for key in keys] or _chosen(len(rows), count, seed)
            samples = html.stored_samples(rows, np.array(indices, np.int64))
        else:
            samples = _glimpsed(glance, count, seed)
        summary = summarize_rows(rows, glance)
        cards = html.cards(samples)
    facts = [fact for fact in summary.facts() if fact[0] not in _FACTS_LEFT_OUT]
    if glance and seed is not None:
        facts.append(("shown", "a random choice among the samples that were looked at"))
    text = (
        f'{_SIGNATURE}<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta name="color-scheme" content="light dark">\n'
        f"<title>{html.escape(summary.name)}</title>\n"
        f"{html.render(summary.name, [*facts, ('error', summary.error)], cards)}\n"
    )
    with atomic_write(path) as file:
        file.write(text.encode())


def _chosen(total: int, count: int, seed: int | None) -> list[int]:
    count = min(count, total)
    return list(range(count)) if seed is None else random.Random(seed).sample(range(total), count)


def _glimpsed(glance: Glance, count: int, seed: int | None) -> list[Sample]:
    """The first samples of the first shard, or some of each shard that is looked at."""
    looks = glance.spread()[: 1 if seed is None else None]
    samples = []
    for number, rows in enumerate(looks):
        share = len(range(number, count, len(looks)))
        samples += html.stored_samples(rows, np.array(_chosen(len(rows), share, seed), np.int64))
    # A place in one shard is no index of the dataset.
    return samples if seed is None else [sample | {"__index__": ""} for sample in samples]


def _is_replaceable(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(_SIGNATURE)) in (b"", _SIGNATURE.encode())
    except FileNotFoundError:
        return True
