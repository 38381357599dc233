"""A small dataset of images, and what tests note of its batches."""

import zlib

from pictures import PHOTO

import wids

COUNT = 46


def write_images(folder):
    with wids.ShardWriter(folder / "images-%d.tar", maxcount=12) as writer:
        for number in range(COUNT):
            image = PHOTO.resize((60 + number, 100 - number))
            writer.write({"__key__": f"{number:03}", "jpg": image, "cls": number})
    return folder / "shardindex.json"


def with_crops(descriptor, **options):
    decode = wids.decode("torchrgb8", crop=wids.RandomResizedCrop(16, flip=True))
    return wids.ShardListDataset(descriptor, transformations=decode, **options)


def noted(batch):
    """Each sample's label, and a checksum of its pixels."""
    pixels = [zlib.crc32(image.numpy()) for image in batch[".jpg"]]
    return [list(pair) for pair in zip(batch[".cls"].tolist(), pixels, strict=True)]


def labels(batches):
    return [label for batch in batches for label, _ in batch]
