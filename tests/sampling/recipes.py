"""The recipes of the manual. As a script, it runs some of them as a rank of a job."""

import contextlib
import os
import re
import sys
from pathlib import Path

import numpy as np
from helpers import ROOT
from release_1_0.manual import MANUAL
from sampling.jobs import write_rank

SHARDS = [128] * 8
SIZES = np.arange(sum(SHARDS)) * 7 % 31 + 4
CRASH_STEP = 23


def recipes_of(page):
    """Return the code under each heading, and as "<heading>, planned" with its diff applied."""
    recipes = {}
    for section in (ROOT / page).read_text().split("\n## "):
        heading = section.partition("\n")[0]
        for code in re.findall(r"```python\n(.*?)```", section, re.DOTALL):
            assert heading not in recipes
            recipes[heading] = code
        for diff in re.findall(r"```diff\n(.*?)```", section, re.DOTALL):
            for hunk in diff.split("\n\n"):
                old, new = ("\n".join(re.findall(rf"^[{s}](.*)", hunk, re.M)) for s in "-+")
                assert old in code
                code = code.replace(old, new)
            recipes[f"{heading}, planned"] = code
    return recipes


FRAMEWORKS = recipes_of("docs/frameworks.md") | {
    f"{name}, 1.0": recipes_of(MANUAL / "distributed.md")[name]
    for name in ("Lightning", "Accelerate")
}


class Crash(Exception):
    pass


class Steps:
    """Notes the indices of each training step, and crashes the first run."""

    def __init__(self):
        self.runs = []

    def __call__(self, batch):
        if len(self.runs) == 1 and len(self.runs[0]) == CRASH_STEP:
            raise Crash
        self.runs[-1].append(batch["__index__"].tolist())

    def run_twice(self, code, make_names=dict, between=lambda: None):
        for _ in range(2):
            self.runs.append([])
            with contextlib.suppress(Crash):
                exec(code, {"train_step": self, "sizes": SIZES, **make_names()})
            between()
        return self.runs


def make_model(steps):
    """Return a model for the Hugging Face Trainer, which reports each step's indices."""
    import torch

    class Model(torch.nn.Linear):
        def forward(self, indices):
            steps({"__index__": indices})
            return {"loss": self.weight.sum()}

    return Model(1, 1, bias=False)


def collate(samples):
    import torch

    return {"indices": torch.tensor([sample["__index__"] for sample in samples])}


def make_module(steps):
    import lightning
    import torch

    class MyModule(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def training_step(self, batch):
            steps(batch)
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    return MyModule


def run_as_rank(folder, name):
    import torch

    def make_names():
        if name.startswith("Lightning"):
            return {"MyModule": make_module(steps)}
        model = make_model(steps)
        optimizer = torch.optim.SGD(model.parameters())
        return {"model": model, "optimizer": optimizer, "collate": collate}

    steps = Steps()
    os.chdir(folder / name)
    runs = steps.run_twice(FRAMEWORKS[name], make_names, torch.distributed.barrier)
    write_rank(torch.distributed.get_rank(), runs)
    torch.distributed.barrier()


if __name__ == "__main__":
    for name in sys.argv[2:]:
        run_as_rank(Path(sys.argv[1]), name)
