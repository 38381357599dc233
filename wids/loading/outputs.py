"""A batch's arrays as tensors, or its tensors as arrays."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from wids.pytorch import require_torch

OUTPUTS = ("torch", "numpy")


def converter(output: str, pin_memory: bool) -> Callable[[Any], Any]:
    """The function that finishes a batch. Call this on the training loop's thread."""
    if output == "numpy":
        return _as_arrays
    torch = require_torch()
    if pin_memory and not torch.cuda.is_available():
        warnings.warn("pin_memory=True has no effect, since there is no CUDA device.", stacklevel=1)
        pin_memory = False
    device = torch.cuda.current_device() if pin_memory else None

    def as_tensor(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype.kind not in "biufc":
                return value
            if not (value.flags.c_contiguous and value.flags.writeable and value.dtype.isnative):
                value = value.astype(value.dtype.newbyteorder("="), order="C")
            value = torch.from_numpy(value)
        if device is None:
            return value
        # A new thread is on device 0, where pinning would give every rank a CUDA context.
        with torch.cuda.device(device):
            return value.pin_memory()

    return partial(_mapped, as_tensor, (np.ndarray, torch.Tensor))


def _as_arrays(batch: Any) -> Any:
    # Without torch in the process, no value can be a tensor.
    torch = sys.modules.get("torch")
    return _mapped(torch.Tensor.numpy, (torch.Tensor,), batch) if torch else batch


def _mapped(
    convert: Callable[[Any], Any], kinds: tuple[type, ...], value: Any, is_column: bool = False
) -> Any:
    """Convert the values of these kinds within dicts, tuples and lists."""
    if isinstance(value, kinds):
        return convert(value)
    within = partial(_mapped, convert, kinds, is_column=True)
    if type(value) is dict:
        return {name: within(each) for name, each in value.items()}
    if type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_make")):
        return getattr(value, "_make", tuple)(map(within, value))
    if type(value) is list:
        # Most columns hold text or JSON, which would take longer to walk than to read.
        held = set(map(type, value))
        if not is_column or any(issubclass(kind, (*kinds, tuple)) for kind in held):
            return list(map(within, value))
    return value
