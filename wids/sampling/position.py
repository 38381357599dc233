"""Where a sampler's next pass starts, as `set_epoch`, `resume`, frameworks and passes move it."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import length_hint
from typing import Any

from wids.sampling import frameworks
from wids.sampling.epochs import Epochs
from wids.sampling.share import Progress, Share

_LOADER_RESTORES_LATE = (
    " A StatefulDataLoader restores the sampler only when you iterate over it, and sampler.epoch "
    "is out of date until then. Save your loop's epoch in the checkpoint, and start from that."
)


@dataclass
class Cursor:
    """How far a pass has come."""

    share: Share
    read_ahead: frameworks.LoaderBacklog
    resumed_from: Progress | None
    """What `resume` had chosen, if this pass took it up with no call of `set_epoch`."""
    block: Iterator[int] = field(default_factory=lambda: iter(()))
    computed: int = 0

    @property
    def yielded(self) -> int:
        return self.computed - length_hint(self.block)


class Position:
    """All of a sampler that changes as it is used."""

    def __init__(self, epochs: Epochs[Any, Any], *, shuffled: bool) -> None:
        self.epochs = epochs
        self._shuffled = shuffled
        self._next = Progress(0)
        self._last: Cursor | None = None
        # What has chosen `_next` since the last pass began: `set_epoch`, `resume`, or its end.
        self._epoch_was_set = False
        self._resumed = False
        self._moved_on = False
        # What `set_epoch` chose before `resume`. A StatefulDataLoader restores in that order.
        self._overruled_epoch: int | None = None
        # Fabric's or Accelerate's count of passes: now, and with the epoch at the last pass.
        self._wrapper_count: int | None = None
        self._last_counted = (0, 0)

    @property
    def upcoming(self) -> Progress:
        """Where the next pass would start."""
        last = self._last
        # Workers can reach the end of a short pass while the loop only looks at its first batch.
        if last and last.resumed_from and last.read_ahead.batches:
            return last.resumed_from
        return self._next

    @property
    def handed_out(self) -> int:
        """How many batches of the last pass have reached the training loop."""
        if self._last is None or self._epoch_has_changed():
            return 0
        return max(self._last.yielded - self._last.read_ahead.batches, 0)

    def set_epoch(self, epoch: int) -> None:
        if frameworks.wrapper_is_counting():
            self._wrapper_count = epoch
        else:
            self._choose(epoch)

    def resume(self, progress: Progress) -> None:
        self._overruled_epoch = self.upcoming.epoch if self._epoch_was_set else None
        self._next, self._last = progress, None
        self._epoch_was_set = self._moved_on = False
        self._resumed = True

    def state_after(self, consumed: int) -> dict[str, Any]:
        # Between `set_epoch` and the first batch, 0 can only mean the start of the new epoch.
        if self._last is None or (consumed == 0 and self._epoch_has_changed()):
            share = self.epochs.share(self._next)
        else:
            share = self._last.share
        return self.epochs.state_after(share, consumed)

    def expect_pass(self) -> None:
        """Let go of an earlier epoch's pass, so that states now describe the coming one."""
        self._settle()
        if self._last is not None and self._last.share.epoch != self.upcoming.epoch:
            self._last = None

    def begin(self, loaded: Progress | None = None) -> Cursor:
        """Start a pass, from where a StatefulDataLoader had come if `loaded` is given."""
        self._settle()
        if (epoch := frameworks.lightning_epoch()) is not None:
            self._choose(epoch)
        count = self._follow_wrapper(restoring=loaded is not None)
        chosen = self.upcoming.epoch if self._epoch_was_set else self._overruled_epoch
        if loaded:
            _refuse_replay(chosen, loaded, _LOADER_RESTORES_LATE)
        else:
            frameworks.check_stateful_loader(epoch_is_known=self._epoch_was_set or self._resumed)
        restoring = frameworks.restoring()
        if restoring and restoring.drops_pass:
            return self._begin_dropped(loaded, chosen)
        if loaded and chosen is not None and chosen > loaded.epoch:
            if restoring and restoring.skips_batches:
                raise RuntimeError(
                    "With snapshot_every_n_steps, the restored loader would skip the first batches "
                    f"of epoch {chosen}. Finish epoch {loaded.epoch} first."
                )
            loaded, self._next = None, Progress(chosen)
        start = loaded or self._next
        share = self.epochs.share(start)
        self._check_frameworks(start, share, from_loader=loaded is not None)
        if loaded:
            # An empty pass may never be read, so move on now. The position stays out of `_next`:
            # frameworks expect a restored loader to keep the length of a whole epoch.
            self._next = Progress(loaded.epoch if len(share) else loaded.epoch + 1)
        elif self._shuffled and not (self._epoch_was_set or self._resumed):
            self._warn_of_unset_epoch(share)
        if count is not None:
            self._last_counted = count, share.epoch
        trial = start if self._resumed and not (self._epoch_was_set or loaded) else None
        self._last = Cursor(share, frameworks.LoaderBacklog(frameworks.calling_loader()), trial)
        self._epoch_was_set = self._resumed = self._moved_on = False
        self._overruled_epoch = None
        return self._last

    def finish(self, cursor: Cursor) -> None:
        """Move on to the next epoch, unless something else has chosen the next pass."""
        if self._last is cursor and not self._epoch_was_set:
            self._next, self._moved_on = Progress(cursor.share.epoch + 1), True

    def _begin_dropped(self, loaded: Progress | None, chosen: int | None) -> Cursor:
        """Start a pass that the loader will drop, and choose the one that takes its place.

        Workers may read all of the dropped pass, so it must not move the position.
        """
        share = self.epochs.share(loaded or self._next)
        if loaded:
            # A loop that goes back into the ended epoch gets an empty pass, as after `resume`.
            ended = share.progress_at(share.most_steps)
            self.resume(ended if chosen == loaded.epoch else Progress(loaded.epoch + 1))
            if chosen is not None:
                self._choose(chosen)
        return Cursor(share, frameworks.LoaderBacklog(), None)

    def _settle(self) -> None:
        """Decide for good whether the last pass used up the position that `resume` chose."""
        if self._last and self._last.resumed_from:
            if self.upcoming is self._last.resumed_from:
                self._next, self._resumed, self._moved_on = self._last.resumed_from, True, False
            self._last.resumed_from = None

    def _choose(self, epoch: int) -> None:
        self._settle()
        if self._resumed:
            _refuse_replay(epoch, self._next)
        if epoch != self.upcoming.epoch:
            self._next = Progress(epoch)
        self._epoch_was_set, self._moved_on = True, False

    def _epoch_has_changed(self) -> bool:
        last = self._last
        return last is not None and self._epoch_was_set and self.upcoming.epoch != last.share.epoch

    def _follow_wrapper(self, *, restoring: bool) -> int | None:
        """Advance as a wrapped loader's count does, from whichever epoch the user last chose."""
        if not frameworks.wrapper_is_counting():
            return None
        if (count := frameworks.accelerate_count()) is None:
            count = self._wrapper_count
        last_count, last_epoch = self._last_counted
        chosen = self._epoch_was_set or self._resumed or restoring
        if count is not None and count != last_count and not chosen:
            self._choose(max(last_epoch + count - last_count, 0))
        return count

    def _check_frameworks(self, start: Progress, share: Share, *, from_loader: bool) -> None:
        """Refuse a pass in which the calling framework would lose or repeat samples."""
        frameworks.check_accelerate(share.world)
        frameworks.check_lightning(start, share.world, from_loader=from_loader)
        frameworks.check_lightning_length(share.epoch, lambda at: self.epochs.size(Progress(at)))

    def _warn_of_unset_epoch(self, share: Share) -> None:
        if self._moved_on and share.world.ranks > 1:
            problem = (
                "This sampler moved on to the next epoch by itself. If one rank makes a pass that "
                "the others do not, they will disagree on the epoch, and lose and repeat samples."
            )
        elif self._last and self._last.share.epoch == share.epoch:
            if self._last.yielded <= max(len(self._last.share) // 2, 1):
                return
            problem = "The last pass stopped short of its end, so this one repeats its order."
        else:
            return
        warnings.warn(f"{problem} Call sampler.set_epoch(epoch) before each epoch.", stacklevel=1)


def _refuse_replay(epoch: int | None, restored: Progress, advice: str = "") -> None:
    if epoch is not None and epoch < restored.epoch:
        raise ValueError(
            f"set_epoch({epoch}) would replay an epoch: the restored state is in epoch "
            f"{restored.epoch}. Start the loop there.{advice}"
        )
