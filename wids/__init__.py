"""Random access to WebDataset tar shards, local or remote."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wids.aspect_buckets import AspectBuckets as AspectBuckets
    from wids.codecs.decoder import decode as decode
    from wids.crops import CenterCrop as CenterCrop
    from wids.crops import RandomResizedCrop as RandomResizedCrop
    from wids.dataset import ShardListDataset as ShardListDataset
    from wids.display.preview import preview as preview
    from wids.display.summary import summarize as summarize
    from wids.errors import DescriptorError as DescriptorError
    from wids.errors import DownloadError as DownloadError
    from wids.errors import DuplicateMemberError as DuplicateMemberError
    from wids.errors import JoinError as JoinError
    from wids.errors import KeyLookupError as KeyLookupError
    from wids.errors import SampleError as SampleError
    from wids.errors import SamplerStateError as SamplerStateError
    from wids.errors import ShardError as ShardError
    from wids.errors import WidsError as WidsError
    from wids.jobs.derive import derive as derive
    from wids.jobs.export import export as export
    from wids.loading.loader import Loader as Loader
    from wids.member_file import MemberFile as MemberFile
    from wids.sampling.bucket_batches import BucketBatchSampler as BucketBatchSampler
    from wids.sampling.samplers import ChunkedSampler as ChunkedSampler
    from wids.sampling.samplers import DistributedChunkedSampler as DistributedChunkedSampler
    from wids.sampling.samplers import ShardedSampler as ShardedSampler
    from wids.sampling.trainer_mixin import TrainerMixin as TrainerMixin
    from wids.tar.reader import MMIndexedTar as MMIndexedTar
    from wids.transforms import to_tuple as to_tuple
    from wids.verification.verify import verify as verify
    from wids.writing.create import create_descriptor as create_descriptor
    from wids.writing.pack import pack as pack
    from wids.writing.update import update_descriptor as update_descriptor
    from wids.writing.writer import ShardWriter as ShardWriter

# Names load on first use, so that `import wids` does not import torch.
_HOMES = {
    "AspectBuckets": "aspect_buckets",
    "BucketBatchSampler": "sampling.bucket_batches",
    "CenterCrop": "crops",
    "ChunkedSampler": "sampling.samplers",
    "DescriptorError": "errors",
    "DistributedChunkedSampler": "sampling.samplers",
    "DownloadError": "errors",
    "DuplicateMemberError": "errors",
    "JoinError": "errors",
    "KeyLookupError": "errors",
    "Loader": "loading.loader",
    "MMIndexedTar": "tar.reader",
    "MemberFile": "member_file",
    "RandomResizedCrop": "crops",
    "SampleError": "errors",
    "SamplerStateError": "errors",
    "ShardError": "errors",
    "ShardListDataset": "dataset",
    "ShardWriter": "writing.writer",
    "ShardedSampler": "sampling.samplers",
    "TrainerMixin": "sampling.trainer_mixin",
    "WidsError": "errors",
    "create_descriptor": "writing.create",
    "decode": "codecs.decoder",
    "derive": "jobs.derive",
    "export": "jobs.export",
    "pack": "writing.pack",
    "preview": "display.preview",
    "summarize": "display.summary",
    "to_tuple": "transforms",
    "update_descriptor": "writing.update",
    "verify": "verification.verify",
}

__all__ = list(_HOMES)
__version__ = "1.1.0"


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'wids' has no attribute {name!r}")
    from wids.forking import delay_fork

    with delay_fork():
        value = globals()[name] = getattr(import_module(f"wids.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
