"""One side of the loader benchmarks, in a process of its own.

It reads a number of seconds from each line of its input, and answers with samples a second.
"""

import io
import json
import os
import random
import sys
import tarfile
import threading
import time
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

CORES = len(os.sched_getaffinity(0))
READ_AHEAD = 2 * CORES + 2
"""No side holds more batches than this."""
SIDE = 224
ENDLESS = 5_000_000
"""Samples in an epoch, so that no side is timed while it starts a new one."""


def _shards(folder):
    return sorted(map(str, Path(folder).glob("*.tar")))


def spin(steps):
    total = 0
    for step in range(steps):
        total += step % 7
    return total


def _dataset(folder, crop, python_steps=0):
    import wids

    def in_python(sample):
        spin(python_steps)
        return sample

    if crop:
        decode = wids.decode("torchrgb8", crop=wids.RandomResizedCrop(SIDE, flip=True))
        pipeline = [decode, *[in_python] * bool(python_steps), wids.to_tuple("jpg;ppm cls")]
    else:
        pipeline = [wids.decode(), wids.to_tuple("txt json cls")]
    return wids.ShardListDataset(_shards(folder), transformations=pipeline)


def _in_workers(ds, batch_size):
    from torch.utils.data import DataLoader

    import wids

    sampler = wids.ShardedSampler(ds, num_samples=ENDLESS)
    return DataLoader(ds, batch_size, sampler=sampler, num_workers=CORES)


def loader(folder, batch_size, threads=None, crop=True, python_steps=0):
    import wids

    ds = _dataset(folder, crop, python_steps)
    sampler = wids.ShardedSampler(ds, num_samples=ENDLESS)
    return wids.Loader(ds, batch_size, sampler=sampler, threads=threads)


def dataloader(folder, batch_size, crop=True, python_steps=0):
    return _in_workers(_dataset(folder, crop, python_steps), batch_size)


def pillow(folder, batch_size):
    """What torchvision's transforms do to a PIL image."""
    import runpy

    import torch

    import wids

    # This side's wids is 1.0.0, so the boxes come from the file.
    crops = runpy.run_path(Path(__file__).parent.parent / "wids" / "crops.py")
    crop = crops["RandomResizedCrop"](SIDE, flip=True)

    def transform(sample):
        box, size, flip = crop.cut(*sample[".jpg"].size, random.random)
        image = sample[".jpg"].crop(box).resize(size, Image.BILINEAR)
        image = image.transpose(Image.FLIP_LEFT_RIGHT) if flip else image
        return torch.from_numpy(np.array(image)).permute(2, 0, 1), sample[".cls"]

    ds = wids.ShardListDataset(_shards(folder), transformations=["PIL", transform])
    return _in_workers(ds, batch_size)


def dali(folder, batch_size):
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=batch_size, num_threads=CORES, device_id=None)
    def pipeline():
        jpegs, labels = fn.readers.webdataset(
            paths=_shards(folder), ext=["jpg", "cls"], random_shuffle=True, initial_fill=256
        )
        images = fn.decoders.image_random_crop(
            jpegs, device="cpu", random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3]
        )
        images = fn.resize(
            images, size=[SIDE, SIDE], interp_type=types.INTERP_LINEAR, antialias=True
        )
        return fn.flip(images, horizontal=fn.random.coin_flip()), labels

    built = pipeline()
    built.build()
    while True:
        yield built.run()


def _write_beton(folder, path):
    """FFCV would encode each image again, so its field is made to store the bytes as they are."""
    from ffcv.fields import IntField, RGBImageField
    from ffcv.fields.rgb_image import IMAGE_MODES
    from ffcv.writer import DatasetWriter

    def store_jpeg(destination, data, malloc):
        destination["mode"] = IMAGE_MODES["jpg"]
        destination["width"], destination["height"] = Image.open(io.BytesIO(data)).size
        destination["data_ptr"], storage = malloc(len(data))
        storage[:] = np.frombuffer(data, np.uint8)

    samples, field = [], RGBImageField(write_mode="raw")
    for shard in _shards(folder):
        with tarfile.open(shard) as tar:
            for member in tar:
                if member.name.endswith(".jpg"):
                    samples.append((tar.extractfile(member).read(), 0))
                    field.encode = store_jpeg
                elif member.name.endswith(".ppm"):
                    data = io.BytesIO(tar.extractfile(member).read())
                    samples.append((np.array(Image.open(data)), 0))
    partial = path.with_suffix(".partial")
    DatasetWriter(str(partial), {"image": field, "label": IntField()}).from_indexed_dataset(samples)
    partial.rename(path)


def ffcv(folder, batch_size):
    """Its decoder resizes with OpenCV's `INTER_AREA`."""
    from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.reader import Reader
    from ffcv.transforms import RandomHorizontalFlip, ToTensor, ToTorchImage

    if not (path := Path(folder, "ffcv.beton")).exists():
        _write_beton(folder, path)
    decoder = RandomResizedCropRGBImageDecoder((SIDE, SIDE))
    return Loader(
        str(path),
        batch_size,
        num_workers=CORES,
        order=OrderOption.RANDOM,
        indices=np.arange(ENDLESS, dtype=np.uint64) % Reader(str(path)).num_samples,
        pipelines={
            "image": [decoder, RandomHorizontalFlip(), ToTensor(), ToTorchImage()],
            "label": [IntDecoder(), ToTensor()],
        },
    )


def _rate(batches, batch_size, seconds):
    def take(count):
        return sum(1 for _ in islice(batches, count))

    # The first of these were read ahead while it was another side's turn.
    take(READ_AHEAD + 2)
    began, count = time.perf_counter(), 0
    while (took := time.perf_counter() - began) < seconds:
        count += take(CORES)  # workers finish their batches together
    time.sleep(READ_AHEAD * took / count)  # so that reading ahead is over before the next turn
    return count * batch_size / took


def _again_and_again(epoch):
    while True:
        yield from epoch


def _exit_with(failure):
    """FFCV would wait for ever for a thread that has died."""
    threading.__excepthook__(failure)
    os._exit(1)


if __name__ == "__main__":
    threading.excepthook = _exit_with
    answers, sys.stdout = sys.stdout, sys.stderr
    options = json.loads(sys.argv[2])
    stream = _again_and_again(globals()[sys.argv[1]](**options))
    for line in sys.stdin:
        print(_rate(stream, options["batch_size"], float(line)), file=answers, flush=True)
    stream.close()
