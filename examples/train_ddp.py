"""Train a small image classifier with DDP, saving checkpoints in mid-epoch.

    torchrun --nproc-per-node 4 examples/train_ddp.py train.json --classes 1000

Each sample needs an image and a `.cls` label. Stop the job at any time and run the command again,
on any number of ranks: it goes on with the samples that the last checkpoint had not seen.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

import wids

IMAGE_SIDE = 64


def parse_arguments():
    parser = argparse.ArgumentParser(description="Train an image classifier with DDP.")
    parser.add_argument("shards", help="a descriptor, folder or pattern, local or remote")
    parser.add_argument("--classes", type=int, required=True)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=64, help="for each rank")
    parser.add_argument("--workers", type=int, default=4, help="for each rank")
    parser.add_argument(
        "--checkpoint", type=Path, default="checkpoint.pt", help="a path that all nodes can read"
    )
    parser.add_argument("--save-every", type=int, default=1000, help="in steps")
    return parser.parse_args()


def to_tensors(pair):
    image, label = pair
    pixels = np.array(image.convert("RGB").resize((IMAGE_SIDE, IMAGE_SIDE)))
    return torch.from_numpy(pixels).permute(2, 0, 1) / 255, label


def make_model(classes):
    return nn.Sequential(
        nn.Conv2d(3, 32, 5, stride=2),
        nn.ReLU(),
        nn.Conv2d(32, 64, 5, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, classes),
    )


def save(path, model, optimizer, sampler_state):
    """Write the checkpoint whole or not at all. The sampler's state is the same on every rank."""
    if dist.get_rank() == 0:
        parts = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_suffix(".tmp")
        torch.save({**parts, "sampler": sampler_state}, temporary)
        temporary.replace(path)


def main():
    args = parse_arguments()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    dataset = wids.ShardListDataset(args.shards)
    dataset.add_transform(wids.to_tuple("jpg;jpeg;png;webp cls"))
    dataset.add_transform(to_tensors)
    sampler = wids.ShardedSampler(dataset)
    loader = DataLoader(dataset, args.batch_size, sampler=sampler, num_workers=args.workers)
    model = nn.parallel.DistributedDataParallel(make_model(args.classes).to(device))
    optimizer = torch.optim.AdamW(model.parameters())

    if args.checkpoint.exists():
        checkpoint = torch.load(args.checkpoint, map_location="cpu", weights_only=True)
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        sampler.resume(checkpoint["sampler"])

    for epoch in range(sampler.epoch, args.epochs):
        sampler.set_epoch(epoch)
        consumed = 0
        for step, (images, labels) in enumerate(loader, start=1):
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            consumed += len(labels)
            if step % args.save_every == 0:
                save(args.checkpoint, model, optimizer, sampler.state_after(consumed))
        save(args.checkpoint, model, optimizer, sampler.state_after(consumed))
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: {consumed} samples on each rank", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
