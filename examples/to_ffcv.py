"""Convert ImageNet-style shards to an FFCV file.

Usage: python examples/to_ffcv.py "imagenet/train-*.tar" train.beton
"""

import sys

from ffcv.fields import IntField, RGBImageField
from ffcv.writer import DatasetWriter

import wids

if __name__ == "__main__":
    shards, output = sys.argv[1:]
    dataset = wids.ShardListDataset(
        shards, transformations=[wids.decode("rgb8"), wids.to_tuple("jpg;png;jpeg cls")]
    )
    # FFCV waits for ever if one of its workers fails, so find samples that lack a field first.
    complete = dataset.having("jpg;png;jpeg cls")
    if len(complete) < len(dataset):
        lacking = len(dataset) - len(complete)
        sys.exit(f"{lacking} samples lack an image or a label. `widsindex verify` lists them.")
    fields = {"image": RGBImageField(write_mode="jpg", max_resolution=256), "label": IntField()}
    DatasetWriter(output, fields).from_indexed_dataset(dataset)
