"""Driving a sampler for the loader: its epochs, its batches, and places in them.

wids' samplers resume by arithmetic, on any number of ranks. Any other is replayed and skipped.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import chain, islice
from typing import Any, NamedTuple

from wids.errors import SamplerStateError
from wids.sampling.base import EpochSampler
from wids.sampling.bucket_batches import BucketBatchSampler
from wids.sampling.shuffle import make_key
from wids.sampling.world import find_world

Batch = list[Any]
State = dict[str, Any]


class StartedPass(NamedTuple):
    batches: Iterator[Batch]
    state_after: Callable[[int], State]
    """The sampler's state after this many of its items in this pass."""


class Ordering(ABC):
    """`batch_size` is None for a sampler that yields whole batches."""

    def __init__(self, sampler: Any, batch_size: int | None, drop_last: bool) -> None:
        self.sampler, self.batch_size, self._drop_last = sampler, batch_size, drop_last
        self._epoch = 0

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size or 1)
        return whole + (rest > 0 and not self._drop_last)

    @property
    def epoch(self) -> int:
        # The sampler's own comes first: Lightning, and loops written for DataLoader, set it there.
        own = getattr(self.sampler, "epoch", None) if hasattr(self.sampler, "set_epoch") else None
        return self._epoch if own is None else int(own)

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)
        self._epoch = epoch

    @property
    def ranks(self) -> int:
        return getattr(self.sampler, "num_replicas", None) or find_world(None, 0, 1).ranks

    @property
    def rank(self) -> int:
        rank: int | None = getattr(self.sampler, "rank", None)
        return find_world(None, None, 1).rank if rank is None else rank

    def check_dataset(self, dataset: Sized) -> None:
        """Refuse one of wids' samplers that was made for a view, and is given the whole, or so."""
        if isinstance(self.sampler, EpochSampler) and len(self.sampler.dataset) != len(dataset):
            raise ValueError(
                f"The {type(self.sampler).__name__} was made for {len(self.sampler.dataset):,} "
                f"samples, but the loader's dataset has {len(dataset):,}, so it would read the "
                "wrong ones. Give both the same dataset or view."
            )

    @abstractmethod
    def check(self, state: State, batches: int) -> None:
        """Raise `SamplerStateError` if no pass can begin there."""

    @abstractmethod
    def first_state(self) -> State:
        """The state before the next pass."""

    @abstractmethod
    def begin(self, state: State | None, batches: int) -> StartedPass:
        """Begin a pass: from `state`, which is `batches` into the epoch, or else from the start."""

    def _batched(self, sampler: Iterable[Any]) -> Iterator[Batch]:
        items = iter(sampler)
        if self.batch_size is None:
            yield from map(list, items)
            return
        while batch := list(islice(items, self.batch_size)):
            if len(batch) == self.batch_size or not self._drop_last:
                yield batch


class Resumed(Ordering):
    """Each pass has a copy of the sampler, so that reading ahead never moves the sampler itself."""

    def check(self, state: State, batches: int) -> None:
        copy.copy(self.sampler).resume(state)

    def first_state(self) -> State:
        items = iter(copy.copy(self.sampler))
        state: State = items.state_dict()
        return state

    def begin(self, state: State | None, batches: int) -> StartedPass:
        sampler = copy.copy(self.sampler)
        sampler.set_epoch(self.epoch)
        items = iter(sampler)
        if state:
            items.load_state_dict(state)
        return StartedPass(self._batched(items), sampler.state_after)


class Replayed(Ordering):
    """The state has a hash of the epoch's first batch, to notice an order that does not repeat."""

    def check(self, state: State, batches: int) -> None:
        now = self.first_state()
        if batches and any(state.get(name) != now[name] for name in now):
            raise SamplerStateError(
                f"The loader's state is for another sampler, batch size or number of ranks: "
                f"{state}, and not {now}. Only wids' own samplers resume across those."
            )

    def first_state(self) -> State:
        return {"ranks": self.ranks, "batch_size": self.batch_size}

    def begin(self, state: State | None, batches: int) -> StartedPass:
        rest = self._read_in_one_epoch()
        first = list(islice(rest, 1))
        indices = [each if isinstance(each, str) else int(each) for each in chain(*first)]
        now = self.first_state() | {"rank": self.rank, "first": f"{make_key(*indices):x}"}
        if batches and state and state.get("rank") == now["rank"] and state != now:
            raise SamplerStateError(
                f"{type(self.sampler).__name__} does not repeat its order for epoch {self.epoch}, "
                "so the loader cannot resume in it. Use a sampler that takes its order from "
                "set_epoch, or begin the next epoch with loader.set_epoch."
            )
        return StartedPass(islice(chain(first, rest), batches, None), lambda consumed: now.copy())

    def _read_in_one_epoch(self) -> Iterator[Batch]:
        """Some samplers count their own passes. Reading ahead must not move the loader's epoch."""
        batches = self._batched(self.sampler)
        while True:
            epoch = self.epoch
            batch = next(batches, None)
            if self.epoch != epoch:
                self.set_epoch(epoch)
            if batch is None:
                return
            yield batch


def ordering_for(sampler: Any, batch_size: int | None, drop_last: bool) -> Ordering:
    # torch's BatchSampler, or torchdata's, would hide the sampler's epoch and state.
    kind = type(sampler)
    if not batch_size and kind.__name__ == "BatchSampler" and kind.__module__.startswith("torch"):
        sampler, batch_size, drop_last = sampler.sampler, sampler.batch_size, sampler.drop_last
    # A subclass with its own `__iter__` may skip or add items, which a state cannot count.
    if getattr(type(sampler), "__iter__", None) is not EpochSampler.__iter__:
        return Replayed(sampler, batch_size, drop_last)
    if isinstance(sampler, BucketBatchSampler) == bool(batch_size):
        place = "batch_sampler=, with no" if batch_size else "sampler=, with a"
        raise TypeError(f"Pass a {type(sampler).__name__} as {place} batch_size.")
    return Resumed(sampler, batch_size, drop_last)
