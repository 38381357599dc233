"""Names as text: decoding and finding them. Registers the codec error handler "latin-1"."""

import codecs
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from wids.errors import ShardError


def _as_latin_1(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error("latin-1", _as_latin_1)


class NameCodec(NamedTuple):
    """How raw names become text."""

    encoding: str = "utf-8"
    errors: str = "surrogateescape"

    def checked(self) -> "NameCodec":
        """Raise `LookupError` now for a misspelt option, not at the first odd name."""
        codecs.lookup(self.encoding)
        codecs.lookup_error(self.errors)
        return self

    def decode(self, name: bytes, shard: str) -> str:
        try:
            return name.decode(self.encoding, self.errors)
        except UnicodeDecodeError as error:
            raise ShardError(
                f"{shard}: the name {name!r} is not {self.encoding}. "
                'Pass the right encoding=, or errors="surrogateescape".'
            ) from error

    def decode_all(self, names: bytes, shard: str) -> list[str]:
        """Decode NUL-terminated names."""
        if self.encoding == "utf-8" and self.errors != "strict":
            return self.decode(names, shard).split("\0")[:-1]
        return [self.decode(name, shard) for name in names.split(b"\0")[:-1]]


class NameTable:
    """Finds names among millions, in eight bytes a name. Valid in this process and its forks.

    Each word holds a name's position in its low bits and part of its hash in the rest.
    """

    def __init__(self, batches: Iterable[list[str]], count: int) -> None:
        self._position_mask = (1 << count.bit_length()) - 1
        self._words = np.empty(count, np.int64)
        start = 0
        for names in batches:
            stop = start + len(names)
            hashes = np.fromiter(map(hash, names), np.int64, len(names))
            self._words[start:stop] = hashes & ~self._position_mask | np.arange(start, stop)
            start = stop
        self._words.sort()

    def candidates(self, name: str) -> list[int]:
        """Ascending positions that may hold `name`. Hashes collide, so the caller compares."""
        lowest = hash(name) & ~self._position_mask
        start = self._words.searchsorted(lowest)
        stop = self._words.searchsorted(lowest | self._position_mask, "right")
        return [word & self._position_mask for word in self._words[start:stop].tolist()]
