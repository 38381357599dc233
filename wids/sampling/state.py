"""The saved form of a sampler's progress. docs/distributed.md specifies it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from wids.errors import SamplerStateError
from wids.sampling.checks import MAX_EPOCH, MAX_RANKS, MAX_SAMPLES
from wids.sampling.share import Progress, Stage

VERSION = 1
MAX_STAGES = 10_000

_Text = Annotated[str, Meta(max_length=1000)]
_Count = Annotated[int, Meta(ge=0, le=MAX_SAMPLES)]
_Used = Annotated[int, Meta(ge=1, le=MAX_SAMPLES)]
_Ranks = Annotated[int, Meta(ge=1, le=MAX_RANKS)]


@dataclass(frozen=True)
class OrderIdentity:
    """All that decides the order of an epoch. Progress means nothing under another identity."""

    samples: int
    dataset: str | None
    order: str


class _Versioned(msgspec.Struct):
    version: _Count


class _State(_Versioned, forbid_unknown_fields=True):
    samples: _Count
    dataset: _Text | None
    order: _Text
    epoch: Annotated[int, Meta(ge=0, le=MAX_EPOCH)]
    stages: Annotated[list[tuple[_Ranks, _Ranks, _Used]], Meta(max_length=MAX_STAGES)]
    batches: _Count | None = None


def dump_state(identity: OrderIdentity, progress: Progress, *, planned: bool) -> dict[str, Any]:
    """Return a new dict of JSON types."""
    stages = [list(stage) for stage in progress.stages]
    state = {"version": VERSION, **asdict(identity), "epoch": progress.epoch, "stages": stages}
    return state | {"batches": progress.size} if planned else state


def parse_state(state: object, identity: OrderIdentity, sizes: Callable[[int], range]) -> Progress:
    """Return the progress in `state`, or raise `SamplerStateError` with the reason.

    `sizes(epoch)` gives the numbers of positions that an epoch may have.
    """
    try:
        version = msgspec.convert(state, _Versioned).version
        if version != VERSION:
            raise SamplerStateError(
                f"The sampler state has version {version}, and this wids reads version {VERSION}. "
                "Resume with the wids that saved it."
            )
        saved = msgspec.convert(state, _State)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise SamplerStateError(
            f"This is not a sampler state: {error}. Pass the dict that state_after returned."
        ) from error

    if (saved.samples, saved.dataset) != (identity.samples, identity.dataset):
        raise SamplerStateError(
            f"The sampler state is for another dataset: {saved.samples:,} samples with fingerprint "
            f"{saved.dataset!r}, where this one has {identity.samples:,} and {identity.dataset!r}. "
            "Use the same shards in the same order, or start a new epoch with set_epoch."
        )
    if saved.order != identity.order:
        raise SamplerStateError(
            f"The sampler state is for the order {saved.order!r}, but this sampler's is "
            f"{identity.order!r}. Use the same arguments and columns, or start a new epoch with "
            "set_epoch."
        )

    stages = tuple(Stage(*stage) for stage in saved.stages)
    if not stages:
        return Progress(saved.epoch)
    possible = sizes(saved.epoch)
    size = possible.start if saved.batches is None and len(possible) == 1 else saved.batches
    if size is None or size not in possible:
        raise SamplerStateError(
            f"The sampler state is damaged: epoch {saved.epoch} cannot have {size} batches. "
            "Use another checkpoint."
        )
    unread = size
    for ranks, ranks_per_node, used in stages:
        if ranks % ranks_per_node or (used - 1) * ranks >= unread:
            raise SamplerStateError(
                f"The sampler state is damaged: {ranks} ranks in nodes of {ranks_per_node} cannot "
                f"each have read {used:,} of {max(unread, 0):,} samples. Use another checkpoint."
            )
        unread -= used * ranks
    return Progress(saved.epoch, stages, size)
