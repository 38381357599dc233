"""The one sample that has a key."""

from wids.errors import KeyLookupError
from wids.rows.rows import Rows

_PLACES_SHOWN = 10


def index_of(rows: Rows, key: str) -> int:
    """The index of the one sample with this key, or else a `KeyLookupError`."""
    found = rows.find(key)
    if not found and rows.selected is not None and rows.whole.find(key):
        raise KeyLookupError(f"The sample with the key {key!r} is not in this selection.")
    if not found:
        raise KeyLookupError(
            f'No sample has the key {key!r}. A key includes its folders, as in "./train/0001", '
            'and ds.column("__key__") lists them all.'
        )
    if len(found) > 1:
        places = [f"{rows.identify(at).shard.label} (index {at})" for at in found[:_PLACES_SHOWN]]
        more = f", and {len(found) - len(places)} more" if len(found) > len(places) else ""
        raise KeyLookupError(
            f"{len(found)} samples have the key {key!r}: {', '.join(places)}{more}. "
            "Read the one that you mean by its index."
        )
    return found[0]
