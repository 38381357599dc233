"""The public methods that all samplers share."""

from collections.abc import Iterator, Mapping, Sized
from copy import copy
from typing import Any, Protocol

from wids.pytorch import DistributedSampler, Sampler
from wids.sampling.checks import MAX_EPOCH, integer
from wids.sampling.epochs import Epochs, Item
from wids.sampling.passes import Pass
from wids.sampling.position import Position
from wids.sampling.setting import Setting
from wids.sampling.share import Progress, Tail
from wids.sampling.torch_batches import expose_state_through_batch_sampler


class Shuffling(Protocol):
    @property
    def seed(self) -> int: ...
    @property
    def shuffle(self) -> bool: ...
    @property
    def shufflefirst(self) -> bool: ...


class EpochSampler(Sampler[Item]):
    """A sampler that yields one epoch in each pass, and can resume in the middle of one."""

    seed = Setting[int]()
    shuffle = Setting[bool]()
    shufflefirst = Setting[bool]()
    tail = Setting[Tail]()

    def __init__(self, dataset: Sized, shuffling: Shuffling, epochs: Epochs[Item, Any]) -> None:
        self.dataset: Any = dataset
        self.seed, self.tail = shuffling.seed, epochs.division.tail
        self.shuffle, self.shufflefirst = shuffling.shuffle, shuffling.shufflefirst
        self._epochs = epochs
        self._position = Position(epochs, shuffled=self.shuffle)
        expose_state_through_batch_sampler(EpochSampler.__iter__)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        # A shallow copy shares the planned epochs, but must move through them on its own.
        vars(self).update(attributes, _position=copy(attributes["_position"]))
        expose_state_through_batch_sampler(EpochSampler.__iter__)

    @property
    def epoch(self) -> int:
        """The epoch of the next pass."""
        return self._position.upcoming.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)

    def __len__(self) -> int:
        """Return how many indices, or batches, the next pass yields on this rank."""
        return len(self._epochs.share(self._position.upcoming))

    def __iter__(self) -> Iterator[Item]:
        return Pass(self._position)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. After `resume`, the state's own epoch keeps its position.

        Without this call, a pass that runs to its end moves on to the next epoch.
        """
        self._position.set_epoch(integer("epoch", epoch, 0, MAX_EPOCH))

    def state_after(self, consumed: int) -> dict[str, Any]:
        """Return the state once each rank has consumed this many items of the last pass started.

        The items are samples, or for a batch sampler, batches. A loader reads ahead, so only the
        training loop knows the number. The state is a small JSON-able dict, the same on every rank.
        """
        return self._position.state_after(consumed)

    def state_at(self, epoch: int, consumed: int) -> dict[str, Any]:
        """Return the state once each rank has consumed this many items from an epoch's start.

        It serves where a checkpoint holds only a count of steps, taken on the same ranks.
        """
        start = Progress(integer("epoch", epoch, 0, MAX_EPOCH))
        return self._epochs.state_after(self._epochs.share(start), consumed)

    def resume(self, state: Mapping[str, Any]) -> None:
        """Make the next pass yield what `state` left unread, on any number of ranks.

        Give every rank the same state. Raises `SamplerStateError` if it is damaged, or belongs to
        another dataset or order.
        """
        self._position.resume(self._epochs.parse(state))


class RankedSampler(EpochSampler[Item], DistributedSampler[Item]):
    """Subclassing torch's sampler keeps Lightning from dividing the data a second time."""

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        """How many ranks divide the samples."""
        return self._epochs.division.world().ranks

    @property
    def rank(self) -> int:  # type: ignore[override]
        """Which of those ranks this process is, from 0."""
        return self._epochs.division.world().rank


def position_of(sampler: EpochSampler[Any]) -> Position:
    """Return the sampler's position. It is no attribute, because it is not for wids' users."""
    return sampler._position
