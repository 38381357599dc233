"""Lightning, Fabric, Accelerate and loaders can lose or repeat samples without telling the sampler.

None has a hook for it, so as a pass begins, these checks walk the call stack to find the framework.
They read its private attributes. In a version that lacks one, the check is skipped.
"""

import inspect
import warnings
import weakref
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

from wids.sampling.share import Progress
from wids.sampling.world import World

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_ACCELERATE = "accelerate.data_loader"
_FABRIC = ("lightning.fabric.wrappers", "lightning_fabric.wrappers")
_DATA_LOADER = "torch.utils.data.dataloader"
_STATEFUL_LOADER = "torchdata.stateful_dataloader.stateful_dataloader"
_FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")


class LoaderBacklog:
    """How many batches a DataLoader's workers were given that the loop has not received."""

    def __init__(self, iterator: object | None = None) -> None:
        self._counters: dict[str, Any] = {}
        if iterator is not None:
            # Holding the iterator itself would keep its workers alive.
            self._counters = vars(iterator)
            weakref.finalize(iterator, self._freeze)

    def __reduce__(self) -> tuple[type, tuple[()], dict[str, Any]]:
        return LoaderBacklog, (), {"_counters": self._frozen()}

    @property
    def batches(self) -> int:
        sent, received = self._counters.get("_send_idx"), self._counters.get("_rcvd_idx")
        return sent - received if isinstance(sent, int) and isinstance(received, int) else 0

    def _frozen(self) -> dict[str, Any]:
        return {"_send_idx": self.batches, "_rcvd_idx": 0}

    def _freeze(self) -> None:
        self._counters = self._frozen()


class Restoring(NamedTuple):
    """What a StatefulDataLoader will do with the pass that it is restoring."""

    drops_pass: bool
    """The checkpoint was saved after the pass had ended, so the loader starts another at once."""
    skips_batches: bool
    """The sampler's state is older than the checkpoint, so the loader discards batches."""


