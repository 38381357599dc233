"""Measuring videos, long audio and other large members by reading only their headers."""

from collections.abc import Callable, Sequence
from typing import Any

from wids.codecs.table import codec_for
from wids.errors import WidsError
from wids.index.stored import LARGE_MEMBER_BYTES
from wids.ints import Ints
from wids.member_file import MemberFile
from wids.process import in_threads
from wids.rows.locate import locate_in
from wids.rows.members import blocks_of
from wids.rows.shard import Shard
from wids.sources.mapped import MappedSource
from wids.sources.proof import FileSource
from wids.sources.source import StaleError
from wids.tables.columns import ColumnSpec

_MEMBERS_AT_ONCE = 8


def measure_large(
    shard: Shard, indices: Ints, specs: Sequence[ColumnSpec], beat: Callable[[], None]
) -> dict[int, list[Any]]:
    """By place in `indices`, a value for each spec. It leaves out samples that must be read whole.

    The specs need the same members. It may raise `StaleError`.
    """
    source, fields = shard.source, (specs[0].alternatives,)
    check = not isinstance(source, FileSource) or source.checks_all
    is_read_in_place = isinstance(source, MappedSource) and not check
    if is_read_in_place or not (specs[0].measure and specs[0].needs_data):
        return {}
    if shard.index.about.largest_member <= LARGE_MEMBER_BYTES or not len(indices):
        return {}

    def measure_one(place: int) -> list[Any] | None:
        row = int(indices[place]) - shard.first
        (member,) = shard.plan(shard.index.shape_of(row), fields).members
        measure, blocks = codec_for(member.field).measure, blocks_of(shard, row, member, check)
        if measure is None or blocks is None:
            return None
        try:
            with MemberFile(blocks, shard.key(shard.first + row), member.field) as file:
                values = measure.read(file)
        except (StaleError, WidsError):
            raise
        except Exception:
            return None  # reading it whole gives the error that names the sample
        return [values[measure.names.index(spec.measure)] for spec in specs]

    table = locate_in(shard, indices, fields).table
    places = table.owners[table.ends - table.starts > LARGE_MEMBER_BYTES].tolist()
    measured = {}
    for place, values in zip(
        places, in_threads(measure_one, places, _MEMBERS_AT_ONCE), strict=True
    ):
        beat()
        if values is not None:
            measured[place] = values
    return measured


def with_measured(columns: list[list[Any]], measured: dict[int, list[Any]]) -> list[list[Any]]:
    """Put what `measure_large` gave among the columns of the other samples."""
    if not measured:
        return columns
    places = range(len(columns[0]) + len(measured))
    return [
        [measured[place][at] if place in measured else next(others) for place in places]
        for at, others in enumerate(map(iter, columns))
    ]
