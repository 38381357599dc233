"""What to do with each member of a sample, worked out once for each shape."""

import io
from typing import Any, NamedTuple

from wids.dataset.fields import Choices, choose
from wids.dataset.formats import Convert
from wids.dataset.transforms import Decoder
from wids.index.stored import ShardIndex, parse_shape
from wids.tar.entry import expand_sparse
from wids.tar.members import terminators
from wids.tar.names import NameCodec

METADATA = ("__key__", "__dataset__", "__index__", "__shard__", "__shardindex__")
_MAX_REMEMBERED = 1024


class Plan(NamedTuple):
    steps: tuple[tuple[str, Convert, int], ...]
    """For each field to read: its name, its converter, and the member's place in its sample."""
    blank: dict[str, Any]
    """A sample with every key in place. Copying it is faster than growing a dict."""
    fields: tuple[str, ...]
    """All the fields of the shape, read or not."""


class Planner:
    """Makes plans for one choice of fields and decoder. Shards of equal shapes share them."""

    def __init__(self, wanted: Choices | None, decoder: Decoder | None, codec: NameCodec) -> None:
        self.wanted = wanted
        self.decoder = decoder
        self.codec = codec
        self._by_table: dict[bytes, Plans] = {}

    def plans_for(self, index: ShardIndex, shard: str) -> "Plans":
        table = index.shape_table
        if (plans := self._by_table.get(table)) is None:
            if len(self._by_table) >= _MAX_REMEMBERED:
                self._by_table.clear()
            plans = self._by_table[table] = Plans(self, table, shard)
        return plans

    def plan(self, shape_text: bytes, shard: str) -> Plan:
        shape = parse_shape(shape_text)
        fields = tuple(self.codec.decode(field.name, shard) for field in shape)
        chosen = self.wanted and {choose(alternatives, fields) for alternatives in self.wanted}
        steps = tuple(
            (name, self._converter(name, shape[place].sparse), place)
            for place, name in enumerate(fields)
            if not chosen or place in chosen
        )
        return Plan(steps, dict.fromkeys([*(name for name, _, _ in steps), *METADATA]), fields)

    def _converter(self, field: str, sparse: bool) -> Convert:
        convert = io.BytesIO if self.decoder is None else self.decoder.converter(field)
        return (lambda stored: convert(expand_sparse(stored))) if sparse else convert


class Plans(dict[int, Plan]):
    """A shard's plans by shape number. Made on demand: every sample may have its own shape."""

    def __init__(self, planner: Planner, table: bytes, shard: str) -> None:
        self._planner = planner
        self._shard = shard
        self._table = table
        self._ends = terminators(table).data

    def __missing__(self, shape: int) -> Plan:
        if len(self) >= _MAX_REMEMBERED:
            self.clear()
        text = self._table[self._ends[shape - 1] + 1 if shape else 0 : self._ends[shape]]
        plan = self[shape] = self._planner.plan(text, self._shard)
        return plan
