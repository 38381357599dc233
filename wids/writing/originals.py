"""Finding the stored bytes of a sample that was read from a dataset, by its `__names__`.

Reading keeps nothing for this, so only a program that writes pays for it.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from wids import urls
from wids.errors import WidsError
from wids.fields import Converters
from wids.rows.shard_list import live_shard_lists
from wids.rows.shards import ShardRows, open_rows

logger = logging.getLogger("wids")

_MAX_SHARDS = 4096
_Place = tuple[ShardRows, range]
"""Some rows, and the indices that one shard has in them."""


class Originals:
    def __init__(self) -> None:
        self._shards: dict[str, _Place | None] = {}
        self._as_bytes: Converters = defaultdict(lambda: bytes)
        self._has_warned = False

    def of(self, sample: Mapping[str, Any]) -> Mapping[str, Any]:
        """The raw sample in the place that this one names. Either may have changed since."""
        url, position = sample.get("__shard__"), sample.get("__shardindex__")
        if not (isinstance(url, str) and isinstance(position, int)):
            return {}
        try:
            if url not in self._shards:
                if len(self._shards) >= _MAX_SHARDS:
                    self._shards.clear()
                self._shards[url] = None  # a failure is not repeated for each sample
                self._shards[url] = _find(url, position, sample.get("__index__"))
            if (place := self._shards[url]) is not None:
                return place[0].sample(place[1][position], self._as_bytes)
        except (WidsError, LookupError) as error:
            if not self._has_warned:
                logger.warning("Samples are encoded anew, for want of their bytes: %s", error)
            self._has_warned = True
        return {}


def _find(url: str, position: int, index: Any) -> _Place:
    """Prefer the dataset that read it, which has the grouping, the cache and the credentials."""
    for rows in reversed(live_shard_lists()):
        if isinstance(rows, ShardRows) and isinstance(index, int) and 0 <= index < len(rows):
            number = rows.numbering.shard_of(index)
            start, stop = rows.numbering.starts[number : number + 2]
            if start + position == index and rows.catalog[number].url == url:
                return rows, range(start, stop)
    if not urls.is_local(url):
        raise LookupError(f"the dataset that read {urls.redact(url)} is not in this process.")
    rows = open_rows([{"url": url}], duplicates="split")
    return rows, range(len(rows))
