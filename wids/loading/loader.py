"""`Loader`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, NoReturn

from wids.codecs.crop_seeds import seeded_crops
from wids.dataset import ShardListDataset
from wids.loading.cores import cores_for_rank
from wids.loading.ordering import Batch, State, ordering_for
from wids.loading.outputs import OUTPUTS, converter
from wids.loading.read_ahead import read_ahead
from wids.loading.state import LoaderState
from wids.pytorch import HAS_TORCH
from wids.sampling.checks import MAX_EPOCH, checked_seed, integer
from wids.sampling.samplers import ShardedSampler
from wids.sampling.shuffle import make_key
from wids.turns import taking_turns

MAX_DEFAULT_THREADS = 16
"""Each holds a batch in memory, and further ones would mostly wait for the GIL."""
MAX_THREADS = 1024
_BRIEF_SECONDS = 0.003
"""Quicker batches are nearly all Python, so threads that overlap them only pass the GIL around."""


@dataclass
class _Progress:
    """What a pass has handed out."""

    epoch: int
    loaded: LoaderState | None
    """The state that it began from."""
    batches: int
    """Since the start of the epoch, which may lie before this pass."""
    state_after: Callable[[int], State]
    consumed: int = 0
    """The sampler's items, in this pass."""
    is_complete: bool = False


