"""An epoch's batches in the order in which the ranks take them."""

from dataclasses import replace

import numpy as np

from wids.ints import Ints
from wids.sampling.grouping import Batches
from wids.sampling.runs import runs
from wids.sampling.shuffle import hashes


class BatchPlan:
    """An order whose positions are batches, for the ranks that begin the epoch.

    The batches that a node takes in one step form a row. Rows are shuffled within their window,
    and the batches of a row were neighbours, so the node's ranks work about equally long.
    """

    def __init__(self, batches: Batches, ranks: int, ranks_per_node: int, key: int | None) -> None:
        self._samples, self._edges = batches.samples, batches.edges
        self.size = len(batches)
        self._window_ends = batches.edges.searchsorted(batches.window_ends)
        self._numbers = np.arange(self.size)
        if key is not None:
            self._shuffle_rows(ranks, ranks_per_node, key)

    def take(self, positions: Ints) -> Ints:
        """Return the numbers of the batches at `positions`."""
        return self._numbers[positions]

    def window_end(self, position: int) -> int:
        return int(self._window_ends[self._window_ends.searchsorted(position, "right")])

    def batch(self, number: int) -> list[int]:
        batch: list[int] = self._samples[self._edges[number] : self._edges[number + 1]].tolist()
        return batch

    def samples_of(self, numbers: Ints) -> Ints:
        starts = self._edges[numbers]
        return self._samples[runs(starts, self._edges[numbers + 1] - starts)]

    def _shuffle_rows(self, ranks: int, ranks_per_node: int, key: int) -> None:
        # Where the ranks do not divide the batches, one node's slice ends with a short row.
        steps, extra = divmod(self.size, ranks)
        full_nodes, short_row = divmod(extra, ranks_per_node)
        rows = np.arange(self.size // ranks_per_node) * ranks_per_node
        rows[full_nodes * (steps + 1) + steps :] += short_row
        windows = self._window_ends.searchsorted(rows, "right")
        inside = rows + ranks_per_node <= self._window_ends[windows]
        rows, windows = rows[inside], windows[inside]
        shuffled = rows[np.lexsort((hashes(rows, key), windows))]
        seats = np.arange(ranks_per_node)
        self._numbers[rows[:, None] + seats] = shuffled[:, None] + seats


def split_until(batches: Batches, count: int, key: int) -> Batches:
    """Halve the batches with the most samples until there are `count`, at most one per sample."""
    edges = batches.edges
    while missing := count + 1 - len(edges):
        lengths = np.diff(edges)
        longest = np.lexsort((hashes(edges[:-1], key), -lengths))[:missing]
        longest = longest[lengths[longest] > max(lengths.max() // 2, 1)]
        edges = np.insert(edges, longest + 1, edges[longest] + lengths[longest] // 2)
    return replace(batches, edges=edges)
