"""What a sampler's epochs hold, and how a place in one is saved."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar, get_args

from wids.ints import Ints
from wids.sampling.checks import integer
from wids.sampling.orders import Order
from wids.sampling.share import Progress, Share, Tail
from wids.sampling.state import OrderIdentity, dump_state, parse_state
from wids.sampling.world import World, find_world
from wids.sampling.wrappers import DatasetInfo

Item = TypeVar("Item")
AnOrder = TypeVar("AnOrder", bound=Order)


@dataclass(frozen=True)
class Division:
    """A sampler's arguments for dividing an epoch among the ranks."""

    num_replicas: int | None
    rank: int | None
    ranks_per_node: int | None
    tail: Tail

    def __post_init__(self) -> None:
        if self.tail not in get_args(Tail):
            raise ValueError(f"tail must be one of {get_args(Tail)}, not {self.tail!r}.")
        if self.num_replicas is not None and self.rank is not None:
            self.world()

    def world(self) -> World:
        """Look the ranks up now, since a sampler may be built before the process group."""
        return find_world(self.num_replicas, self.rank, self.ranks_per_node)


class Epochs(ABC, Generic[Item, AnOrder]):
    """Every epoch of one sampler. `settings` is a text that names all that decides their order."""

    unit: ClassVar[str]
    """What the sampler yields, in the plural."""

    def __init__(
        self, dataset: Sized, info: DatasetInfo | None, settings: str, division: Division
    ) -> None:
        self.division = division
        self.remote = info if info and info.remotes else None
        fingerprint = info.layout.fingerprint if info else None
        self._identity = OrderIdentity(len(dataset), fingerprint, settings)

    @abstractmethod
    def size(self, progress: Progress) -> int:
        """Return how many positions the epoch has, over all ranks."""

    @abstractmethod
    def valid_sizes(self, epoch: int) -> range:
        """Return the values of `size` that a saved state of this epoch may hold."""

    @abstractmethod
    def order(self, share: Share) -> AnOrder: ...

    @abstractmethod
    def items(self, order: AnOrder, numbers: Iterator[int]) -> Iterator[Item]:
        """Turn the order's values into what the sampler yields, one at a time."""

    @abstractmethod
    def indices(self, order: AnOrder, numbers: Ints) -> Ints:
        """Turn the order's values into the dataset's indices."""

    def share(self, progress: Progress) -> Share:
        return Share(self.size(progress), progress, self.division.world(), self.division.tail)

    def state_after(self, share: Share, consumed: int) -> dict[str, Any]:
        consumed = integer(
            f"consumed, which counts one rank's {self.unit} in this pass,",
            consumed,
            high=share.most_steps - share.start,
        )
        return self.dump(share.progress_at(share.start + consumed))

    def dump(self, progress: Progress) -> dict[str, Any]:
        return dump_state(self._identity, progress, planned=self.unit == "batches")

    def parse(self, state: object) -> Progress:
        return parse_state(state, self._identity, self.valid_sizes)


class SampleEpochs(Epochs[int, Order]):
    """Epochs whose positions are samples, `size` in each. `order` must be picklable."""

    unit = "samples"

    def __init__(
        self,
        dataset: Sized,
        info: DatasetInfo | None,
        settings: str,
        division: Division,
        size: int,
        order: Callable[[Share], Order],
    ) -> None:
        super().__init__(dataset, info, settings, division)
        self._size, self._order = size, order

    def size(self, progress: Progress) -> int:
        return self._size

    def valid_sizes(self, epoch: int) -> range:
        return range(self._size, self._size + 1)

    def order(self, share: Share) -> Order:
        return self._order(share)

    def items(self, order: Order, numbers: Iterator[int]) -> Iterator[int]:
        return numbers

    def indices(self, order: Order, numbers: Ints) -> Ints:
        return numbers