def _unless_unknown(look: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result | None]:
    @wraps(look)
    def guarded(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result | None:
        try:
            return look(*args, **kwargs)
        except (AttributeError, TypeError):
            return None

    return guarded


def calling_loader() -> object | None:
    """Return the DataLoader's iterator that is asking for indices, if one is."""
    return next((caller for _, caller in _callers(_DATA_LOADER, _STATEFUL_LOADER)), None)


def wrapper_is_counting() -> bool:
    """Whether a loader wrapped by Fabric or Accelerate is passing on its own count of passes."""
    return any(function == "__iter__" for function, _ in _callers(_ACCELERATE, *_FABRIC))


def accelerate_is_dispatching() -> bool:
    """Whether a prepared loader is fetching the batches of all ranks in this process."""
    return any(type(each).__name__ == "DataLoaderDispatcher" for _, each in _callers(_ACCELERATE))


@_unless_unknown
def accelerate_count() -> int | None:
    """Return a prepared loader's count, which `skip_first_batches` keeps from the sampler."""
    for _, caller in _callers(_ACCELERATE):
        if type(caller).__name__ in ("DataLoaderShard", "DataLoaderDispatcher"):
            return int(caller.iteration)
    return None


@_unless_unknown
def restoring() -> Restoring | None:
    """Describe the checkpoint that a calling StatefulDataLoader is restoring."""
    for _, caller in _callers(_STATEFUL_LOADER):
        if saved := getattr(caller, "next_iter_state", None):
            finished, steps = saved.get("_iterator_finished"), saved.get("_steps_since_snapshot")
            return Restoring(bool(finished), bool(steps))
    return None


@_unless_unknown
def batches_counted(batches: Iterator[Any]) -> int | None:
    """Return how many batches a calling StatefulDataLoader has counted from this iterator."""
    for _, caller in _callers(_STATEFUL_LOADER):
        return int(caller._sampler_iter_yielded) if caller._sampler_iter is batches else None
    return None


@_unless_unknown
def check_stateful_loader(*, epoch_is_known: bool) -> None:
    """Catch a StatefulDataLoader that skips batches for want of the sampler's state."""
    for _, caller in _callers(_STATEFUL_LOADER):
        if caller._sampler_iter_yielded and not epoch_is_known:
            raise RuntimeError(
                "The StatefulDataLoader's checkpoint has a count of batches but not the sampler's "
                "state, so its epoch is unknown. Call sampler.set_epoch with the saved epoch."
            )
        if not hasattr(caller._sampler_iter, "state_dict"):
            warnings.warn(
                "StatefulDataLoader cannot save this sampler's state through "
                f"{type(caller._index_sampler).__name__}, whose iterator has no state_dict. Save "
                "the epoch in your loop, and call set_epoch when you resume.",
                stacklevel=1,
            )
        return


@_unless_unknown
def check_accelerate(world: World) -> None:
    """Refuse a prepared loader that would divide a rank's samples among the ranks again."""
    for _, caller in _callers(_ACCELERATE):
        name = type(caller).__name__
        divides = name == "DataLoaderDispatcher" or (
            name == "BatchSamplerShard" and caller.num_processes > 1
        )
        if divides and world.ranks > 1:
            raise RuntimeError(
                f"This sampler already divides the data among {world.ranks} ranks, and "
                "accelerator.prepare would divide it again and lose most of it. Leave the loader "
                "out of prepare, or give the sampler num_replicas=1."
            )


@_unless_unknown
def lightning_epoch() -> int | None:
    """Return the epoch that a Trainer is about to run, if it is now setting up its loader.

    It starts the loader before it calls `set_epoch`, so workers would be sent epoch 0 again.
    """
    for function, loop in _callers(*_FIT_LOOPS):
        if function == "setup_data":
            epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
            # From a checkpoint saved in an epoch's last batch, it goes on with the next epoch.
            in_last_batch = batches.is_last_batch and batches.total.completed < batches.total.ready
            return int(epochs.started if in_last_batch else epochs.processed)
    return None


@_unless_unknown
def check_lightning(start: Progress, world: World, *, from_loader: bool) -> None:
    """Refuse the ways of resuming in mid-epoch after which a Trainer miscounts its batches."""
    if (loop := _training_loop()) is None:
        return
    if start.stages and not from_loader:
        raise RuntimeError(
            "After sampler.resume, Lightning would take the rest of this epoch for the length of "
            "every epoch. Use torchdata's StatefulDataLoader, which Lightning restores itself."
        )
    if any(stage.ranks < world.ranks for stage in start.stages):
        raise RuntimeError(
            f"The checkpoint was saved in mid-epoch on fewer than {world.ranks} ranks, and "
            "Lightning would end that epoch early. Add ranks at a checkpoint between epochs."
        )
    batches = loop.epoch_loop.batch_progress
    stateful = any(hasattr(loader, "state_dict") for loader in loop._combined_loader.flattened)
    unfinished = loop.epoch_progress.current.started > loop.epoch_progress.current.processed
    mid_epoch = unfinished and batches.current.ready and not batches.is_last_batch
    if loop.restarting and mid_epoch and not stateful:
        raise RuntimeError(
            "The checkpoint was saved in mid-epoch. With a plain DataLoader, Lightning would "
            "repeat the start of that epoch and skip its end. Use torchdata's StatefulDataLoader "
            "for such checkpoints, or resume from one saved between epochs."
        )


def check_lightning_length(epoch: int, batches_in: Callable[[int], int]) -> None:
    """Refuse epochs of different lengths, since a Trainer asks only once."""
    if not (epochs := _lightning_whole_epochs()) or epochs == 1:
        return
    # Trying the second and the last epoch at the start spares most runs an error after hours.
    tried = (0, epoch) if epoch else (1, max(epochs - 1, 1), 0)
    if len(set(map(batches_in, tried))) > 1:
        raise RuntimeError(
            "The number of batches differs between epochs, and Lightning counts them only once, "
            "so it would skip some. Give the sampler equal_epochs=trainer.max_epochs, or more."
        )


@_unless_unknown
def _lightning_whole_epochs() -> int | None:
    """Return the calling Trainer's `max_epochs`, -1 for no limit, unless it cuts epochs short."""
    loop = _training_loop()
    if loop is None or repr(loop.trainer.limit_train_batches) != "1.0":
        return None
    return int(loop.trainer.max_epochs or -1)


def _training_loop() -> Any:
    return next((loop for _, loop in _callers(*_FIT_LOOPS) if loop.trainer.training), None)


def _callers(*modules: str) -> Iterator[tuple[str, Any]]:
    """Yield the name and `self` of each running method of these modules, innermost first."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__") in modules and "self" in frame.f_locals:
            yield frame.f_code.co_name, frame.f_locals["self"]
        frame = frame.f_back
