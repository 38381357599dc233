"""Lightning and Accelerate can lose or repeat samples without telling the sampler.

Neither has a hook for it, so a pass looks once, as it begins, at who is calling.
"""

import inspect
from collections.abc import Iterator
from typing import Any

from wids.sampling.share import Progress
from wids.sampling.world import World

_FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")


def check_accelerate(world: World) -> None:
    """Refuse a prepared loader that would divide a rank's samples among the ranks again."""
    for _, caller in _callers("accelerate.data_loader"):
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


def check_lightning(start: Progress, world: World, *, from_loader: bool) -> None:
    """Refuse the ways of resuming in mid-epoch after which a Trainer miscounts its batches."""
    loop = next((loop for _, loop in _callers(*_FIT_LOOPS)), None)
    if loop is None or not loop.trainer.training:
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


def _callers(*modules: str) -> Iterator[tuple[str, Any]]:
    """Yield the name and `self` of each running method of these modules, innermost first."""
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__") in modules and "self" in frame.f_locals:
            yield frame.f_code.co_name, frame.f_locals["self"]
        frame = frame.f_back
