"""The one place that imports torch. Without torch, the base classes are plain stand-ins.

Importing torch takes seconds, so `import wids` and the command line stay clear of this module.
"""

from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Generic, TypeVar

__all__ = [
    "HAS_TORCH",
    "ConcatDataset",
    "Dataset",
    "DistributedSampler",
    "Sampler",
    "Subset",
    "require_torch",
]

HAS_TORCH = find_spec("torch") is not None

if TYPE_CHECKING or HAS_TORCH:
    from torch.utils.data import ConcatDataset, Dataset, DistributedSampler, Sampler, Subset
else:
    _Item = TypeVar("_Item")

    class Dataset(Generic[_Item]):
        pass

    class ConcatDataset(Dataset[_Item]):
        pass

    class Subset(Dataset[_Item]):
        pass

    class Sampler(Generic[_Item]):
        pass

    class DistributedSampler(Sampler[_Item]):
        pass


def require_torch() -> ModuleType:
    """Return the torch module, or raise `ModuleNotFoundError`."""
    import torch

    return torch
