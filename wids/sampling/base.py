"""What the three samplers share: epochs, passes, and saving and restoring a position."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sized
from itertools import chain
from operator import length_hint
from typing import Any, cast, get_args

from wids.layout import Layout
from wids.pytorch import Sampler
from wids.sampling import frameworks
from wids.sampling.checks import MAX_EPOCH, integer
from wids.sampling.orders import Order
from wids.sampling.reading import Prefetch, read
from wids.sampling.share import Progress, Share, Tail
from wids.sampling.state import Identity, dump_state, parse_state
from wids.sampling.world import World


class EpochSampler(Sampler[int], ABC):
    """A sampler whose epochs are orders of `epoch_size` samples, which `settings` describes."""

    def __init__(self, dataset: Sized, epoch_size: int, settings: str, tail: Tail) -> None:
        if tail not in get_args(Tail):
            raise ValueError(f"tail must be one of {get_args(Tail)}, not {tail!r}.")
        layout: Layout | None = getattr(dataset, "layout", None)
        self.dataset: Any = dataset
        self._remote = layout is not None and layout.remote
        self._identity = Identity(len(dataset), layout.fingerprint if layout else None, settings)
        self._epoch_size = epoch_size
        self._tail = tail
        self._next = Progress(0)
        self._last: Share | None = None
        # What has chosen `_next` since the last pass began.
        self._epoch_was_set = False
        self._resumed = False

    @property
    def epoch(self) -> int:
        """The epoch of the next pass."""
        return self._next.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)

    def __len__(self) -> int:
        """Return how many indices the next pass yields on this rank."""
        return len(self._share(self._next))

    def __iter__(self) -> Iterator[int]:
        if self._last is not None and self._last.epoch != self.epoch:
            self._last = None
        # Loaders make iterators that they never use, so a pass begins only at its first index.
        return Pass(self)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. After `resume`, the state's own epoch keeps its position.

        Without this call, a pass that runs to its end moves on to the next epoch.
        """
        epoch = integer("epoch", epoch, 0, MAX_EPOCH)
        if self._resumed:
            _refuse_replay(epoch, self._next)
        if epoch != self.epoch:
            self._next = Progress(epoch)
        self._epoch_was_set = True

    def state_after(self, consumed: int) -> dict[str, Any]:
        """Return the state once each rank has consumed this many samples of the last pass started.

        A loader reads ahead, so only the training loop knows the number. The state is a small
        JSON-able dict, and the same on every rank.
        """
        share = self._last
        # Between `set_epoch` and the first batch, 0 can only mean the start of the new epoch.
        if share is None or (consumed == 0 and self._epoch_was_set and self.epoch != share.epoch):
            share = self._share(self._next)
        consumed = integer(
            "consumed, which counts one rank's samples in this pass,",
            consumed,
            high=share.most_steps - share.start,
        )
        return dump_state(self._identity, share.progress_at(share.start + consumed))

    def resume(self, state: Mapping[str, Any]) -> None:
        """Make the next pass yield what `state` left unread, on any number of ranks.

        Give every rank the same state. Raises `SamplerStateError` if it is damaged, or belongs to
        another dataset or order.
        """
        self._next = parse_state(state, self._identity, self._epoch_size)
        self._last = None
        self._epoch_was_set = False
        self._resumed = True

    @abstractmethod
    def _world(self) -> World: ...

    @abstractmethod
    def _order(self, share: Share) -> Order: ...

    def _share(self, progress: Progress) -> Share:
        return Share(self._epoch_size, progress, self._world(), self._tail)

    def _begin(self, loaded: Progress | None = None) -> Share:
        """Start a pass, from where a StatefulDataLoader had come if `loaded` is given."""
        if (epoch := frameworks.lightning_epoch()) is not None:
            self.set_epoch(epoch)
        if loaded and self._epoch_was_set:
            _refuse_replay(self.epoch, loaded)
            if self.epoch > loaded.epoch:
                loaded = None
        start = loaded or self._next
        share = self._share(start)
        frameworks.check_accelerate(share.world)
        frameworks.check_lightning(start, share.world, from_loader=loaded is not None)
        if loaded:
            # The loader may drop a finished pass unread, so move on now. The position stays out
            # of `_next`: frameworks expect a restored loader to keep the length of a whole epoch.
            self._next = Progress(loaded.epoch if len(share) else loaded.epoch + 1)
        self._last = share
        self._epoch_was_set = self._resumed = False
        return share

    def _read(self, share: Share) -> Iterator[list[int]]:
        if len(share):
            prefetch: Prefetch | None = self.dataset.prefetch if self._remote else None
            for block in read(self._order(share), share, prefetch):
                yield block.tolist()
        if self._last is share and not self._epoch_was_set:
            self._next = Progress(share.epoch + 1)


class Pass(chain[int]):
    """One pass over a sampler, with the two methods that StatefulDataLoader looks for.

    As a `chain` of lists, it runs no Python code for each index.
    """

    def __new__(cls, sampler: EpochSampler) -> "Pass":
        def blocks() -> Iterator[Iterator[int]]:
            yield from self._blocks()

        self = cast(Pass, cls.from_iterable(blocks()))
        return self

    def __init__(self, sampler: EpochSampler) -> None:
        self._sampler = sampler
        self._share: Share | None = None
        self._block: Iterator[int] = iter(())
        self._computed = 0

    def state_dict(self) -> dict[str, Any]:
        """Return the sampler's state after the indices that this pass has yielded."""
        progress = self._sampler._next
        if self._share is not None:
            yielded = self._computed - length_hint(self._block)
            progress = self._share.progress_at(self._share.start + yielded)
        return dump_state(self._sampler._identity, progress)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`, unless `set_epoch` has just chosen a later epoch."""
        if self._share is not None:
            raise RuntimeError("This pass has begun. Load the state into a new iter(sampler).")
        sampler = self._sampler
        self._share = sampler._begin(parse_state(state, sampler._identity, sampler._epoch_size))

    def _blocks(self) -> Iterator[Iterator[int]]:
        if self._share is None:
            self._share = self._sampler._begin()
        for block in self._sampler._read(self._share):
            self._computed += len(block)
            self._block = iter(block)
            yield self._block


def _refuse_replay(epoch: int, restored: Progress) -> None:
    if epoch < restored.epoch:
        raise ValueError(
            f"set_epoch({epoch}) would replay an epoch: the restored state is in epoch "
            f"{restored.epoch}. Start the loop there. A loader wrapped by Accelerate or Fabric "
            "counts epochs from 0 by itself: leave it unwrapped, or set its own epoch."
        )
