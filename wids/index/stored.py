"""One shard's index, as flat little-endian arrays that every process can map."""

import struct
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from wids.errors import ShardError
from wids.files import Buffer
from wids.index import container
from wids.index.container import DamagedIndexError
from wids.index.grouping import Field, Samples, Shape
from wids.tar.header import BLOCK
from wids.tar.members import Members, join_names, terminators

SAMPLE_ROW = struct.Struct("<4I")
"""A sample's first row of spans, its shape, and the start and end of its key."""
SPAN = struct.Struct("<2q")

_INDEX_MAGIC, _LISTING_MAGIC = b"WIDSINDX", b"WIDSLIST"
_SPARSE_MARK = b"S"


class About(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an index was made from."""

    shard_bytes: int
    grouping: dict[str, str] = {}
    stamp: str = ""
    """In the cache: the state of the file that was scanned."""
    md5sum: str = ""
    """In a published index: if set, each member's check covers its data as well as its header."""


class ShardIndex:
    """A verified index. No Python object is kept per sample or member."""

    __slots__ = ("_sections", "about", "buffer", "count")

    def __init__(self, buffer: Buffer) -> None:
        """Raise `DamagedIndexError` unless every offset in `buffer` is safe to follow."""
        self.buffer = buffer
        self._sections = container.unpack(_INDEX_MAGIC, buffer, 6)
        try:
            self.about = msgspec.json.decode(buffer[self._sections[0]], type=About)
            self.count = len(self.rows)
            consistent = self._is_consistent()
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise DamagedIndexError(f"it is malformed ({error})") from error
        if not consistent:
            raise DamagedIndexError("its offsets contradict each other")

    @property
    def rows(self) -> NDArray[np.uint32]:
        """(samples, 4), as `SAMPLE_ROW` describes."""
        return self._array(1, "<u4").reshape(-1, 4)

    @property
    def spans(self) -> NDArray[np.int64]:
        """(members, 2): each member's start and end in the shard, sample by sample."""
        return self._array(2, "<i8").reshape(-1, 2)

    @property
    def keys(self) -> bytes:
        """Each sample's raw key, followed by a NUL."""
        return self.buffer[self._sections[3]]

    @property
    def shape_table(self) -> bytes:
        """The shapes, unparsed. Shards of one dataset tend to have equal tables."""
        return self.buffer[self._sections[4]]

    @property
    def checks(self) -> NDArray[np.uint64]:
        """Each member's `member_check`. Only published indexes have them."""
        return self._array(5, "<u8")

    @property
    def offsets(self) -> tuple[int, int, int]:
        """Where the rows, the spans and the keys begin in `buffer`."""
        return self._sections[1].start, self._sections[2].start, self._sections[3].start

    def shapes(self) -> Iterator[Shape]:
        return map(parse_shape, self.shape_table.split(b"\0")[:-1])

    def published(self, shard: Buffer, md5sum: str) -> bytes:
        """This index as it is stored beside a shard, with the checks that range reads need."""
        view = memoryview(shard)
        checks = [
            member_check(view[check_start(start) : end], end - start, bool(md5sum))
            for start, end in zip(*self.spans.T.tolist(), strict=True)
        ]
        about = About(self.about.shard_bytes, self.about.grouping, md5sum=md5sum)
        sections = [self.buffer[section] for section in self._sections[1:5]]
        return container.pack(
            _INDEX_MAGIC, [msgspec.json.encode(about), *sections, np.array(checks, "<u8").tobytes()]
        )

    def _array(self, section: int, dtype: str) -> NDArray[Any]:
        return np.frombuffer(memoryview(self.buffer)[self._sections[section]], dtype)

    def _is_consistent(self) -> bool:
        firsts, shapes, key_starts, key_ends = self.rows.T
        spans, keys = self.spans, self.keys
        widths = np.array([shape.count(b"/") + 1 for shape in self.shape_table.split(b"\0")[:-1]])
        if not self.count:
            return not (len(spans) or keys)
        if shapes.max() >= len(widths) or len(self.checks) not in (0, len(spans)):
            return False
        ends = widths.take(shapes).cumsum()
        return bool(
            firsts[0] == key_starts[0] == 0
            and ends[-1] == len(spans)
            and (firsts[1:] == ends[:-1]).all()
            and np.array_equal(key_ends, terminators(keys))
            and (key_starts[1:] == key_ends[:-1] + 1).all()
            and spans.min() >= 0
            and int(spans.max()) <= self.about.shard_bytes
            and (spans[:, 0] <= spans[:, 1]).all()
        )


def parse_shape(text: bytes) -> Shape:
    return tuple(
        Field(field.removeprefix(_SPARSE_MARK), field.startswith(_SPARSE_MARK))
        for field in text.split(b"/")
    )


def check_start(member_start: int) -> int:
    """Where the bytes that vouch for a member begin: at the header before its data."""
    return max(0, member_start - BLOCK)


def member_check(header_and_data: memoryview, data_bytes: int, with_data: bool) -> int:
    covered = len(header_and_data) - (0 if with_data else data_bytes)
    return xxh3_64_intdigest(header_and_data[:covered])


def pack_index(samples: Samples, about: About, shard: str) -> bytes:
    if max(len(samples.keys), len(samples.spans)) >= 1 << 32:
        raise ShardError(f"{shard} has over 4 GiB of keys. Split it into smaller shards.")
    key_ends = terminators(samples.keys)
    key_starts = np.append(0, key_ends + 1)[:-1]
    rows = np.stack([samples.first_members, samples.shape_numbers, key_starts, key_ends], axis=1)
    shapes = [
        b"/".join(_SPARSE_MARK * field.sparse + field.name for field in shape)
        for shape in samples.shapes
    ]
    sections = [rows.astype("<u4").tobytes(), samples.spans.astype("<i8").tobytes(), samples.keys]
    return container.pack(
        _INDEX_MAGIC, [msgspec.json.encode(about), *sections, join_names(shapes), b""]
    )


def pack_listing(members: Members, stamp: str) -> bytes:
    """Members before grouping. The cache keeps these where `rename=` must see each name."""
    spans = members.spans.astype("<i8").tobytes()
    sections = [stamp.encode(), members.names, spans, members.flags.tobytes()]
    return container.pack(_LISTING_MAGIC, sections)


def unpack_listing(buffer: Buffer, stamp: str) -> Members:
    made_for, names, spans, flags = (
        buffer[at] for at in container.unpack(_LISTING_MAGIC, buffer, 4)
    )
    if made_for != stamp.encode():
        raise DamagedIndexError("it describes an earlier state of the shard")
    return Members(
        names, np.frombuffer(spans, "<i8").reshape(-1, 2), np.frombuffer(flags, np.uint8)
    )
