"""Pack whole documents into sequences of one length, with the bounds that attention needs.

    torchrun --nproc-per-node 4 examples/packed_tokens.py tokens.json --context 8192

Each sample needs an `.npy` of token ids. A document longer than the context keeps only its start.
"""

import argparse
from functools import partial

import numpy as np
import torch
from torch.nn.functional import pad
from torch.utils.data import DataLoader

import wids

IGNORED = -100


def collate(samples, context):
    documents = [torch.tensor(sample[".npy"][:context].astype(np.int64)) for sample in samples]
    tokens = torch.cat(documents)
    positions = torch.cat([torch.arange(len(document)) for document in documents])
    unused = (0, context - len(tokens))
    lengths = torch.tensor([0, *map(len, documents)])
    return {
        "input_ids": pad(tokens, unused),
        "position_ids": pad(positions, unused),
        # A document's first token must not be predicted from the document before it.
        "labels": pad(tokens.masked_fill(positions == 0, IGNORED), unused, value=IGNORED),
        "cu_seqlens": lengths.cumsum(0, dtype=torch.int32),
    }


def main():
    parser = argparse.ArgumentParser(description="Pack documents into sequences.")
    parser.add_argument("shards", help="a descriptor, folder or pattern, local or remote")
    parser.add_argument("--context", type=int, default=8192, help="tokens in a sequence")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()

    dataset = wids.ShardListDataset(args.shards)
    lengths = np.minimum(dataset.table("npy@length")["npy@length"], args.context)
    sampler = wids.BucketBatchSampler(dataset, sizes=lengths, max_size=args.context, pack=True)
    print(f"{len(sampler)} steps, {1 - sampler.padding:.1%} full")
    options = {"collate_fn": partial(collate, context=args.context), "num_workers": args.workers}
    for batch in DataLoader(dataset, batch_sampler=sampler, **options):
        documents = len(batch["cu_seqlens"]) - 1
        print("documents", documents, *batch["input_ids"].shape)  # Your training step goes here.


if __name__ == "__main__":
    main()