class Loader:
    """Batches of a dataset, read ahead on threads and handed out in order. See docs/loader.md.

    By default it shuffles, and divides the samples among the ranks, with a `ShardedSampler`. A
    batch is what `ds.batch` gives, or what `collate_fn` makes of a list of samples, with its arrays
    as tensors unless `output="numpy"`. `threads` defaults to this rank's cores, up to 16.

    `batch_size` counts one rank's samples, and `drop_last` leaves out a last, smaller batch.
    `sampler` gives indices in place of the default, and `batch_sampler` whole batches. Either must
    shuffle and divide the ranks itself. `pin_memory` pins tensors for the current CUDA device.

    Random crops depend only on `seed`, the epoch, and the batch's place in it. Threads run in
    parallel only while they do not hold the GIL: slow Python transforms need a `DataLoader`.
    """

    def __init__(
        self,
        dataset: ShardListDataset[Any],
        batch_size: int | None = None,
        *,
        shuffle: bool = True,
        seed: int = 0,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        drop_last: bool = False,
        threads: int | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        output: str = "torch",
        pin_memory: bool = False,
        **mistaken: NoReturn,
    ) -> None:
        for name in mistaken:
            raise TypeError(
                f"Loader takes no argument {name!r}. It reads ahead on `threads`, not in worker "
                "processes. docs/loader.md lists its options."
            )
        if not isinstance(dataset, ShardListDataset):
            raise TypeError(
                f"Loader needs a ShardListDataset or a view of one, not {type(dataset).__name__}. "
                "ds.select and ds.split make subsets, and torch's DataLoader takes any dataset."
            )
        _check_output(output, pin_memory)
        self.dataset, self.collate_fn = dataset, collate_fn
        self._seed = checked_seed(seed)
        self._threads = None if threads is None else integer("threads", threads, 1, MAX_THREADS)
        self._output, self._pin_memory = output, pin_memory
        if batch_sampler is not None:
            if batch_size is not None or sampler is not None or drop_last:
                raise ValueError("With batch_sampler, leave out batch_size, sampler and drop_last.")
            self._ordering = ordering_for(batch_sampler, None, False)
        elif batch_size is None:
            raise ValueError("Pass a batch_size, as in Loader(ds, 64), or a batch_sampler.")
        else:
            if sampler is None:
                sampler = ShardedSampler(
                    dataset, seed=seed, shuffle=shuffle, tail="drop" if drop_last else "pad"
                )
            self._ordering = ordering_for(sampler, integer("batch_size", batch_size, 1), drop_last)
        self._ordering.check_dataset(dataset)
        self._reads_briefly = False
        self._loaded: LoaderState | None = None
        self._progress: _Progress | None = None

    @property
    def sampler(self) -> Any:
        """What orders the samples: `sampler`, `batch_sampler` or the default."""
        return self._ordering.sampler

    @property
    def batch_sampler(self) -> Any:
        """`sampler`, if that yields whole batches, and else None."""
        return None if self.batch_size else self.sampler

    @property
    def batch_size(self) -> int | None:
        """Samples in a batch on each rank, or None if the sampler yields whole batches."""
        return self._ordering.batch_size

    @property
    def threads(self) -> int:
        """How many batches are read at once."""
        return self._threads or min(cores_for_rank(self._ordering.ranks), MAX_DEFAULT_THREADS)

    @property
    def epoch(self) -> int:
        """The epoch of the pass under way, or else of the next."""
        return self._ordering.epoch

    def __len__(self) -> int:
        """How many batches this rank has in the whole epoch, even if a pass resumes in it."""
        return len(self._ordering)

    def __iter__(self) -> Iterator[Any]:
        """Begin a pass. Its threads start with the first batch, and end when it is left."""
        # A loop may call `next` just `len` times, and so never see the end.
        if self._progress and self._progress.is_complete:
            self._move_on(self._progress)
        self._progress = None
        return self._batches()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_progress": None}

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. That of a loaded state keeps its place.

        Without this call, a pass that runs to its end moves on to the next epoch.
        """
        epoch = integer("epoch", epoch, 0, MAX_EPOCH)
        self._refuse_replay(epoch)
        self._ordering.set_epoch(epoch)
        self._progress = None

    def state_dict(self) -> dict[str, Any]:
        """The place after the batches handed out so far, as a small JSON-able dict."""
        progress, epoch = self._progress, self.epoch
        if progress and progress.epoch == epoch:
            batches, sampler = progress.batches, progress.state_after(progress.consumed)
        elif self._loaded and self._loaded.epoch == epoch:
            batches, sampler = self._loaded.batches, self._loaded.sampler
        else:
            batches, sampler = 0, self._ordering.first_state()
        return LoaderState(epoch=epoch, batches=batches, sampler=sampler).as_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from `state`, on any number of ranks and threads.

        Give every rank the same state. Raises `SamplerStateError` if it is damaged, or belongs to
        another dataset or order.
        """
        loaded = LoaderState.parse(state)
        self._ordering.check(loaded.sampler, loaded.batches)
        self._ordering.set_epoch(loaded.epoch)
        self._loaded, self._progress = loaded, None

    def _batches(self) -> Iterator[Any]:
        # Lightning sets the epoch after `iter`, so nothing is decided before the first batch.
        epoch, ordering = self.epoch, self._ordering
        self._refuse_replay(epoch)
        if self._loaded and self._loaded.epoch != epoch:
            self._loaded = None
        loaded = self._loaded
        state, first = (loaded.sampler, loaded.batches) if loaded else (None, 0)
        batches, state_after = ordering.begin(state, first)
        progress = self._progress = _Progress(epoch, loaded, first, state_after)
        finish, rank = converter(self._output, self._pin_memory), ordering.rank
        jobs = (
            partial(self._read, indices, make_key(self._seed, epoch, rank, number), finish)
            for number, indices in enumerate(batches, first)
        )
        with closing(read_ahead(jobs, self.threads)) as results:
            for (batch, samples), is_last in results:
                progress.is_complete = is_last
                progress.batches += 1
                progress.consumed += samples if ordering.batch_size else 1
                # The loop's body may have begun another pass, to look at one batch.
                if self._is_current(progress):
                    self._progress = progress
                yield batch
        self._move_on(progress)

    def _read(self, indices: Batch, seed: int, finish: Callable[[Any], Any]) -> tuple[Any, int]:
        with taking_turns() if self._reads_briefly else nullcontext(), seeded_crops(seed):
            began = monotonic()
            if self.collate_fn:
                batch = finish(self.collate_fn(self.dataset.__getitems__(indices)))
            else:
                batch = finish(self.dataset.batch(indices))
            self._reads_briefly = monotonic() < began + _BRIEF_SECONDS
        return batch, len(indices)

    def _is_current(self, progress: _Progress) -> bool:
        """False if another epoch has been set, or another state loaded, since the pass began."""
        return progress.epoch == self.epoch and progress.loaded is self._loaded

    def _move_on(self, progress: _Progress) -> None:
        """Go to the next epoch after a whole pass."""
        if self._is_current(progress):
            self._loaded = None
            self.set_epoch(progress.epoch + 1)

    def _refuse_replay(self, epoch: int) -> None:
        if self._loaded and epoch < self._loaded.epoch:
            raise ValueError(
                f"set_epoch({epoch}) would replay an epoch: the loaded state is in epoch "
                f"{self._loaded.epoch}. Write the loop as `for epoch in range(loader.epoch, ...)`."
            )


def _check_output(output: str, pin_memory: bool) -> None:
    if output not in OUTPUTS:
        raise ValueError(f"output must be one of {OUTPUTS}, not {output!r}.")
    if output == "torch" and not HAS_TORCH:
        raise ModuleNotFoundError('Loader gives tensors. Install torch, or pass output="numpy".')
    if pin_memory and output != "torch":
        raise ValueError('pin_memory=True needs output="torch".')
