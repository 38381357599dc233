"""What a column's name asks for: `field`, `field:path`, `field@measure` or one of `OWN_NAMES`."""

import re
from typing import NamedTuple

from wids.codecs import table
from wids.fields import FieldNames, normal

KEY = "__key__"
PLACE_NAMES = ("__index__", "__shard__", "__shardindex__")
"""They follow from the list of shards, so they are never stored."""
OWN_NAMES = (KEY, *PLACE_NAMES)
BYTES = "bytes"
DOCUMENTS = ("json", "jsn", "mp", "msgpack", "msg", "cbor")
"""The extensions that a path can lead into."""
_VALUES = ("txt", "text", "cls", "cls2")


class ColumnSpec(NamedTuple):
    """Names that differ only in spelling, such as "JSON:a" and ".json:a", have equal specs."""

    alternatives: tuple[str, ...]
    path: tuple[str, ...] = ()
    measure: str = ""

    def __str__(self) -> str:
        path = ".".join(re.sub(r"[.\\]", r"\\\g<0>", step) for step in self.path)
        suffix = f":{path}" if self.path else f"@{self.measure}" if self.measure else ""
        return ";".join(self.alternatives) + suffix

    @property
    def is_key(self) -> bool:
        return self.alternatives == (KEY,)

    @property
    def is_place(self) -> bool:
        return self.alternatives[0] in PLACE_NAMES

    @property
    def needs_data(self) -> bool:
        """False if the index is enough."""
        return self.alternatives[0] not in OWN_NAMES and self.measure != BYTES

    @property
    def needs_whole_member(self) -> bool:
        return self.needs_data and not self.measure


def column_names(columns: FieldNames) -> list[str]:
    """A string is split at spaces. In a list, each item is one name, which may hold spaces."""
    names = columns.split() if isinstance(columns, str) else list(columns)
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f'Name columns as in "__key__ json:score jpg@width". Found {columns!r}.')
    return list(dict.fromkeys(names))


def parse_columns(columns: FieldNames) -> dict[str, ColumnSpec]:
    """Each name as it was given, with its meaning. A `ValueError` for one that can have none."""
    return {name: _parse(name) for name in column_names(columns)}


def stored_specs(named: dict[str, ColumnSpec]) -> list[ColumnSpec]:
    """Each distinct column that has to be worked out from the shards."""
    return [spec for spec in dict.fromkeys(named.values()) if not spec.is_place]


def inner_extension(field: str) -> str:
    """ "json" for "meta.json" and for "meta.json.gz"."""
    return table.extension_of(table.split_gzip(field)[0])


def _parse(name: str) -> ColumnSpec:
    if name in OWN_NAMES:
        return ColumnSpec((name,))
    parts = re.fullmatch(r"([^:@\s]+)(?::(.+)|@(\w+))?", name, re.DOTALL)
    alternatives = tuple(map(normal, parts[1].split(";"))) if parts else ()
    if not parts or any(not field or field.startswith("__") for field in alternatives):
        raise ValueError(
            f"{name!r} names no column. Write FIELD, FIELD:PATH or FIELD@MEASURE, as in cls, "
            f"json:score and jpg@width, or one of {', '.join(OWN_NAMES)}."
        )
    steps = re.findall(r"(?:\\.|[^.])+", parts[2] or "", re.DOTALL)
    path = tuple(re.sub(r"\\([.\\])", r"\1", step) for step in steps)
    spec = ColumnSpec(alternatives, path, parts[3] or "")
    for field in alternatives:
        if problem := _problem(spec, field):
            raise ValueError(f"The column {name!r} cannot be made: {problem}")
    return spec


def _problem(spec: ColumnSpec, field: str) -> str:
    codec, extension = table.codec_for(field), inner_extension(field)
    measures = (*(codec.measure.names if codec.measure else ()), BYTES)
    offered = ", ".join(f"{field}@{measure}" for measure in measures)
    if spec.measure:
        return "" if spec.measure in measures else f"that field offers only {offered}."
    if extension in DOCUMENTS:
        return ""
    if spec.path:
        return f"a path leads into a field that ends in one of {', '.join(DOCUMENTS)}."
    if codec.measure or (extension in table.CODECS and extension not in _VALUES):
        return (
            f"a table holds text, numbers and documents. Ask for {offered}, or decode the field "
            f"with ds.column({field!r})."
        )
    return ""
