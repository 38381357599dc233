"""Proving that bytes belong to their member, whatever has happened to the shard.

The cheap proof is the tar header before the data, read after the data was copied: it must hold the
member's name and size. A writer goes from front to back, so it changes the header first. Long
names, links and `rename=` leave another name there. Such members are proved by their published
hash, or if the index came from a scan, by the file being unchanged since then.
"""

import mmap
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from wids import mounts
from wids.cache.shard_file import ShardFile
from wids.errors import ShardChangedError, ShardError
from wids.files import Buffer, Stamp
from wids.index.stored import ShardIndex, member_check
from wids.ints import Ints
from wids.ref import ShardRef
from wids.sources.copying import Memory, copy_and_hash, copy_spans
from wids.sources.source import Span, SpanTable, StaleError
from wids.tar.header import BLOCK, padded
from wids.tar.offsets import OffsetReader

NAME_BYTES = 96
"""Names this long may have been cut to fit the header, so they prove nothing."""
_SIZE_AT = 128
"""The last seven octal digits of a header's size, and their terminator, fill one aligned word."""
_SPACE_LAST = np.uint64(0x20 << 56)  # a size ends in a NUL or a space
_HIGH_DIGITS = np.array([b"%03o\0\0\0\0 " % value for value in range(1 << 9)]).view("<u8")
_LOW_DIGITS = np.array([b"\0\0\0%04o " % value for value in range(1 << 12)]).view("<u8")
_USUAL_SIZES = np.array([*(b"%07o" % size for size in range(1 << 12)), b"not size"]).view("<u8")
"""That word for small members, as nearly all writers end it. The last item fits no header."""


def size_digits(size: int) -> bytes:
    return b"%07o" % (size & 0x1FFFFF)


SMALL_SIZE_DIGITS = list(map(size_digits, range(1 << 12)))


@cache
def header_reader(name_bytes: int) -> Callable[[Buffer, int], tuple[bytes, bytes]]:
    """Unpacks a header: a name of this length with the NUL after it, and its `size_digits`."""
    width = min(name_bytes + 1, NAME_BYTES)
    return struct.Struct(f"{width}s{_SIZE_AT - width}x7s").unpack_from


def long_name_fits(buffer: mmap.mmap | bytes, start: int, name: bytes) -> bool:
    """Whether the block before a member's header has its name, as pax and GNU tar store it."""
    block = buffer[max(0, start - 2 * BLOCK) : start - BLOCK]
    return block.partition(b" path=")[2].startswith(name + b"\n") or block.startswith(name + b"\0")


def header_fits(buffer: Buffer, start: int, end: int, name: bytes) -> bool:
    """Whether the header before `buffer[start:end]` has that size and this name."""
    if start < BLOCK or len(name) >= NAME_BYTES:
        return False
    found = header_reader(len(name))(buffer, start - BLOCK)
    return found == (name + b"\0", size_digits(end - start))


