"""The Python blocks of docs/distributed.md. As a script, it runs one as a rank of a job."""

import contextlib
import re
import sys

from helpers import ROOT
from sampling.jobs import write_rank

PAGE = (ROOT / "docs/distributed.md").read_text()
BLOCKS = {
    section.partition("\n")[0]: code
    for section in PAGE.split("\n## ")
    for code in re.findall(r"```python\n(.*?)```", section, re.DOTALL)
}
CRASH_STEP = 23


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

    def run_twice(self, heading, **names):
        for _ in range(2):
            self.runs.append([])
            with contextlib.suppress(Crash):
                exec(BLOCKS[heading], {"train_step": self, **names})
        return self.runs


def lightning_rank():
    import lightning
    import torch

    steps = Steps()

    class MyModule(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def training_step(self, batch):
            steps(batch)
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    runs = steps.run_twice("Lightning", MyModule=MyModule)
    write_rank(torch.distributed.get_rank(), runs)
    torch.distributed.barrier()


def accelerate_rank():
    import torch

    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters())
    runs = Steps().run_twice("Accelerate", model=model, optimizer=optimizer)
    write_rank(torch.distributed.get_rank(), runs)
    torch.distributed.barrier()


if __name__ == "__main__":
    {"Lightning": lightning_rank, "Accelerate": accelerate_rank}[sys.argv[1]]()
