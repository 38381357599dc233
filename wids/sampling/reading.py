"""Reading a rank's share of an order, and telling a remote dataset what comes next."""

from collections.abc import Callable, Iterator

import numpy as np

from wids.ints import Ints
from wids.sampling.orders import Order
from wids.sampling.share import Share

Prefetch = Callable[[Ints], object]

# Large enough to hide the cost of calling NumPy, and small enough for the processor's cache.
_BLOCK_SAMPLES = 8192
MAX_PREFETCHED_SAMPLES = 2**20


def read(
    order: Order, share: Share, prefetch: Prefetch | None, is_read: Callable[[], bool]
) -> Iterator[Ints]:
    """Yield the rank's indices in blocks. As a window begins, prefetch the one after it.

    Prefetching waits until `is_read` says that samples are being read, and not merely listed.
    """
    step = share.start
    while prefetch and step < share.stop and not is_read():
        stop = min(step + min(step - share.start + 1, _BLOCK_SAMPLES), share.stop)
        yield from map(order.take, share.blocks(step, stop, _BLOCK_SAMPLES))
        step = stop
    for stop in _prefetch_ahead(order, share, step, prefetch) if prefetch else [share.stop]:
        yield from map(order.take, share.blocks(step, stop, _BLOCK_SAMPLES))
        step = stop


def take_in_blocks(order: Order, positions: Ints) -> Ints:
    blocks = np.array_split(positions, -(-len(positions) // _BLOCK_SAMPLES))
    return np.concatenate([order.take(block) for block in blocks])


def _prefetch_ahead(order: Order, share: Share, step: int, prefetch: Prefetch) -> Iterator[int]:
    """Stay one window ahead, and yield the step up to which the rank may read meanwhile."""
    if step == share.stop:
        return
    for number, (offset, positions) in enumerate(_node_windows(order, share, step)):
        prefetch(take_in_blocks(order, positions))
        if number:
            yield share.step_at(offset)
    yield share.stop


def _node_windows(order: Order, share: Share, step: int) -> Iterator[tuple[int, Ints]]:
    """Yield the positions that the whole node has yet to read, a window at a time."""
    offset = step * share.world.ranks_per_node
    while len(first := share.node_positions(offset, 1)):
        end = order.window_end(int(first[0]))
        positions = share.node_positions(offset, min(end - int(first[0]), MAX_PREFETCHED_SAMPLES))
        # After a resize, the slice has gaps that may lead out of the window.
        positions = positions[: positions.searchsorted(end)]
        yield offset, positions
        offset += len(positions)
