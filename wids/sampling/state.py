"""The saved form of a sampler's progress. docs/distributed.md specifies it."""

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
class Identity:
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


def dump_state(identity: Identity, progress: Progress) -> dict[str, Any]:
    """Return a new dict of JSON types."""
    stages = [list(stage) for stage in progress.stages]
    return {"version": VERSION, **asdict(identity), "epoch": progress.epoch, "stages": stages}


def parse_state(state: object, identity: Identity, epoch_size: int) -> Progress:
    """Return the progress in `state`, or raise `SamplerStateError` with the reason."""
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
            f"{identity.order!r}. Use the same arguments, or start a new epoch with set_epoch."
        )

    stages = tuple(Stage(*stage) for stage in saved.stages)
    unread = epoch_size
    for ranks, ranks_per_node, used in stages:
        if ranks % ranks_per_node or (used - 1) * ranks >= unread:
            raise SamplerStateError(
                f"The sampler state is damaged: {ranks} ranks in nodes of {ranks_per_node} cannot "
                f"each have read {used:,} of {max(unread, 0):,} samples. Use another checkpoint."
            )
        unread -= used * ranks
    return Progress(saved.epoch, stages)
