"""Write images of mixed sizes as tar shards, and train on random crops of them, fully shuffled.

Usage: python examples/demo.py FOLDER
"""

import colorsys
import random
import sys
import time
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import nn
from tqdm import tqdm

import wids

SHAPES = ["ellipse", "rectangle", "line"]
SAMPLES, EPOCHS = 6000, 4


def write_dataset(folder):
    rng = random.Random(0)
    with wids.ShardWriter(folder / "shapes-%03d.tar", maxcount=500) as writer:
        for number in tqdm(range(SAMPLES), "Writing", unit=" samples", disable=None):
            label = number * len(SHAPES) // SAMPLES  # sorted by class, so shuffling matters
            width, height = rng.randrange(80, 130), rng.randrange(80, 130)
            size = rng.randrange(40, 60)
            left, top = rng.randrange(10, width - size - 10), rng.randrange(10, height - size - 10)
            colour = tuple(int(255 * part) for part in colorsys.hsv_to_rgb(rng.random(), 0.6, 1))
            image = Image.new("RGB", (width, height))
            draw = getattr(ImageDraw.Draw(image), SHAPES[label])
            draw((left, top, left + size, top + size), fill=colour, width=9)
            writer.write({"__key__": f"{number:06}", "jpg": image, "cls": label})


def train(descriptor):
    crop = wids.RandomResizedCrop(32, scale=(0.7, 1), flip=True)
    pipeline = [wids.decode("torchrgb8", crop=crop), wids.to_tuple("jpg cls")]
    dataset = wids.ShardListDataset(descriptor, transformations=pipeline)
    loader = wids.Loader(dataset, batch_size=64)
    print(dataset)

    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, stride=2), nn.ReLU(), nn.Conv2d(8, 16, 3, stride=2), nn.ReLU()),
        *(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(16, len(SHAPES))),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(EPOCHS):
        loader.set_epoch(epoch)
        start, correct = time.perf_counter(), 0
        for images, labels in tqdm(loader, f"Epoch {epoch}", leave=False, disable=None):
            scores = model(images / 255)  # uint8 until here, which is a quarter of the bytes
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, labels).backward()
            optimizer.step()
            correct += (scores.argmax(1) == labels).sum().item()
        rate = len(dataset) / (time.perf_counter() - start)
        print(f"epoch {epoch}: accuracy {correct / len(dataset):.0%}, {rate:,.0f} samples/s")


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)  # leaves cores for the loader's threads
    descriptor = Path(sys.argv[1], "shardindex.json")
    if not descriptor.exists():
        write_dataset(descriptor.parent)
    train(descriptor)
