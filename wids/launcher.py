"""What torch's process group, or a launcher such as torchrun, says about this process."""

import os
import sys


def launched() -> tuple[int, int | None]:
    """The number of ranks in the job, and this process's rank if that is known."""
    # A program that has a process group has imported this module.
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        return group.get_world_size(), group.get_rank()
    return launcher_variable("WORLD_SIZE") or 1, launcher_variable("RANK")


def launcher_variable(name: str) -> int | None:
    text = os.environ.get(name)
    if text and not text.isdecimal():
        raise ValueError(f"The environment variable {name} must be a whole number, not {text!r}.")
    return int(text) if text else None
