"""One epoch for test_torchrun.py. Arguments: a descriptor, and a step to be killed at."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from sampling.jobs import write_rank

import wids

descriptor, fatal_step = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo")
dataset = wids.ShardListDataset(descriptor, transformations=[], remote="download")
dataset.add_transform(lambda sample: int(sample["__key__"]))
sampler = wids.ShardedSampler(dataset, window=2)
loader = torch.utils.data.DataLoader(dataset, 4, sampler=sampler, num_workers=2)
state = Path("state.json")
if state.exists():
    sampler.resume(json.loads(state.read_text()))

seen = []
for step, keys in enumerate(loader, start=1):
    dist.all_reduce(keys.sum())  # Like a gradient step, this needs a batch on every rank.
    seen += keys.tolist()
    write_rank(dist.get_rank(), seen)
    if step == fatal_step:
        if dist.get_rank() == 0:
            state.write_text(json.dumps(sampler.state_after(len(seen))))
        dist.barrier()
        # torchrun makes each rank the leader of a process group, which its workers are in.
        os.killpg(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()
