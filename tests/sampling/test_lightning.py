"""Resuming a real Trainer from every kind of checkpoint that it writes."""

import sys
from contextlib import contextmanager

import pytest
from sampling.listing import Listing, joined

import wids

torch = pytest.importorskip("torch")
lightning = pytest.importorskip("lightning")
stateful = pytest.importorskip("torchdata.stateful_dataloader")

pytestmark = pytest.mark.filterwarnings("ignore")
DATASET = Listing([5] * 4)
BATCH = 4


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.seen = []

    def training_step(self, batch):
        self.seen += batch.tolist()
        return self.weight.sum()

    def validation_step(self, batch):
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit(folder, loader_class, workers=0, *, sampler=None, start=None, validate=False, **saving):
    """Train to the end of epoch 2, and return the samples seen."""
    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, **saving)
    trainer = lightning.Trainer(
        max_epochs=3,
        accelerator="cpu",
        callbacks=[saver],
        limit_val_batches=int(validate),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    sampler = wids.ShardedSampler(DATASET) if sampler is None else sampler
    model = Recorder()
    batching = {"sampler": sampler, "batch_size": BATCH}
    if isinstance(sampler, wids.BucketBatchSampler | torch.utils.data.BatchSampler):
        batching = {"batch_sampler": sampler}
    loader = loader_class(DATASET, num_workers=workers, **batching)
    trainer.fit(
        model,
        loader,
        torch.utils.data.DataLoader(DATASET, BATCH, sampler=wids.ShardedSampler(DATASET)),
        ckpt_path=start and folder / f"step={start}.ckpt",
    )
    # Lightning leaves a StatefulDataLoader's workers to the garbage collector, in a later test.
    loader._iterator = None
    return model.seen


@contextmanager
def refused(message):
    with pytest.raises(RuntimeError) as caught:
        yield
    # When a loader fails to start, Lightning's clean-up raises an error of its own on top.
    assert message in f"{caught.value} {caught.value.__context__}"


def three_epochs():
    sampler = wids.ShardedSampler(DATASET)
    return joined(sampler for _ in range(3))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize(
    "loader_class, saving, steps",
    [
        (stateful.StatefulDataLoader, {"every_n_train_steps": 1}, [7, 10]),
        (stateful.StatefulDataLoader, {}, [10]),
        (torch.utils.data.DataLoader, {"every_n_train_steps": 5}, [10]),
        (torch.utils.data.DataLoader, {}, [10]),
    ],
)
def test_a_trainer_resumes_exactly(tmp_path, loader_class, saving, steps, validate, workers):
    expected = three_epochs()
    assert fit(tmp_path, loader_class, workers, validate=validate, **saving) == expected
    for step in steps:
        rest = fit(tmp_path, loader_class, workers, validate=validate, start=step, **saving)
        assert rest == expected[step * BATCH :]


@pytest.mark.parametrize("workers", [0, 1])
def test_torchs_batch_sampler_resumes_exactly(tmp_path, workers):
    def run(start=None):
        sampler = torch.utils.data.BatchSampler(wids.ShardedSampler(DATASET), BATCH, False)
        options = {"sampler": sampler, "start": start, "every_n_train_steps": 1}
        return fit(tmp_path, stateful.StatefulDataLoader, workers, **options)

    assert run() == three_epochs()
    for step in (7, 10):
        assert run(step) == three_epochs()[step * BATCH :]


def test_a_plain_loader_cannot_resume_in_mid_epoch(tmp_path):
    fit(tmp_path, torch.utils.data.DataLoader, every_n_train_steps=7)
    with refused("repeat the start of that epoch"):
        fit(tmp_path, torch.utils.data.DataLoader, start=7)


def test_resume_by_hand_is_refused(tmp_path):
    sampler = wids.ShardedSampler(DATASET)
    sampler.resume(sampler.state_after(8))
    with refused("the length of every epoch"):
        fit(tmp_path, torch.utils.data.DataLoader, sampler=sampler)


def test_more_ranks_in_mid_epoch_are_refused(tmp_path):
    fit(tmp_path, stateful.StatefulDataLoader, every_n_train_steps=6)
    sampler = wids.ShardedSampler(DATASET, num_replicas=2, rank=0)
    with refused("would end that epoch early"):
        fit(tmp_path, stateful.StatefulDataLoader, sampler=sampler, start=6)


def planned(**options):
    labels = [index // 5 % 2 for index in range(20)]
    options |= {"batch_size": 2, "window": 2, "seed": 7}  # 10 batches in epoch 0, then 12.
    return wids.BucketBatchSampler(DATASET, buckets=labels, **options)


@pytest.mark.parametrize("workers", [0, 1])
def test_planned_batches_resume_exactly(tmp_path, workers):
    def run(start=None):
        options = {"sampler": planned(equal_epochs=3), "start": start, "every_n_train_steps": 1}
        return fit(tmp_path, stateful.StatefulDataLoader, workers, **options)

    sampler = planned(equal_epochs=3)
    length, batches = len(sampler), joined(sampler for _ in range(3))
    assert run() == joined(batches)
    for step in (length, length + 2):
        assert run(step) == joined(batches[step:])


def test_epochs_of_different_lengths_are_refused(tmp_path):
    with refused("equal_epochs=trainer.max_epochs"):
        fit(tmp_path, torch.utils.data.DataLoader, sampler=planned())


def test_a_version_with_other_private_names_trains(tmp_path, monkeypatch):
    def hidden_from_wids(loop, name):
        if sys._getframe(1).f_globals["__name__"].startswith("wids"):
            raise AttributeError(name)
        return object.__getattribute__(loop, name)

    monkeypatch.setattr(lightning.pytorch.loops._FitLoop, "__getattribute__", hidden_from_wids)
    assert fit(tmp_path, torch.utils.data.DataLoader) == three_epochs()


@pytest.mark.parametrize("loader_class", [torch.utils.data.DataLoader, stateful.StatefulDataLoader])
def test_set_epoch_serves_where_the_trainers_epoch_cannot_be_read(
    tmp_path, monkeypatch, loader_class
):
    monkeypatch.setattr("wids.sampling.frameworks.lightning_epoch", lambda: None)
    fit(tmp_path, loader_class, 1)
    sampler = wids.ShardedSampler(DATASET)
    sampler.set_epoch(2)
    assert fit(tmp_path, loader_class, 1, sampler=sampler, start=10) == three_epochs()[10 * BATCH :]
