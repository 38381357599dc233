"""One list of shard entries, checked and then packed so that a million of them cost little."""

import itertools
import operator
import os
import pickle
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec
import numpy as np
from xxhash import xxh3_128_hexdigest

from wids import limits
from wids.catalog.place import Place
from wids.errors import DescriptorError

ShardEntry = dict[str, Any]

TABLE = "wids_table"
"""The prefix keeps it apart from the keys that users add to entries."""
PUBLISHED = ("index", TABLE)
"""The keys that name the files which are published about a shard."""

UNCOUNTED = -1
_CHUNK = 16


class ShardEntries:
    """The entries of one shard list, pickled together in one bytes object.

    Reference counting makes a forked worker copy the memory of each Python object that it touches.
    """

    def __init__(self, entries: list[ShardEntry], place: Place) -> None:
        self.place = place
        counts = (entry.get("nsamples", UNCOUNTED) for entry in entries)
        self.counts = np.fromiter(counts, np.int64, len(entries))
        names = [entry["url"] for entry in entries]
        self.names = "\0".join(names)
        if names:
            # One name of each kind is refused now. `__getitem__` checks every name that is used.
            suspects = [name for name in names if ":" in name] if ":" in self.names else []
            kinds = {(name.partition(":")[0], "::" in name): name for name in suspects}
            for name in (names[0], *kinds.values()):
                place.resolve(name)
        chunks = [pickle.dumps(entries[at : at + _CHUNK]) for at in range(0, len(entries), _CHUNK)]
        self._ends = np.cumsum([0, *map(len, chunks)])
        self._packed = b"".join(chunks)

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, position: int) -> ShardEntry:
        """A fresh copy of an entry, with its URLs resolved."""
        return self._resolved(self._chunk(position // _CHUNK)[position % _CHUNK])

    def __iter__(self) -> Iterator[ShardEntry]:
        for number in range(len(self._ends) - 1):
            yield from map(self._resolved, self._chunk(number))

    def digest(self) -> str:
        """Differs whenever the entries do."""
        return xxh3_128_hexdigest(self._packed)

    def _chunk(self, number: int) -> list[ShardEntry]:
        chunk: list[ShardEntry] = pickle.loads(
            self._packed[self._ends[number] : self._ends[number + 1]]
        )
        return chunk

    def _resolved(self, entry: ShardEntry) -> ShardEntry:
        links = {
            key: self.place.resolve(entry[key]) for key in ("url", *PUBLISHED) if entry.get(key)
        }
        return entry | links


def split_by_dataset(items: list[Any], place: Place) -> Iterator[tuple[ShardEntries, str, Any]]:
    """Check a shard list. Yield its runs of one "dataset", each with that name and its weight."""
    if not _is_clean(items):
        items = [_clean(item, f"{place.label}, shard {at}") for at, item in enumerate(items)]
    if not any(map(operator.contains, items, itertools.repeat("dataset"))):
        if items:
            yield ShardEntries(items, place), "", None
        return
    for (name, weight), run in itertools.groupby(
        items, lambda e: (e.get("dataset"), e.get("weight"))
    ):
        yield ShardEntries(list(run), place), str(name or ""), weight


def _is_clean(items: list[Any]) -> bool:
    """Whether `_clean` would change nothing. This runs in C, many times faster than that."""
    try:
        msgspec.convert(items, list[_CleanEntry])
    except (msgspec.ValidationError, UnicodeError):
        return False
    return set(map(type, items)) <= {dict}


_Count = Annotated[int, msgspec.Meta(ge=0, le=limits.MAX_SAMPLES)]


class _CleanEntry(msgspec.Struct, gc=False):
    url: Annotated[str, msgspec.Meta(min_length=1)]
    nsamples: _Count = 0
    filesize: _Count = 0
    md5sum: Annotated[str, msgspec.Meta(min_length=32, max_length=32)] = ""
    index: str = ""
    wids_table: str = ""


def _clean(item: Any, where: str) -> ShardEntry:
    if isinstance(item, str | os.PathLike):
        item = {"url": item}
    elif isinstance(item, list | tuple) and len(item) == 2:
        item = {"url": item[0], "nsamples": item[1]}
    if not isinstance(item, Mapping) or not item.get("url"):
        found = f"the keys {list(item)[:8]}" if isinstance(item, Mapping) else type(item).__name__
        raise DescriptorError(
            f'{where}: expected {{"url": ..., "nsamples": ...}}, a (url, count) pair or a URL, '
            f"but found {found}."
        )
    entry = dict(item)
    for key in ("url", *PUBLISHED, "md5sum", "nsamples", "filesize"):
        value = entry.get(key)
        if value is None or (isinstance(value, str) and not value):
            entry.pop(key, None)
        elif key in ("nsamples", "filesize"):
            entry[key] = _whole_number(value, f'{where}: "{key}"')
        elif isinstance(value, str | os.PathLike):
            entry[key] = os.fspath(value)
        else:
            raise DescriptorError(f'{where}: "{key}" must be text, not {value!r}.')
    if "md5sum" in entry:
        entry["md5sum"] = checked_md5sum(entry["md5sum"], where)
    return entry


def checked_md5sum(text: str, where: str) -> str:
    if not re.fullmatch("[0-9a-f]{32}", md5sum := text.strip().lower()):
        raise DescriptorError(
            f'{where}: "md5sum" must be 32 hexadecimal digits, not {text[:80]!r}. '
            "Remove it, or make the descriptor again with `widsindex create`."
        )
    return md5sum


def _whole_number(value: Any, where: str) -> int:
    try:
        # "1.000" is a thousand to some and one to others, so text must be plain digits.
        number = int(value)
        exact = isinstance(value, str) or (number == value and not isinstance(value, bool))
        if exact and 0 <= number <= limits.MAX_SAMPLES:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise DescriptorError(f"{where} must be a whole number of 0 or more, not {value!r}.")
