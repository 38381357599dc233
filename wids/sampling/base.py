"""What all samplers share: epochs, passes, and saving and restoring a position."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, field
from itertools import chain
from operator import length_hint
from time import monotonic
from typing import Any, ClassVar, Generic, Protocol, TypeVar, cast, get_args

from wids.ints import Ints
from wids.pytorch import DistributedSampler, Sampler
from wids.sampling import frameworks
from wids.sampling.checks import MAX_EPOCH, integer
from wids.sampling.orders import Order
from wids.sampling.reading import read
from wids.sampling.setting import Setting
from wids.sampling.share import Progress, Share, Tail
from wids.sampling.state import OrderIdentity, dump_state, parse_state
from wids.sampling.world import World, find_world
from wids.sampling.wrappers import DatasetInfo

Item = TypeVar("Item")
AnOrder = TypeVar("AnOrder", bound=Order)

# `list(sampler)` takes under a microsecond an index. A pass this much slower must be reading.
_LISTING_GRACE_SECONDS = 5
_LISTING_SECONDS_PER_ITEM = 1e-5


class Shuffling(Protocol):
    @property
    def seed(self) -> int: ...
    @property
    def shuffle(self) -> bool: ...
    @property
    def shufflefirst(self) -> bool: ...


@dataclass
class Cursor:
    """How far a pass has come."""

    share: Share
    read_ahead: frameworks.LoaderBacklog
    resumed_from: Progress | None
    """What `resume` had chosen, if this pass took it up with no call of `set_epoch`."""
    block: Iterator[int] = field(default_factory=lambda: iter(()))
    computed: int = 0

    @property
    def yielded(self) -> int:
        return self.computed - length_hint(self.block)


class EpochSampler(Sampler[Item], ABC, Generic[Item, AnOrder]):
    """A sampler whose epochs are orders of samples or of batches, which `settings` describes."""

    seed = Setting[int]()
    shuffle = Setting[bool]()
    shufflefirst = Setting[bool]()
    tail = Setting[Tail]()
    _UNIT: ClassVar[str]

    def __init__(
        self,
        dataset: Sized,
        info: DatasetInfo | None,
        shuffling: Shuffling,
        settings: str,
        tail: Tail,
    ) -> None:
        if tail not in get_args(Tail):
            raise ValueError(f"tail must be one of {get_args(Tail)}, not {tail!r}.")
        self.dataset: Any = dataset
        self.seed, self.tail = shuffling.seed, tail
        self.shuffle, self.shufflefirst = shuffling.shuffle, shuffling.shufflefirst
        self._remote = info if info and info.remotes else None
        fingerprint = info.layout.fingerprint if info else None
        self._identity = OrderIdentity(len(dataset), fingerprint, settings)
        self._next = Progress(0)
        self._last: Cursor | None = None
        # What has chosen `_next` since the last pass began: `set_epoch`, `resume`, or its end.
        self._epoch_was_set = False
        self._resumed = False
        self._moved_on = False
        # What `set_epoch` chose before `resume`. A StatefulDataLoader restores in that order.
        self._overruled_epoch: int | None = None
        # Fabric's or Accelerate's count of passes: now, and with the epoch at the last pass.
        self._wrapper_count: int | None = None
        self._last_counted = (0, 0)

    @property
    def epoch(self) -> int:
        """The epoch of the next pass."""
        return self._upcoming().epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)

    def __len__(self) -> int:
        """Return how many indices, or batches, the next pass yields on this rank."""
        return len(self._share(self._upcoming()))

    def __iter__(self) -> Iterator[Item]:
        self._settle()
        if self._last is not None and self._last.share.epoch != self.epoch:
            self._last = None
        # Loaders make iterators that they never use, so a pass begins only at its first index.
        return Pass(self)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. After `resume`, the state's own epoch keeps its position.

        Without this call, a pass that runs to its end moves on to the next epoch.
        """
        epoch = integer("epoch", epoch, 0, MAX_EPOCH)
        if frameworks.wrapper_is_counting():
            self._wrapper_count = epoch
        else:
            self._choose(epoch)

    def state_after(self, consumed: int) -> dict[str, Any]:
        """Return the state once each rank has consumed this many items of the last pass started.

        The items are samples, or for a batch sampler, batches. A loader reads ahead, so only the
        training loop knows the number. The state is a small JSON-able dict, the same on every rank.
        """
        # Between `set_epoch` and the first batch, 0 can only mean the start of the new epoch.
        if self._last is None or (consumed == 0 and self._epoch_has_changed()):
            share = self._share(self._next)
        else:
            share = self._last.share
        return self._state_in(share, consumed)

    def state_at(self, epoch: int, consumed: int) -> dict[str, Any]:
        """Return the state once each rank has consumed this many items from an epoch's start.

        It serves where a checkpoint holds only a count of steps, taken on the same ranks.
        """
        start = Progress(integer("epoch", epoch, 0, MAX_EPOCH))
        return self._state_in(self._share(start), consumed)

    def resume(self, state: Mapping[str, Any]) -> None:
        """Make the next pass yield what `state` left unread, on any number of ranks.

        Give every rank the same state. Raises `SamplerStateError` if it is damaged, or belongs to
        another dataset or order.
        """
        progress = self._parse(state)
        self._overruled_epoch = self.epoch if self._epoch_was_set else None
        self._next, self._last = progress, None
        self._epoch_was_set = self._moved_on = False
        self._resumed = True

    @abstractmethod
    def _world(self) -> World: ...

    @abstractmethod
    def _size(self, progress: Progress) -> int:
        """Return how many positions the epoch has, over all ranks."""

    @abstractmethod
    def _sizes(self, epoch: int) -> range:
        """Return the values of `_size` that a saved state of this epoch may validly hold."""

    @abstractmethod
    def _order(self, share: Share) -> AnOrder: ...

    @abstractmethod
    def _items(self, order: AnOrder, numbers: Iterator[int]) -> Iterator[Item]:
        """Turn the order's values into what the sampler yields, one at a time."""

    @abstractmethod
    def _indices(self, order: AnOrder, numbers: Ints) -> Ints:
        """Turn the order's values into the dataset's indices."""

    def _check_pass(self, epoch: int) -> None:
        """Refuse a pass that the calling framework would miscount."""

    def _share(self, progress: Progress) -> Share:
        return Share(self._size(progress), progress, self._world(), self.tail)

    def _state_in(self, share: Share, consumed: int) -> dict[str, Any]:
        consumed = integer(
            f"consumed, which counts one rank's {self._UNIT} in this pass,",
            consumed,
            high=share.most_steps - share.start,
        )
        return self._dump(share.progress_at(share.start + consumed))

    def _dump(self, progress: Progress) -> dict[str, Any]:
        return dump_state(self._identity, progress, planned=self._UNIT == "batches")

    def _parse(self, state: Mapping[str, Any]) -> Progress:
        return parse_state(state, self._identity, self._sizes)

    def _upcoming(self) -> Progress:
        """Return where the next pass would start."""
        last = self._last
        # Workers can reach the end of a short pass while the loop only looks at its first batch.
        if last and last.resumed_from and last.read_ahead.batches:
            return last.resumed_from
        return self._next

    def _settle(self) -> None:
        """Decide for good whether the last pass used up the position that `resume` chose."""
        if self._last and self._last.resumed_from:
            if self._upcoming() is self._last.resumed_from:
                self._next, self._resumed, self._moved_on = self._last.resumed_from, True, False
            self._last.resumed_from = None

    def _choose(self, epoch: int) -> None:
        self._settle()
        if self._resumed:
            _refuse_replay(epoch, self._next)
        if epoch != self.epoch:
            self._next = Progress(epoch)
        self._epoch_was_set, self._moved_on = True, False

    def _epoch_has_changed(self) -> bool:
        last = self._last
        return last is not None and self._epoch_was_set and self.epoch != last.share.epoch

    def _handed_out(self) -> int:
        """Return how many batches of the last pass have reached the training loop."""
        if self._last is None or self._epoch_has_changed():
            return 0
        return max(self._last.yielded - self._last.read_ahead.batches, 0)

    def _begin(self, loaded: Progress | None = None) -> Cursor:
        """Start a pass, from where a StatefulDataLoader had come if `loaded` is given."""
        self._settle()
        if (epoch := frameworks.lightning_epoch()) is not None:
            self._choose(epoch)
        count = self._follow_wrapper(restoring=loaded is not None)
        chosen = self.epoch if self._epoch_was_set else self._overruled_epoch
        if loaded and chosen is not None:
            _refuse_replay(chosen, loaded)
            if chosen > loaded.epoch:
                loaded, self._next = None, Progress(chosen)
        start = loaded or self._next
        share = self._share(start)
        frameworks.check_accelerate(share.world)
        frameworks.check_lightning(start, share.world, from_loader=loaded is not None)
        frameworks.check_stateful_loader(epoch_is_known=self._epoch_was_set or self._resumed)
        self._check_pass(share.epoch)
        if loaded:
            # The loader may drop a finished pass unread, so move on now. The position stays out
            # of `_next`: frameworks expect a restored loader to keep the length of a whole epoch.
            self._next = Progress(loaded.epoch if len(share) else loaded.epoch + 1)
        elif self.shuffle and not (self._epoch_was_set or self._resumed):
            self._warn_of_unset_epoch(share)
        if count is not None:
            self._last_counted = count, share.epoch
        trial = start if self._resumed and not (self._epoch_was_set or loaded) else None
        self._last = Cursor(share, frameworks.LoaderBacklog(frameworks.calling_loader()), trial)
        self._epoch_was_set = self._resumed = self._moved_on = False
        self._overruled_epoch = None
        return self._last

    def _follow_wrapper(self, *, restoring: bool) -> int | None:
        """Advance as a wrapped loader's count does, from whichever epoch the user last chose."""
        if not frameworks.wrapper_is_counting():
            return None
        if (count := frameworks.accelerate_count()) is None:
            count = self._wrapper_count
        last_count, last_epoch = self._last_counted
        chosen = self._epoch_was_set or self._resumed or restoring
        if count is not None and count != last_count and not chosen:
            self._choose(max(last_epoch + count - last_count, 0))
        return count

    def _warn_of_unset_epoch(self, share: Share) -> None:
        if self._moved_on and share.world.ranks > 1:
            problem = (
                "This sampler moved on to the next epoch by itself. If one rank makes a pass that "
                "the others do not, they will disagree on the epoch, and lose and repeat samples."
            )
        elif self._last and self._last.share.epoch == share.epoch:
            if self._last.yielded <= max(len(self._last.share) // 2, 1):
                return
            problem = "The last pass stopped short of its end, so this one repeats its order."
        else:
            return
        warnings.warn(f"{problem} Call sampler.set_epoch(epoch) before each epoch.", stacklevel=1)

    def _read(self, cursor: Cursor) -> Iterator[Iterator[Item]]:
        share = cursor.share
        if not len(share):
            self._finish(cursor)
            return
        order = self._order(share)
        for block in self._blocks(order, cursor):
            numbers = block.tolist()
            # A loop may call `next` just `len` times, so the pass ends as its last item is taken.
            is_last = cursor.computed + len(numbers) == len(share)
            for part in (numbers[:-1], numbers[-1:]) if is_last else (numbers,):
                cursor.computed += len(part)
                cursor.block = iter(part)
                if cursor.computed == len(share):
                    self._finish(cursor)
                yield self._items(order, cursor.block)

    def _blocks(self, order: AnOrder, cursor: Cursor) -> Iterator[Ints]:
        if (remote := self._remote) is None:
            return read(order, cursor.share, None, lambda: True)
        # `list(sampler)` must not download the dataset, so prefetching waits for a sign of reading:
        # a DataLoader is the caller, this process has read a sample, or indices are taken slowly.
        before = None if frameworks.calling_loader() else remote.reads()
        deadline = monotonic() + _LISTING_GRACE_SECONDS

        def is_read() -> bool:
            slow = monotonic() > deadline + cursor.computed * _LISTING_SECONDS_PER_ITEM
            return before is None or slow or remote.reads() != before

        def prefetch(numbers: Ints) -> None:
            remote.prefetch(self._indices(order, numbers))

        return read(order, cursor.share, prefetch, is_read)

    def _finish(self, cursor: Cursor) -> None:
        if self._last is cursor and not self._epoch_was_set:
            self._next, self._moved_on = Progress(cursor.share.epoch + 1), True


class RankedSampler(EpochSampler[Item, AnOrder], DistributedSampler[Item]):
    """Subclassing torch's sampler keeps Lightning from dividing the data a second time.

    Ranks are looked up when needed, since a sampler may be built before the process group.
    """

    def _place(self, num_replicas: int | None, rank: int | None, per_node: int | None) -> None:
        self._placement = (num_replicas, rank, per_node)
        if num_replicas is not None and rank is not None:
            self._world()

    def _world(self) -> World:
        return find_world(*self._placement)

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        """How many ranks divide the samples."""
        return self._world().ranks

    @property
    def rank(self) -> int:  # type: ignore[override]
        """Which of those ranks this process is, from 0."""
        return self._world().rank


class Pass(chain[Item]):
    """One pass over a sampler, with the two methods that StatefulDataLoader looks for.

    As a `chain` of lists, it runs no Python code for each index.
    """

    def __new__(cls, sampler: EpochSampler[Item, Any]) -> "Pass[Item]":
        def blocks() -> Iterator[Iterator[Item]]:
            self._cursor = self._cursor or sampler._begin()
            yield from sampler._read(self._cursor)

        self = cast(Pass[Item], cls.from_iterable(blocks()))
        return self

    def __init__(self, sampler: EpochSampler[Item, Any]) -> None:
        self._sampler = sampler
        self._cursor: Cursor | None = None

    def state_dict(self) -> dict[str, Any]:
        """Return the sampler's state after the items that this pass has yielded."""
        if self._cursor is None:
            return self._sampler._dump(self._sampler._next)
        share = self._cursor.share
        return self._sampler._dump(share.progress_at(share.start + self._cursor.yielded))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`, unless `set_epoch` has just chosen a later epoch."""
        if self._cursor is not None:
            raise RuntimeError("This pass has begun. Load the state into a new iter(sampler).")
        self._cursor = self._sampler._begin(self._sampler._parse(state))


def _refuse_replay(epoch: int, restored: Progress) -> None:
    if epoch < restored.epoch:
        raise ValueError(
            f"set_epoch({epoch}) would replay an epoch: the restored state is in epoch "
            f"{restored.epoch}. Start the loop there."
        )