def unfitting_headers(
    words: NDArray[np.uint64], starts: Ints, sizes: Ints, names: NDArray[np.uint64]
) -> Ints | None:
    """The rows, if any, for which `header_fits` is false. `starts` count in bytes of `words`."""
    headers, width = starts - BLOCK, names.shape[1]
    # Rows of a power of two words divide a block evenly, so each header begins one.
    shift = (width - 1).bit_length()
    found = words.reshape(-1, 1 << shift).take(headers >> 3 + shift, 0)[:, :width]
    digits = words[_SIZE_AT // 8 :].take(headers >> 3)
    # Comparing bytes is one `memcmp`, where NumPy would make and search an array of answers.
    if found.tobytes() == names.tobytes():
        if digits.tobytes() == _USUAL_SIZES.take(sizes, mode="clip").tobytes():
            return None
        unfitting = np.zeros(len(sizes), bool)
    else:
        unfitting = (found != names).any(axis=1)
    wanted = _HIGH_DIGITS.take(sizes >> 12 & 0x1FF) | _LOW_DIGITS.take(sizes & 0xFFF)
    unfitting |= digits | _SPACE_LAST != wanted
    return np.flatnonzero(unfitting) if np.count_nonzero(unfitting) else None


def ends_fit(reader: OffsetReader, index: ShardIndex) -> bool:
    """Whether a file begins and ends as a published index says. If not, only a scan can tell.

    Reads prove their own members. This is for queries, and for members that were appended.
    """
    if reader.size != index.about.shard_bytes:
        return False
    for start, end, name in index.outer_members():
        before = reader.read(max(0, start - 2 * BLOCK), min(start, 2 * BLOCK))
        at = len(before)
        if not (
            header_fits(before, at, at + end - start, name) or long_name_fits(before, at, name)
        ):
            return False
    return not reader.read(padded(end), BLOCK).strip(b"\0")


def wrong_member(start: int) -> str:
    return f"the member at byte {start} is not the one that was indexed"


class HashMismatchError(ShardError):
    """A member is not the one whose hash was published."""


class FileSource(ABC):
    """What memory maps and positional reads have in common: a file here, and its proofs."""

    def __init__(self, file: ShardFile, ref: ShardRef, index: ShardIndex, check: bool) -> None:
        self.file = file
        self.ref = ref
        self.is_published = index.is_published
        self.hashes_data = bool(index.about.md5sum)
        self.checks_all = check and self.hashes_data
        """Whether every member is proved by its hash."""

    def has_changed(self) -> bool:
        return self.file.has_changed()

    @abstractmethod
    def read_stretch(self, start: int, end: int) -> bytes:
        """Any of the file's bytes, provided that it is still as it was when it was opened."""

    def prove(self, spans: Sequence[Span], buffer: Buffer, origin: int = 0) -> bool:
        """Check spans against `buffer`, which holds the shard from byte `origin` on.

        Returns False if that leaves some for `prove_unchanged`.
        """
        for start, end, name, published in spans:
            if self.checks_all or not header_fits(buffer, start - origin, end - origin, name):
                if not self.is_published:
                    return False
                if (
                    member_check(buffer, start - origin, end - origin, self.hashes_data)
                    != published
                ):
                    raise self.mismatch(wrong_member(start))
        return True

    def prove_unchanged(self) -> None:
        if self.has_changed() or (
            mounts.is_network(self.file.device) and self._changed_on_server()
        ):
            raise self.changed()

    def changed(self) -> StaleError:
        return StaleError({self: ShardChangedError.of(self.ref.label)})

    def mismatch(self, found: str) -> StaleError:
        error = HashMismatchError(
            f"{self.ref.label} does not match its index: {found}. It is damaged, or was written "
            f"again. {self.ref.REPAIR}"
        )
        return StaleError({self: error})

    def _changed_on_server(self) -> bool:
        """NFS answers `stat` from its cache for up to a minute, but asks the server on `open`."""
        if self.file.path is None:
            return False
        try:
            with open(self.file.path, "rb", buffering=0) as file:
                return not self.file.is_same(Stamp.of(file.fileno()))
        except OSError:
            return True


def copy_and_prove(
    sources: Sequence[FileSource], table: SpanTable, memory: Memory, starts: Ints
) -> tuple[list[bytes], set[FileSource]]:
    """`FileSource.prove` for a batch, whose members begin at `starts` in `memory`.

    Returns their bytes, and the sources that are left for `prove_unchanged`.
    """
    sizes = table.ends - table.starts
    if table.hashes is not None and any(map(attrgetter("checks_all"), sources)):
        values, hashes = copy_and_hash(memory, starts, sizes)
        doubted: Ints | None = np.flatnonzero(hashes != table.hashes)
    else:
        values = copy_spans(memory, starts, sizes)
        doubted = unfitting_headers(memory.words, starts, sizes, table.names)
    if doubted is None or not len(doubted):
        return values, set()

    owners = table.owners[doubted]
    is_published = np.array([source.is_published for source in sources])[owners]
    part = table.take(rows := doubted[is_published])
    for owner, span, start in zip(
        part.owners.tolist(), part.spans(), starts[rows].tolist(), strict=True
    ):
        # A sparse member's span begins at its own header, with none before it.
        first = start - min(span[0], BLOCK)
        block = memoryview(memory.buffer)[first : start + span[1] - span[0]]
        sources[owner].prove([span], block, span[0] - (start - first))
    return values, {sources[owner] for owner in set(owners[~is_published].tolist())}
