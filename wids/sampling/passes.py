"""One pass over a sampler: the iterator that `iter(sampler)` returns."""

from collections.abc import Iterator, Mapping
from itertools import chain
from time import monotonic
from typing import Any, cast

from wids.ints import Ints
from wids.sampling import frameworks
from wids.sampling.epochs import AnOrder, Epochs, Item
from wids.sampling.position import Cursor, Position
from wids.sampling.reading import read

# `list(sampler)` takes under a microsecond an index. A pass this much slower must be reading.
_LISTING_GRACE_SECONDS = 5
_LISTING_SECONDS_PER_ITEM = 1e-5


class Pass(chain[Item]):
    """One pass over a sampler, with the two methods that StatefulDataLoader looks for.

    As a `chain` of lists, it runs no Python code for each index.
    """

    def __new__(cls, position: Position) -> "Pass[Item]":
        def blocks() -> Iterator[Iterator[Item]]:
            # Loaders make iterators that they never use, so a pass begins only at its first index.
            self._cursor = self._cursor or position.begin()
            yield from _read(position, self._cursor)

        self = cast(Pass[Item], cls.from_iterable(blocks()))
        return self

    def __init__(self, position: Position) -> None:
        position.expect_pass()
        self._position = position
        self._cursor: Cursor | None = None

    def state_dict(self) -> dict[str, Any]:
        """Return the sampler's state after the items that this pass has yielded."""
        epochs = self._position.epochs
        if self._cursor is None:
            return epochs.dump(self._position.upcoming)
        return epochs.state_after(self._cursor.share, self._cursor.yielded)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`, unless `set_epoch` has just chosen a later epoch."""
        if self._cursor is not None:
            raise RuntimeError("This pass has begun. Load the state into a new iter(sampler).")
        self._cursor = self._position.begin(self._position.epochs.parse(state))


def _read(position: Position, cursor: Cursor) -> Iterator[Iterator[Any]]:
    share, epochs = cursor.share, position.epochs
    if not len(share):
        position.finish(cursor)
        return
    order = epochs.order(share)
    for block in _blocks(epochs, order, cursor):
        numbers = block.tolist()
        # A loop may call `next` just `len` times, so the pass ends as its last item is taken.
        is_last = cursor.computed + len(numbers) == len(share)
        for part in (numbers[:-1], numbers[-1:]) if is_last else (numbers,):
            cursor.computed += len(part)
            cursor.block = iter(part)
            if cursor.computed == len(share):
                position.finish(cursor)
            yield epochs.items(order, cursor.block)


def _blocks(epochs: Epochs[Any, AnOrder], order: AnOrder, cursor: Cursor) -> Iterator[Ints]:
    if (remote := epochs.remote) is None:
        return read(order, cursor.share, None, lambda: True)
    # `list(sampler)` must not download the dataset, so prefetching waits for a sign of reading:
    # a DataLoader is the caller, this process has read a sample, or indices are taken slowly.
    before = None if frameworks.calling_loader() else remote.reads()
    deadline = monotonic() + _LISTING_GRACE_SECONDS

    def is_read() -> bool:
        slow = monotonic() > deadline + cursor.computed * _LISTING_SECONDS_PER_ITEM
        return before is None or slow or remote.reads() != before

    def prefetch(numbers: Ints) -> None:
        remote.prefetch(epochs.indices(order, numbers))

    return read(order, cursor.share, prefetch, is_read)
