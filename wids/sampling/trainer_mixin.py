"""Our samplers under the Hugging Face `Trainer`, through its public hooks alone."""

import math
from collections.abc import Callable
from typing import Any

from wids.errors import SamplerStateError
from wids.pytorch import require_torch
from wids.sampling.base import RankedSampler
from wids.sampling.bucket_batches import BucketBatchSampler

# Its place in `TrainerState.stateful_callbacks`, which every checkpoint holds as JSON.
_STATE_KEY = "wids_sampler"


class TrainerMixin:
    """Give the Hugging Face `Trainer` a `sampler=` argument, which may be a batch sampler.

        class MyTrainer(wids.TrainerMixin, transformers.Trainer): ...

    The sampler alone divides the data among the ranks, so each node keeps to its shards. Its
    state goes into each checkpoint, and resuming reads none of the samples that it skips. As the
    `Trainer` finds its place from the step count, a checkpoint from other ranks is refused.
    """

    args: Any
    data_collator: Any
    add_callback: Callable[[object], None]

    def __init__(self, *args: Any, sampler: RankedSampler[Any], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._wids_callback = _SamplerCallback(sampler)
        self.add_callback(self._wids_callback)

    def get_train_dataloader(self) -> Any:
        """Return a loader over the sampler's dataset, which Accelerate has not prepared."""
        args, sampler = self.args, self._wids_callback.sampler
        batching: dict[str, Any] = {"batch_sampler": sampler}
        if not isinstance(sampler, BucketBatchSampler):
            batching = {
                "sampler": sampler,
                "batch_size": args.train_batch_size,
                "drop_last": args.dataloader_drop_last,
            }
        return require_torch().utils.data.DataLoader(
            sampler.dataset,
            collate_fn=self.data_collator,
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory,
            persistent_workers=args.dataloader_persistent_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            **batching,
        )

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """Make the sampler skip the batches done. Older `Trainer`s skip them without this hook."""
        self._wids_callback.skip(num_batches)
        return dataloader


class _SamplerCallback:
    """Sets the sampler's epoch, saves its state, and checks the state that comes back.

    It is a `TrainerCallback` in all but its class, so that wids need not import transformers.
    """

    def __init__(self, sampler: RankedSampler[Any]) -> None:
        self.sampler = sampler

    def __getattr__(self, name: str) -> Callable[..., None]:
        if not name.startswith("on_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: None

    def on_train_begin(
        self, args: Any, state: Any, control: Any, *, train_dataloader: Any, **others: Any
    ) -> None:
        sampler, epochs = self.sampler, math.ceil(state.num_train_epochs)
        if isinstance(sampler, BucketBatchSampler) and epochs > max(sampler.equal_epochs, 1):
            raise ValueError(
                "The number of batches differs between epochs, and the Trainer counts them only "
                f"once. Give the sampler equal_epochs={epochs}, or more."
            )
        self._batches = len(train_dataloader)
        self._items_per_batch = train_dataloader.batch_size or 1
        accumulated = args.gradient_accumulation_steps
        epoch, steps = divmod(state.global_step, math.ceil(self._batches / accumulated))
        self._next_epoch = epoch
        if (saved := state.stateful_callbacks.get(_STATE_KEY)) and not args.ignore_data_skip:
            self._check(saved, epoch, steps * accumulated)

    def on_epoch_begin(self, *args: Any, **others: Any) -> None:
        self._epoch = self._next_epoch
        self._next_epoch += 1
        self.sampler.set_epoch(self._epoch)

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        batches = round((state.epoch - self._epoch) * self._batches)
        state.stateful_callbacks[_STATE_KEY] = self._state_at(self._epoch, batches)

    def skip(self, batches: int) -> None:
        self.sampler.resume(self._state_at(self._epoch, batches))

    def _state_at(self, epoch: int, batches: int) -> dict[str, Any]:
        if batches == self._batches:
            return self.sampler.state_at(epoch + 1, 0)
        return self.sampler.state_at(epoch, batches * self._items_per_batch)

    def _check(self, saved: dict[str, Any], epoch: int, batches: int) -> None:
        """Refuse a checkpoint whose step count leads to another place than the one it saved."""
        if saved != (found := self._state_at(epoch, batches)):
            differences = {key: (saved.get(key), found[key]) for key in found}
            shown = "; ".join(
                f"{k} was {a}, now {b}" for k, (a, b) in differences.items() if a != b
            )
            raise SamplerStateError(
                f"The Trainer would not resume where the checkpoint stopped: {shown}. Use the same "
                "ranks, batch size, accumulation and sampler, or set ignore_data_skip=True to "
                "start an epoch afresh."
            )
