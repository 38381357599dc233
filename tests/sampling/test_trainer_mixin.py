"""The Hugging Face Trainer in one process. test_docs.py runs it on two real ranks."""

import pytest
from sampling.listing import Listing, joined
from sampling.recipes import make_model

import wids

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

pytestmark = pytest.mark.filterwarnings("ignore")
DATASET = Listing([5, 6, 7, 4])
PLAN = {"buckets": [index % 3 for index in range(22)], "batch_size": 4, "window": 2}


class Trainer(wids.TrainerMixin, transformers.Trainer):
    pass


def train(folder, sampler, start=None, **options):
    """Train to the end of epoch 1, and return the samples of each batch."""
    seen = []
    options = {"per_device_train_batch_size": 4, "num_train_epochs": 2} | options
    args = transformers.TrainingArguments(folder, save_steps=1, use_cpu=True, **options)
    Trainer(
        make_model(lambda batch: seen.append(batch["__index__"].tolist())),
        args,
        data_collator=lambda indices: {"indices": torch.tensor(indices)},
        sampler=sampler,
    ).train(start and str(folder / f"checkpoint-{start}"))
    return seen


@pytest.mark.parametrize("accumulated", [1, 4])
@pytest.mark.parametrize("planned", [False, True])
def test_every_checkpoint_resumes_exactly(tmp_path, planned, accumulated):
    def run(start=None):
        sampler = wids.ShardedSampler(DATASET)
        if planned:
            sampler = wids.BucketBatchSampler(DATASET, **PLAN, equal_epochs=2)
        return train(tmp_path, sampler, start, gradient_accumulation_steps=accumulated)

    whole = run()
    length = len(whole) // 2
    assert whole[:length] != whole[length:]
    assert sorted(joined(whole[:length])) == sorted(joined(whole[length:])) == list(range(22))
    steps = -(-length // accumulated)
    for start, batches in [(1, accumulated), (steps, length), (steps + 1, length + accumulated)]:
        assert run(start) == whole[batches:]


def test_resuming_announces_only_what_is_left(tmp_path):
    dataset = Listing([4] * 6, remote=True)
    train(tmp_path, wids.ShardedSampler(dataset, window=1))
    dataset.announced.clear()
    rest = train(tmp_path, wids.ShardedSampler(dataset, window=1), start=10)
    assert joined(dataset.announced) == joined(rest)


@pytest.mark.parametrize(
    "sampling, options",
    [
        ({"num_replicas": 2, "rank": 0}, {}),
        ({"seed": 1}, {}),
        ({}, {"per_device_train_batch_size": 2}),
    ],
)
def test_a_checkpoint_that_would_resume_elsewhere_is_refused(tmp_path, sampling, options):
    train(tmp_path, wids.ShardedSampler(DATASET))
    with pytest.raises(wids.SamplerStateError, match="would not resume where"):
        train(tmp_path, wids.ShardedSampler(DATASET, **sampling), start=2, **options)
    sampler = wids.ShardedSampler(DATASET, **sampling)
    assert train(tmp_path, sampler, start=2, ignore_data_skip=True, **options)


def test_epochs_that_may_differ_in_length_are_refused(tmp_path):
    with pytest.raises(ValueError, match="equal_epochs=2"):
        train(tmp_path, wids.BucketBatchSampler(DATASET, **PLAN))
