"""The saved form of a loader's place. docs/loader.md specifies it."""

from typing import Annotated, Any

import msgspec

from wids.errors import SamplerStateError
from wids.sampling.checks import MAX_EPOCH, MAX_SAMPLES

VERSION = 1


class LoaderState(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    version: int = VERSION
    epoch: Annotated[int, msgspec.Meta(ge=0, le=MAX_EPOCH)]
    batches: Annotated[int, msgspec.Meta(ge=0, le=MAX_SAMPLES)]
    """How many each rank has handed out in this epoch."""
    sampler: dict[str, Any]

    @classmethod
    def parse(cls, saved: object) -> "LoaderState":
        if isinstance(saved, dict) and saved.get("version", VERSION) != VERSION:
            raise SamplerStateError(
                f"The loader's state has version {saved['version']!r}, and this wids reads version "
                f"{VERSION}. Resume with the wids that saved it."
            )
        try:
            state = msgspec.convert(saved, cls)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise SamplerStateError(
                f"This is not a loader's state: {error}. Pass the dict that Loader.state_dict "
                "returned. A sampler's own state goes to loader.sampler.resume."
            ) from error
        if state.sampler.get("epoch", state.epoch) != state.epoch:
            raise SamplerStateError("The loader's state is damaged: it names two epochs.")
        return state

    def as_dict(self) -> dict[str, Any]:
        saved: dict[str, Any] = msgspec.to_builtins(self)
        return saved
