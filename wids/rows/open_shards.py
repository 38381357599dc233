"""The shards that a dataset has open, and looking again at whether their files have changed.

A `stat` costs as much as reading a small sample, so reads that follow each other closely share it.
Time is cut into rounds, and each shard is looked at before its first read in a round. A pause of a
millisecond ends a round. Without pauses, a round lasts long enough for the looks to take about 3%
of it. Between looks, `sources.proof` still keeps wrong bytes from being returned.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from time import monotonic
from typing import TypeVar

from wids.errors import WidsError
from wids.forking import delay_fork
from wids.ints import Ints
from wids.rows import budget
from wids.rows.opening import Opener, Parts
from wids.rows.quick_batches import QuickBatches
from wids.rows.shard import Shard
from wids.sources.mapped import MappedSource
from wids.sources.proof import FileSource
from wids.sources.source import StaleError

T = TypeVar("T")

PAUSE_SECONDS = 0.001
_ROUND_SECONDS_PER_SHARD = 0.0004
_MAX_ROUND_SECONDS = 1.0
_SHARDS_PER_BATCH = 100
"""Preparing the short cut over this many shards takes about as long as it saves on one batch."""


@dataclass
class _ShortCut:
    batches: QuickBatches | None = None
    batches_waited: int = 0
    """How many batches were read before `batches` was made."""
    checked_in: object = None
    """The last round that checked all the shards of `batches`, known by its `_checked`."""


class OpenShards:
    """Needs no lock: a race opens a shard twice, and a shard lasts as long as a reader holds it."""

    def __init__(
        self, opener: Opener, make: Callable[[int, Parts], Shard], most: int | None
    ) -> None:
        self._opener, self._make, self._most = opener, make, most
        self.shards: dict[int, Shard] = {}
        """By number, oldest first."""
        self._checked: dict[int, Shard] = {}
        self.quick: dict[int, Shard] = {}
        """Those checked in this round that single reads may use with no further call."""
        self.quick_until = 0.0
        self._short_cut = _ShortCut()
        """Replaced when a shard opens or closes, so that a slow thread fills in the old one."""
        self._last_use = self._round_ends = 0.0
        self.accesses = self.opened = 0
        self.are_all_mapped = True
        """Whether every shard opened so far was memory-mapped."""
        self.changes = 0
        """How often a shard's index has been replaced. What was derived from it is then stale."""
        budget.register(self)

    def get(self, numbers: Sequence[int], for_reading: bool = True) -> Sequence[Shard]:
        """The present state of these shards, which may repeat."""
        self.start_read()
        checked = self._checked
        try:
            return itemgetter(*numbers)(checked) if len(numbers) > 1 else [checked[numbers[0]]]
        except KeyError:
            pass
        found = {
            number: checked.get(number) or self._recheck(number, for_reading)
            for number in dict.fromkeys(numbers)
        }
        if not all(found.values()):
            absent = [number for number, shard in found.items() if shard is None]
            with delay_fork():
                for number, parts in self._opener.open(absent, for_reading, self.accesses):
                    found[number] = self._admit(number, parts)
        self.end_read()
        return [found[number] for number in numbers]  # type: ignore[misc]

    def quick_batches(self, numbers: Ints) -> QuickBatches | None:
        """Check these shards, and give the short cut. It is made once shards stop being opened."""
        self.start_read()
        short_cut, checked = self._short_cut, self._checked
        if short_cut.checked_in is checked:
            return short_cut.batches
        if short_cut.batches is None:
            short_cut.batches_waited += 1
            if short_cut.batches_waited <= 1 + len(self.shards) // _SHARDS_PER_BATCH:
                return None
            short_cut.batches = QuickBatches(self.shards.copy(), self._opener.rules.codec)
            self.end_read()  # with thousands of shards, that took longer than a pause
        if not short_cut.batches.numbers:
            return None
        for number in set(numbers.tolist()).difference(checked):
            if number not in short_cut.batches.numbers or not self._recheck(number, True):
                self.end_read()
                return None
        if short_cut.batches.numbers <= checked.keys():
            short_cut.checked_in = checked
        self.end_read()
        return short_cut.batches if short_cut is self._short_cut else None

    def start_read(self) -> None:
        now = monotonic()
        if now > self._round_ends or now > self._last_use + PAUSE_SECONDS:
            self._checked, self.quick = {}, {}
            length = min(len(self.shards) * _ROUND_SECONDS_PER_SHARD, _MAX_ROUND_SECONDS)
            self._round_ends = now + length
        self._last_use = now
        self.quick_until = min(now + PAUSE_SECONDS / 2, self._round_ends)

    def allow_quick(self, number: int, shard: Shard) -> None:
        quick = self.quick  # taken first, in case another thread starts a round in between
        if self._checked.get(number) is shard:
            quick[number] = shard

    def end_read(self) -> None:
        """The time that a large read took is no pause."""
        self._last_use = monotonic()

    def read(
        self, numbers: Sequence[int], read: Callable[[Sequence[Shard]], T], for_reading: bool = True
    ) -> T:
        """Call `read` on these shards, and again with new ones for any that proves stale."""
        shards = self.get(numbers, for_reading)
        try:
            return read(shards)
        except StaleError as error:
            causes = error.causes
        held, attempts, handles = dict(zip(numbers, shards, strict=True)), Counter[int](), []
        while True:
            for number, shard in held.items():
                if cause := causes.get(shard.source):
                    attempts[number] += 1
                    held[number] = self._reopen(number, shard, cause, attempts[number])
                    if attempts[number] > 1:  # evicted again before its turn came, so keep it open
                        handles.append(getattr(held[number].source, "handle", None))
            try:
                return read([held[number] for number in numbers])
            except StaleError as error:
                causes = error.causes

    def drop(self, numbers: Iterable[int]) -> None:
        for number in list(numbers):
            for shards in (self.shards, self._checked, self.quick):
                shards.pop(number, None)
            self._short_cut = _ShortCut()

    def _recheck(self, number: int, for_reading: bool) -> Shard | None:
        shard, checked = self.shards.get(number), self._checked
        if shard is None:
            return None
        if shard.source.has_changed():
            self.drop([number])
            # The download of a shard may show that another tool's index of it was wrong.
            self.changes += isinstance(shard.source, FileSource) or not shard.index.is_published
            return None
        shard.last_checked = self._last_use
        if self._can_read(shard):
            checked[number] = shard
        elif for_reading:
            return None
        return shard

    @delay_fork()
    def _reopen(self, number: int, stale: Shard, cause: WidsError, attempt: int) -> Shard:
        self.drop([number])
        self.changes += 1
        return self._admit(number, self._opener.reopen(number, stale.source, cause, attempt))

    def _can_read(self, shard: Shard) -> bool:
        """Queries open a remote shard's index alone, even where ranges are not to be read."""
        return self._opener.options.remote != "download" or isinstance(shard.source, FileSource)

    def _admit(self, number: int, parts: Parts) -> Shard:
        self.drop([number])
        shard = self.shards[number] = self._make(number, parts)
        shard.last_checked, self._short_cut = monotonic(), _ShortCut()
        self.opened += isinstance(shard.source, FileSource)
        self.are_all_mapped &= isinstance(shard.source, MappedSource)
        if self._most is not None:
            budget.close_oldest(self, len(self.shards) - self._most)
        budget.after_opening(shard)
        return shard
