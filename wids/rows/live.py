"""The lists of shards that this process has open, so that a writer can ask for stored bytes."""

from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from wids.rows.shards import ShardRows

_rows: "WeakValueDictionary[int, ShardRows]" = WeakValueDictionary()


def note_rows(rows: "ShardRows") -> None:
    _rows[id(rows)] = rows


def live_rows() -> list["ShardRows"]:
    # valuerefs() copies in one step, so another thread may open a dataset meanwhile.
    return [rows for ref in _rows.valuerefs() if (rows := ref()) is not None]
