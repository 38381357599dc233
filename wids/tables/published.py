"""A shard's columns as a file beside its index. See docs/formats.md.

Anyone can publish one. So it holds MessagePack, which meets the same checks as a shard's own
values, and not Arrow, whose compressed buffers would expand without limit.
"""

from collections.abc import Sequence

import msgspec
import pyarrow as pa

from wids import arena, urls
from wids.cache.published import read_published
from wids.cache.shard_file import ShardFile
from wids.cache.store import Store
from wids.index import container
from wids.index.container import DamagedIndexError
from wids.index.rules import Rules
from wids.index.stored import ShardIndex
from wids.ref import ShardRef
from wids.rows.plans import Planner
from wids.rows.shard import Shard
from wids.sources.mapped import MappedSource
from wids.sources.positional import PositionalSource
from wids.sources.source import StaleError
from wids.tables.columns import ColumnSpec, parse_columns
from wids.tables.extract import Arrays, extract, no_beat, typed
from wids.tables.types import MisfitError
from wids.tar.names import NameCodec

_MAGIC = b"WIDSTABL"


class _About(msgspec.Struct):
    nsamples: int
    md5sum: str
    grouping: dict[str, str]


def pack_table(
    file: ShardFile, ref: ShardRef, index: ShardIndex, md5sum: str, specs: Sequence[ColumnSpec]
) -> bytes:
    """Work out the columns of an open shard, and return the file to publish."""
    mapping = arena.SHARDS.map(file.file, file.stamp.size)
    source = (
        MappedSource(file, ref, index, False, mapping)
        if mapping
        else PositionalSource(file, ref, index, False)
    )
    codec = NameCodec()
    try:
        arrays = extract(Shard(ref, 0, index, source, Planner(codec), None), specs, codec, no_beat)
    except StaleError as error:
        raise error.causes[source] from None
    about = _About(index.count, md5sum, index.about.grouping)
    columns = {str(spec): arrays[spec].to_pylist() for spec in specs}
    return container.pack(_MAGIC, [msgspec.json.encode(about), msgspec.msgpack.encode(columns)])


def can_serve(ref: ShardRef, rules: Rules) -> bool:
    """Whether the shard has a published table, made with the names and grouping of `rules`."""
    is_alike = ref.rules(rules).recorded() == ref.rules(Rules()).recorded()
    return bool(ref.table) and is_alike and not rules.rename and rules.codec.encoding == "utf-8"


class PublishedTable:
    """Fetches a shard's table. It raises a `WidsError` if that is missing, damaged or another's."""

    def __init__(self, store: Store, ref: ShardRef) -> None:
        self._ref, self.data = ref, read_published(store, ref.table)
        try:
            about_at, columns_at = container.unpack(_MAGIC, self.data, 2)
            about = msgspec.json.decode(self.data[about_at], type=_About)
            stored = msgspec.msgpack.decode(self.data[columns_at], type=dict[str, msgspec.Raw])
            self._columns = {spec: stored[name] for name, spec in parse_columns(stored).items()}
        except (DamagedIndexError, msgspec.DecodeError, ValueError, RecursionError) as error:
            raise self._refusal(str(error)) from None
        wanted = _About(ref.nsamples or 0, ref.md5sum, ref.rules(Rules()).recorded())
        for what in _About.__struct_fields__:
            if (found := getattr(about, what)) != (expected := getattr(wanted, what)):
                raise self._refusal(f"its {what} is {found!r}, where {expected!r} is expected")

    @property
    def specs(self) -> list[ColumnSpec]:
        return [spec for spec in self._columns if not spec.is_place]

    def arrays(self, specs: Sequence[ColumnSpec]) -> Arrays:
        """Those of these columns that it has."""
        return {spec: self._array(spec) for spec in specs if spec in self._columns}

    def _array(self, spec: ColumnSpec) -> pa.Array:
        try:
            array = typed(spec, msgspec.msgpack.decode(self._columns[spec], type=list))
        except (MisfitError, msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
            raise self._refusal(f"its column {str(spec)!r} is malformed ({error})") from None
        if len(array) != self._ref.nsamples:
            raise self._refusal(f"its column {str(spec)!r} has {len(array)} values")
        return array

    def _refusal(self, reason: str) -> DamagedIndexError:
        ref = self._ref
        return DamagedIndexError(f"{urls.redact(ref.table)} cannot serve {ref.label}: {reason}.")
