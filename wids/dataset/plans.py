"""What to do with each member of a sample, worked out once for each shape."""

import io
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from wids.codecs.decoder import Decoder
from wids.codecs.table import Decode as Convert
from wids.fields import Choices, FieldError, choose
from wids.index.stored import SPAN_BYTES, parse_shape
from wids.tar.entry import expand_sparse
from wids.tar.names import NameCodec

Steps = tuple[tuple[str, Convert, int, int], ...]

MAX_REMEMBERED = 1024
"""Plans kept at a time. With dots in its keys, every sample may have a shape of its own."""


class Plan(NamedTuple):
    unpack: Callable[..., tuple[Any, ...]]
    """Reads a record: the start and end of each wanted member, then the padded key."""
    steps: Steps
    """For each wanted field: its name, its converter, and where `unpack` puts its start and end."""
    places: tuple[int, ...]
    """Each wanted member's place among its sample's members."""
    fields: tuple[str, ...]
    """All the fields of the shape, wanted or not."""
    converters: dict[str, Convert]
    """The full converters, where `steps` has shortcuts."""

    def convert_again(self, field: str, data: bytes) -> Any:
        """After a step has failed: its value after all, or the error that names the field."""
        try:
            return self.converters[field](data)
        except Exception as error:
            raise FieldError.decoding(field, error) from error


class Planner:
    """Makes plans for one choice of fields and decoder. Shards of equal shapes share them."""

    def __init__(self, wanted: Choices | None, decoder: Decoder | None, codec: NameCodec) -> None:
        self.wanted = wanted
        self.decoder = decoder
        self.codec = codec
        self._plans: dict[tuple[bytes, int], Plan] = {}

    def plan(self, shape: bytes, key_bytes: int, shard: str) -> Plan:
        if (plan := self._plans.get((shape, key_bytes))) is None:
            if len(self._plans) >= MAX_REMEMBERED:
                self._plans.clear()
            plan = self._plans[shape, key_bytes] = self._make(shape, key_bytes, shard)
        return plan

    def _make(self, shape_text: bytes, key_bytes: int, shard: str) -> Plan:
        shape = parse_shape(shape_text)
        fields = tuple(self.codec.decode(field.name, shard) for field in shape)
        chosen = self.wanted and {choose(alternatives, fields) for alternatives in self.wanted}
        wanted = [not chosen or place in chosen for place in range(len(shape))]
        places = tuple(place for place, is_wanted in enumerate(wanted) if is_wanted)
        layout = "".join("2q" if is_wanted else f"{SPAN_BYTES}x" for is_wanted in wanted)
        converters = [(fields[at], self._converter(fields[at], shape[at].sparse)) for at in places]
        steps = tuple(
            (field, convert, 2 * number, 2 * number + 1)
            for number, (field, convert) in enumerate(converters)
        )
        unpack = struct.Struct(f"<{layout}{key_bytes}s").unpack_from
        return Plan(unpack, steps, places, fields, dict(converters))

    def _converter(self, field: str, sparse: bool) -> Convert:
        convert = (
            io.BytesIO if self.decoder is None else self.decoder.codec(field).decode or io.BytesIO
        )
        return (lambda stored: convert(expand_sparse(stored))) if sparse else convert
