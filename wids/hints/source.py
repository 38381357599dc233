"""Range reads under another tool's offsets, where each member is proved by its tar headers."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence

from wids.cache.store import Store
from wids.hints.claims import Excerpt, check_gap
from wids.hints.formats import HintError
from wids.index.stored import ROW, ShardIndex
from wids.ref import ShardRef
from wids.remote.origin import DamagedShardError
from wids.sources.proof import header_fits, long_name_fits
from wids.sources.ranged import RangedSource
from wids.sources.source import Span
from wids.tar.header import padded


class HintedSource(RangedSource):
    """The index must list its members in the order of the shard."""

    def __init__(
        self, store: Store, ref: ShardRef, index: ShardIndex, charge: Callable[[int, int], None]
    ) -> None:
        super().__init__(store, ref, index, charge)
        self._index, self._shapes = index, list(index.shapes())

    def pieces(self, spans: Sequence[Span]) -> Iterator[tuple[int, int, list[int]]]:
        for _, last, places in super().pieces(spans):
            yield self._member_at(spans[places[0]][0])[0], last, places

    def prove(self, spans: Sequence[Span], data: bytes, origin: int) -> None:
        reader = Excerpt(data, origin, self._index.about.shard_bytes)
        for start, end, _, _ in spans:
            at, (gap, name) = start - origin, self._member_at(start)
            try:
                if gap >= origin:
                    check_gap(reader, gap, name, start, end)
                # `ds.open` fetches only the last two blocks of a gap.
                elif not (
                    header_fits(data, at, end - origin, name) or long_name_fits(data, at, name)
                ):
                    raise HintError(f"the header before byte {start} is of another member")
            except HintError as error:
                raise self.mismatch(str(error)) from None

    def mismatch(self, found: str) -> DamagedShardError:
        return DamagedShardError(
            f"{self.ref.label} does not match the index that another tool left beside it: {found}. "
            'Write that index again or delete it, or pass remote="auto".'
        )

    def _member_at(self, start: int) -> tuple[int, bytes]:
        """Where the gap before this member begins, and its name, which a batch's spans may cut."""
        index = self._index
        rows_at, records_at, _ = index.offsets

        def first_start(row: int) -> int:
            record = ROW.unpack_from(index.buffer, rows_at + ROW.size * row)[2]
            return int(index.words[records_at + record >> 3])

        row = bisect_right(range(index.count), start, key=first_start) - 1
        last_end = self._members_of(row - 1)[-1][1] if row else 0
        for found, end, name in self._members_of(row):
            if found == start:
                return padded(last_end), name
            last_end = end
        raise self.mismatch(f"it has no member at byte {start}")

    def _members_of(self, row: int) -> list[tuple[int, int, bytes]]:
        shape = self._shapes[self._index.shape_of(row)]
        members = (self._index.member_of(row, place, len(shape)) for place in range(len(shape)))
        return [
            (start, end, key + field.name)
            for (start, end, key, _), field in zip(members, shape, strict=True)
        ]
