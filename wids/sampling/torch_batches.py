"""Letting StatefulDataLoader save and restore a wids sampler that is inside torch's `BatchSampler`.

The loader saves the state of `iter(batch_sampler)`, if that has one, but torch returns a generator.
When the loader restores, it looks for `load_state_dict` before any of our code has run, and it may
then drop the checkpoint without ever calling the sampler. So no method can be added to the one
`BatchSampler` in time, and the class's `__iter__` is wrapped instead. For any sampler that is not
ours, the wrapper returns what torch returns.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, wraps
from itertools import islice
from typing import Any

from wids.pytorch import HAS_TORCH, require_torch
from wids.sampling import frameworks
from wids.sampling.passes import Pass


class BatchedPass(Iterator[list[int]]):
    """torch's batches of one pass, with the state of that pass."""

    def __init__(self, indices: Pass[int], batches: Iterator[list[int]]) -> None:
        self._indices, self._batches = indices, batches
        self._is_placed = False

    def __next__(self) -> list[int]:
        if not self._is_placed:
            self._skip_counted()
        return next(self._batches)

    def state_dict(self) -> dict[str, Any]:
        if not self._is_placed:
            self._skip_counted()
        return self._indices.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._indices.load_state_dict(state)
        self._is_placed = True

    def _skip_counted(self) -> None:
        """Skip the batches of a wids 1.0 checkpoint, which has their count and no state.

        The loader skips them itself only for an iterator that has no `load_state_dict`.
        """
        self._is_placed = True
        for _ in islice(self._batches, frameworks.batches_counted(self) or 0):
            pass


class _OverPass:
    """A `BatchSampler` whose sampler is one pass. No copy: a loop may change the batch size."""

    def __init__(self, batch_sampler: Any) -> None:
        self._batch_sampler = batch_sampler
        self.sampler = iter(batch_sampler.sampler)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch_sampler, name)


@cache
def expose_state_through_batch_sampler(our_iter: Callable[[Any], Iterator[Any]]) -> None:
    """Make torch's `BatchSampler` return a `BatchedPass` if its sampler uses `our_iter`."""
    if not HAS_TORCH:
        return
    batch_sampler = require_torch().utils.data.BatchSampler
    torch_iter = batch_sampler.__iter__

    @wraps(torch_iter)
    def iterate(self: Any) -> Any:
        sampler = getattr(self, "sampler", None)
        # A subclass with its own `__iter__` may skip or add indices, which a state cannot count.
        if getattr(type(sampler), "__iter__", None) is not our_iter:
            return torch_iter(self)
        # Accelerate's dispatcher saves too late, and corrects only the loader's count of batches.
        if frameworks.accelerate_is_dispatching():
            return torch_iter(self)
        over_pass = _OverPass(self)
        return BatchedPass(over_pass.sampler, torch_iter(over_pass))

    batch_sampler.__iter__ = iterate
