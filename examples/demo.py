"""Write a small image dataset as tar shards, and train on it, fully shuffled.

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
from torch.utils.data import DataLoader, DistributedSampler
from tqdm import tqdm

import wids

SHAPES = ["ellipse", "rectangle", "line"]
SAMPLES, EPOCHS = 6000, 4


def write_dataset(folder):
    rng = random.Random(0)
    with wids.ShardWriter(folder / "shapes-%03d.tar", maxcount=500) as writer:
        for number in tqdm(range(SAMPLES), "Writing", unit=" samples", disable=None):
            label = number * len(SHAPES) // SAMPLES  # sorted by class, so shuffling matters
            left, top, size = rng.randrange(12), rng.randrange(12), rng.randrange(12, 20)
            colour = tuple(int(255 * part) for part in colorsys.hsv_to_rgb(rng.random(), 0.6, 1))
            image = Image.new("RGB", (32, 32))
            draw = getattr(ImageDraw.Draw(image), SHAPES[label])
            draw((left, top, left + size, top + size), fill=colour, width=3)
            writer.write({"__key__": f"{number:06}", "jpg": image, "cls": label})


def train(descriptor):
    pipeline = [wids.decode("torchrgb"), wids.to_tuple("jpg cls")]
    dataset = wids.ShardListDataset(descriptor, transformations=pipeline)
    sampler = DistributedSampler(dataset, num_replicas=1, rank=0)
    loader = DataLoader(dataset, batch_size=64, sampler=sampler, num_workers=2)
    print(dataset)

    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, stride=2), nn.ReLU(), nn.Conv2d(8, 16, 3, stride=2), nn.ReLU()),
        *(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(16, len(SHAPES))),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        start, correct = time.perf_counter(), 0
        for images, labels in tqdm(loader, f"Epoch {epoch}", leave=False, disable=None):
            scores = model(images)
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, labels).backward()
            optimizer.step()
            correct += (scores.argmax(1) == labels).sum().item()
        rate = len(dataset) / (time.perf_counter() - start)
        print(f"epoch {epoch}: accuracy {correct / len(dataset):.0%}, {rate:,.0f} samples/s")


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)  # leaves cores for the workers
    descriptor = Path(sys.argv[1], "shardindex.json")
    if not descriptor.exists():
        write_dataset(descriptor.parent)
    train(descriptor)
