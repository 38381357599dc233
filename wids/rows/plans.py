"""Which of a sample's members to read, worked out once for each shape."""

from typing import NamedTuple

from wids.fields import Choices, choose, normal
from wids.index.stored import parse_shape
from wids.tar.names import NameCodec

MAX_REMEMBERED = 1024
"""Plans kept at a time. With dots in its keys, every sample may have a shape of its own."""
_LEFT_OUT = "/"
"""No field has a slash in it."""


class Wanted(NamedTuple):
    field: str
    suffix: bytes
    """The field as the member's name has it."""
    place: int
    """Among its sample's members."""
    is_sparse: bool


class Plan(NamedTuple):
    members: tuple[Wanted, ...]
    fields: tuple[str, ...]
    """Of those members."""
    all_fields: tuple[str, ...]


def leaving_out(extensions: tuple[str, ...], fields: Choices | None) -> Choices:
    """Choices whose plans are those of `fields`, less the members with these extensions."""
    return (*(fields or ()), (_LEFT_OUT, *extensions))


def has_extension(field: str, extensions: tuple[str, ...]) -> bool:
    """Both "mp4" and "left.mp4" are extensions of ".left.mp4"."""
    return any(f".{normal(field)}".endswith(f".{extension}") for extension in extensions)


class Planner:
    """Shards of equal shapes share their plans."""

    def __init__(self, codec: NameCodec) -> None:
        self.codec = codec
        self._plans: dict[tuple[bytes, Choices | None], Plan] = {}

    def plan(self, shape: bytes, fields: Choices | None, shard: str) -> Plan:
        if (plan := self._plans.get((shape, fields))) is None:
            if len(self._plans) >= MAX_REMEMBERED:
                self._plans.clear()
            plan = self._plans[shape, fields] = self._make(shape, fields, shard)
        return plan

    def _make(self, shape_text: bytes, fields: Choices | None, shard: str) -> Plan:
        shape, left_out = parse_shape(shape_text), tuple[str, ...]()
        if fields and fields[-1][0] == _LEFT_OUT:
            fields, left_out = fields[:-1], fields[-1][1:]
        names = tuple(self.codec.decode(field.name, shard) for field in shape)
        last_places = {name: place for place, name in enumerate(names)}
        chosen = fields and {choose(alternatives, names) for alternatives in fields}
        members = tuple(
            Wanted(names[place], field.name, place, field.sparse)
            for place, field in enumerate(shape)
            # Two raw names can decode to one text. The last counts, as it would in a dict.
            if (place in chosen if chosen else last_places[names[place]] == place)
            and not has_extension(names[place], left_out)
        )
        return Plan(members, tuple(member.field for member in members), names)
