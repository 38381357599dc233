"""How an epoch's order is divided among ranks, and divided again after a resize.

Each node takes a contiguous slice, and its ranks stride through it in step. What has been read is
therefore a prefix of every slice, which three numbers describe. A resize joins the unread parts
and slices them again.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from wids.ints import Ints
from wids.sampling.world import World

Tail = Literal["pad", "drop", "uneven"]

# Padding repeats a sample from this far back: in another batch, but in a shard still at hand.
_PAD_DISTANCE = 1024


class Stage(NamedTuple):
    """A stretch of an epoch on one set of hardware, in which each rank read `used` samples."""

    ranks: int
    ranks_per_node: int
    used: int


@dataclass(frozen=True)
class Progress:
    """How far training has come."""

    epoch: int
    stages: tuple[Stage, ...] = ()
    size: int | None = None
    """The positions in the epoch, once a stage has begun. For batches, it depends on the ranks."""


def part_start(size: int, ranks: int, rank: int) -> int:
    """Return where a rank's part starts. The first `size % ranks` parts have one sample more."""
    return rank * (size // ranks) + min(rank, size % ranks)


def part_owners(size: int, ranks: int, positions: Ints) -> Ints:
    """Return the rank whose part holds each position."""
    least, longer = divmod(size, ranks)
    return np.maximum(positions // (least + 1), (positions - longer) // max(least, 1))


class Share:
    """One rank's samples, from `progress` to the end of an epoch of `size` samples.

    They are numbered by step: at each step, every rank reads one sample. With planned batches,
    a batch takes the place of a sample throughout.
    """

    def __init__(self, size: int, progress: Progress, world: World, tail: Tail) -> None:
        self.epoch = progress.epoch
        self.size = size
        self.world = world
        self.first_world = (progress.stages[0] if progress.stages else world)[:2]
        """The ranks, and ranks per node, that began the epoch."""
        self.earlier = progress.stages
        self.start = 0
        if self.earlier and self.earlier[-1][:2] == (world.ranks, world.ranks_per_node):
            self.start = self.earlier[-1].used
            self.earlier = self.earlier[:-1]
        self._unread = max(size - sum(stage.ranks * stage.used for stage in self.earlier), 0)

        self._seat = world.rank % world.ranks_per_node
        first_rank = world.rank - self._seat
        self._slice = range(
            part_start(self._unread, world.ranks, first_rank),
            part_start(self._unread, world.ranks, first_rank + world.ranks_per_node),
        )
        self._own = self._slice[self._seat :: world.ranks_per_node]
        self.most_steps = -(-self._unread // world.ranks)
        stops = {"pad": self.most_steps, "drop": self._unread // world.ranks}
        self.stop = max(stops.get(tail, len(self._own)), self.start)

    def __len__(self) -> int:
        return self.stop - self.start

    def progress_at(self, step: int) -> Progress:
        stage = Stage(self.world.ranks, self.world.ranks_per_node, step)
        stages = (*self.earlier, stage) if step else self.earlier
        return Progress(self.epoch, stages, self.size if stages else None)

    def blocks(self, start: int, stop: int, most: int) -> Iterator[Ints]:
        """Yield this rank's positions in the order for these steps, `most` at a time."""
        own = self._own[start:stop]
        for first in range(0, len(own), most):
            yield self._in_order(own[first : first + most])
        if start <= len(self._own) < stop:
            repeat = self._own[-_PAD_DISTANCE:] or [self.world.rank % self._unread]
            yield self._in_order(range(repeat[0], repeat[0] + 1))

    def node_positions(self, offset: int, most: int) -> Ints:
        """Return up to `most` positions in the order, from `offset` in the whole node's slice."""
        return self._in_order(self._slice[offset : offset + most])

    def step_at(self, offset: int) -> int:
        """Return this rank's first step at or after `offset` in the node's slice."""
        return min(len(range(self._seat, offset, self.world.ranks_per_node)), self.stop)

    def _in_order(self, unread: range) -> Ints:
        """Turn positions among the unread samples into positions in the epoch's order."""
        positions = np.arange(unread.start, unread.stop, unread.step)
        size = self._unread
        for ranks, ranks_per_node, used in reversed(self.earlier):
            # Every rank read equally many, so the rest is sliced just as `size` samples would be.
            nodes = part_owners(size, ranks, positions) // ranks_per_node
            positions += (nodes + 1) * (used * ranks_per_node)
            size += used * ranks
        return positions
