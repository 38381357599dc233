"""Batch images by aspect ratio, each batch at one size of about the same area.

    torchrun --nproc-per-node 4 examples/aspect_buckets.py images.json --side 1024

Each sample needs an image and a `.txt` caption.
"""

import argparse

from torch.utils.data import DataLoader

import wids

IMAGE = "jpg;jpeg;png;webp"


def main():
    parser = argparse.ArgumentParser(description="Batch images by aspect ratio.")
    parser.add_argument("shards", help="a descriptor, folder or pattern, local or remote")
    parser.add_argument("--side", type=int, default=1024, help="of the square bucket, in pixels")
    parser.add_argument("--batch-size", type=int, default=32, help="for each rank")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()

    buckets = wids.AspectBuckets(area=args.side**2)
    transforms = [wids.decode("torchrgb8", crop=buckets), wids.to_tuple(f"{IMAGE} txt")]
    dataset = wids.ShardListDataset(args.shards, transformations=transforms)
    widths, heights = dataset.table(f"{IMAGE}@width {IMAGE}@height").columns
    labels = buckets.assign(widths, heights)

    sampler = wids.BucketBatchSampler(dataset, buckets=labels, batch_size=args.batch_size)
    print(f"{len(sampler)} steps, {1 - sampler.padding:.1%} full")
    for images, _captions in DataLoader(dataset, batch_sampler=sampler, num_workers=args.workers):
        print("images", *images.shape)  # Your training step goes here.


if __name__ == "__main__":
    main()
