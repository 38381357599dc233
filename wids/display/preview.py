"""`preview`: one self-contained page about a dataset."""

import os
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from wids.catalog.catalog import Name, Shards
from wids.display import html
from wids.display.summary import as_rows, summarize_rows
from wids.errors import printable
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
    """Write an HTML page about a dataset, or what `ShardListDataset(shards, **options)` would open.

    It shows the samples with these `keys`; or else `count` samples, the first or a random choice
    by `seed`. A file that is not an earlier preview is replaced only with `overwrite=True`.
    """
    path = output_path(os.fspath(output))
    if not overwrite and not _is_replaceable(path):
        raise FileExistsError(
            f"{printable(str(output))} exists, and is not a preview. Choose another output, or "
            "replace it with --force (overwrite=True)."
        )
    rows = as_rows(shards, options)
    population, count = range(len(rows)), min(count, len(rows))
    indices = [index_of(rows, key) for key in ([keys] if isinstance(keys, str) else keys)]
    if not indices:
        indices = (
            list(range(count)) if seed is None else random.Random(seed).sample(population, count)
        )
    samples = html.stored_samples(rows, np.array(indices, np.int64))
    summary = summarize_rows(rows)
    facts = [fact for fact in summary.facts() if fact[0] not in _FACTS_LEFT_OUT]
    text = (
        f'{_SIGNATURE}<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta name="color-scheme" content="light dark">\n'
        f"<title>{html.escape(summary.name)}</title>\n"
        f"{html.render(summary.name, [*facts, ('error', summary.error)], samples)}\n"
    )
    with atomic_write(path) as file:
        file.write(text.encode())


def _is_replaceable(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(_SIGNATURE)) in (b"", _SIGNATURE.encode())
    except FileNotFoundError:
        return True
