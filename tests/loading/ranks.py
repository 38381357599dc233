"""Training runs for the tests. As a script, it is one rank of a job that stops and resumes."""

import sys
from pathlib import Path

import torch
from loading.samples import noted, with_crops
from sampling.jobs import write_rank

import wids

STOP_STEP = 8


def fit(folder, loader, start=None, validation=None, saving=None, **options):
    """Train with Lightning to the end of epoch 2, and return the batches seen."""
    import lightning

    steps = []

    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def training_step(self, batch):
            steps.append(noted(batch))
            return self.weight.sum()

        def validation_step(self, batch):
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    checkpoint = lightning.pytorch.callbacks.ModelCheckpoint
    trainer = lightning.Trainer(
        max_epochs=3,
        accelerator="cpu",
        callbacks=[checkpoint(folder, "{step}", save_top_k=-1, **saving or {})],
        limit_val_batches=int(validation is not None),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    trainer.fit(Recorder(), loader, validation, ckpt_path=start and folder / f"step={start}.ckpt")
    return steps


def by_hand(ds, state, threads):
    loader, steps, saved = wids.Loader(ds, 4, threads=threads), [], None
    if state:
        loader.load_state_dict(state)
    for _ in range(loader.epoch, 3):
        for batch in loader:
            torch.distributed.all_reduce(torch.ones(1))
            steps.append(noted(batch))
            if len(steps) == STOP_STEP:
                saved = loader.state_dict()
    return steps, saved


if __name__ == "__main__":
    dataset = with_crops(sys.argv[1])
    options = {"strategy": "ddp", "devices": 2, "saving": {"every_n_train_steps": STOP_STEP}}
    runs = [
        fit(Path.cwd(), wids.Loader(dataset, 4), start, **options) for start in (None, STOP_STEP)
    ]
    whole, state = by_hand(dataset, None, threads=3)
    states = [state]
    torch.distributed.broadcast_object_list(states)
    rest, _ = by_hand(dataset, states[0], threads=1)
    write_rank(torch.distributed.get_rank(), {"lightning": runs, "by hand": [whole, rest]})
    torch.distributed.barrier()
