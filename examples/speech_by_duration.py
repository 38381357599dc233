"""Batch utterances by duration, so that every batch has about as many padded seconds.

    torchrun --nproc-per-node 4 examples/speech_by_duration.py speech.json --max-seconds 600

Each sample needs a `.flac` and a `.txt`, and all audio the same sample rate. Needs `wids[audio]`.
"""

import argparse

import pyarrow.compute as pc
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import wids


def collate(samples):
    waves = [torch.from_numpy(sample[".flac"][0]) for sample in samples]
    return {
        "audio": pad_sequence(waves, batch_first=True),
        "frames": torch.tensor([len(wave) for wave in waves]),
        "text": [sample[".txt"] for sample in samples],
    }


def main():
    parser = argparse.ArgumentParser(description="Batch utterances by duration.")
    parser.add_argument("shards", help="a descriptor, folder or pattern, local or remote")
    parser.add_argument("--max-seconds", type=float, default=600, help="in a batch, with padding")
    parser.add_argument("--longest", type=float, default=30, help="leave out longer utterances")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()

    dataset = wids.ShardListDataset(args.shards, transformations=wids.decode(also="flac"))
    seconds = dataset.table("flac@seconds")["flac@seconds"]
    usable = pc.less_equal(seconds, min(args.longest, args.max_seconds)).fill_null(False)
    dataset, seconds = dataset.select(usable), seconds.filter(usable)

    sampler = wids.BucketBatchSampler(dataset, sizes=seconds, max_size=args.max_seconds)
    print(f"{len(sampler)} steps, {sampler.padding:.1%} padding")
    options = {"collate_fn": collate, "num_workers": args.workers}
    for batch in DataLoader(dataset, batch_sampler=sampler, **options):
        print("audio", *batch["audio"].shape)  # Your training step goes here.


if __name__ == "__main__":
    main()
