"""Names as text: decoding and finding them. Registers the codec error handler "latin-1"."""

import codecs
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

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
            return self.decode(names[:-1], shard).split("\0") if names else []
        return [self.decode(name, shard) for name in names.split(b"\0")[:-1]]


class NameTable:
    """Finds names among millions, in eight bytes a name. It is the same in every process.

    Each word holds a name's position in its low bits and part of its hash in the rest.
    """

    def __init__(self, words: NDArray[np.int64]) -> None:
        self.words = words
        self._position_mask = (1 << len(words).bit_length()) - 1

    @classmethod
    def of(cls, batches: Iterable[list[str]], count: int) -> "NameTable":
        table = cls(np.empty(count, "<i8"))
        start = 0
        for names in batches:
            stop = start + len(names)
            raw = _as_bytes("\0".join(names)).split(b"\0")
            hashes = np.fromiter(map(xxh3_64_intdigest, raw), np.uint64, len(names)) >> 1
            table.words[start:stop] = hashes.view(np.int64) & ~table._position_mask
            table.words[start:stop] |= np.arange(start, stop)
            start = stop
        table.words.sort()
        return table

    def candidates(self, name: str) -> list[int]:
        """Ascending positions that may hold `name`. Hashes collide, so the caller compares."""
        lowest = xxh3_64_intdigest(_as_bytes(name)) >> 1 & ~self._position_mask
        start = self.words.searchsorted(lowest)
        stop = self.words.searchsorted(lowest | self._position_mask, "right")
        return [word & self._position_mask for word in self.words[start:stop].tolist()]


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
