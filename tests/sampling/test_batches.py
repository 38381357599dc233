"""`BucketBatchSampler`: the quality of its plans, its state and its errors."""

import json
import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
from helpers import ROOT
from sampling.listing import Listing, consume, finish, joined, planned
from sampling.shards import write_numbered

import wids

RANDOM = np.random.default_rng(0)
DATASET = Listing([500] * 16)
SECONDS = RANDOM.lognormal(1.8, 0.6, len(DATASET)).clip(0.5, 30)
TOKENS = RANDOM.lognormal(6, 1, len(DATASET)).clip(1, 2048).astype(int)
LABELS = RANDOM.integers(6, size=len(DATASET))
MODES = {
    "labels": {"buckets": LABELS, "batch_size": 16},
    "padded": {"sizes": SECONDS, "max_size": 100},
    "packed": {"sizes": TOKENS, "max_size": 2048, "pack": True},
}
each_mode = pytest.mark.parametrize("options", MODES.values(), ids=MODES)


def sampler(**options):
    return wids.BucketBatchSampler(DATASET, **options)


def epoch_of(sampler, epoch):
    sampler.set_epoch(epoch)
    return list(sampler)


def test_padding_is_small_and_true():
    padded = sampler(**MODES["padded"])
    said, room = padded.padding, sum(len(batch) * SECONDS[batch].max() for batch in padded)
    assert said == pytest.approx(1 - SECONDS.sum() / room)
    assert said < 0.02
    assert room > 0.93 * 100 * len(padded)


def test_packs_are_over_99_percent_full():
    packed = sampler(**MODES["packed"])
    assert packed.padding == pytest.approx(1 - TOKENS.sum() / (2048 * len(list(packed))), abs=1e-3)
    assert packed.padding < 0.01


@pytest.mark.parametrize("median, max_size", [(500, 4096), (500, 2048), (200, 4096)])
def test_so_are_packs_of_lengths_that_vary_little(median, max_size):
    lengths = np.random.default_rng(0).lognormal(np.log(median), 0.3, 16_000).astype(int)
    packed = wids.BucketBatchSampler(
        Listing([1000] * 16), sizes=lengths, max_size=max_size, pack=True
    )
    assert packed.padding < 0.011


def test_each_label_has_at_most_one_short_batch_in_a_window():
    labelled = sampler(**MODES["labels"], window=8)
    said, batches = labelled.padding, list(labelled)
    assert said == pytest.approx(1 - len(DATASET) / (16 * len(batches)))
    assert max(Counter(LABELS[batch[0]] for batch in batches if len(batch) < 16).values()) <= 2


@pytest.mark.parametrize("pack", [False, True])
def test_sizes_that_fit_exactly_fill_a_batch(pack):
    exact = wids.BucketBatchSampler(Listing([30]), sizes=[100] * 30, max_size=1000, pack=pack)
    assert (exact.padding, [len(batch) for batch in exact]) == (0, [10, 10, 10])


@each_mode
def test_batches_differ_between_epochs_and_seeds(options):
    first = set(map(frozenset, sampler(**options)))
    for other in (epoch_of(sampler(**options), 1), sampler(**options, seed=1)):
        shared = [batch for batch in other if len(batch) > 1 and frozenset(batch) in first]
        assert len(shared) < 0.1 * len(first)


@each_mode
def test_without_shuffle_every_epoch_is_the_same(options):
    assert list(sampler(**options, shuffle=False)) == epoch_of(sampler(**options, shuffle=False), 3)


@pytest.mark.parametrize("tail", ["pad", "drop"])
def test_a_nodes_ranks_take_like_sizes_in_an_order_that_is_not_sorted(tail):
    passes = finish(planned(DATASET, 12, 4, **MODES["padded"], tail=tail))
    sizes = np.log([[SECONDS[batch].max() for batch in batches] for batches in passes])
    for node in sizes.reshape(3, 4, -1):
        assert np.ptp(node, axis=0).mean() < 0.05
        assert abs(np.corrcoef(node[0], np.arange(len(node[0])))[0, 1]) < 0.4
        assert abs(node.mean() - sizes.mean()) < 0.2


def test_equal_epochs_are_equally_long_and_still_have_each_sample_once():
    options = MODES["labels"] | {"window": 2}
    assert len({len(epoch_of(sampler(**options), epoch)) for epoch in range(5)}) > 1
    equal = sampler(**options, equal_epochs=5)
    length, epochs = len(equal), [epoch_of(equal, epoch) for epoch in range(5)]
    assert {len(batches) for batches in epochs} == {length}
    assert all(sorted(joined(batches)) == list(range(len(DATASET))) for batches in epochs)
    longer = sampler(**options, equal_epochs=40)
    assert finish([longer], equal.state_after(7)) == [epochs[4][7:]]


def test_many_windows_are_planned_in_chunks():
    dataset = Listing([100] * 1500)
    sizes = np.arange(len(dataset)) % 97
    batches = list(wids.BucketBatchSampler(dataset, sizes=sizes, max_size=2000, window=3))
    assert sorted(joined(batches)) == list(range(len(dataset)))
    assert max(len({index // 100 for index in batch}) for batch in batches) == 3


def test_weights_hold():
    dataset = Listing([50] * 8, sources=[(("a",), 4, 0.9), (("b",), 4, 0.1)])
    for weights, from_b in [(None, 40), ({"a": 1, "b": 3}, 300)]:
        batches = wids.BucketBatchSampler(dataset, batch_size=8, window=2, weights=weights)
        assert sum(index >= 200 for index in joined(batches)) == from_b


def test_nodes_keep_to_their_shards_and_announce_them_a_window_ahead():
    dataset, needed = Listing([20] * 64, remote=True), 0
    samplers = planned(dataset, 4, 2, sizes=SECONDS[:1280], max_size=40, window=4)
    for first, second in (samplers[:2], samplers[2:]):
        dataset.announced.clear()
        running = iter(first)
        own = [next(running)]
        assert [len(dataset.shards_of(window)) <= 4 for window in dataset.announced] == [True] * 2
        own += running
        announced = joined(dataset.announced)
        assert sorted(announced) == sorted(joined([*own, *second]))
        needed += len(dataset.shards_of(announced))
    assert needed <= 64 + 4


def test_a_view_of_a_join_is_planned_from_its_table(tmp_path):
    write_numbered(tmp_path, "train", [10, 7, 12])
    scores = pa.table({"__key__": [str(key) for key in range(29)], "kind": list("abc" * 10)[:29]})
    view = wids.ShardListDataset(tmp_path / "train.json").join(scores).select(range(28, 3, -1))
    batches = list(wids.BucketBatchSampler(view, buckets=view.table("kind")["kind"], batch_size=4))
    assert sorted(joined(batches)) == list(range(25))
    assert all(len(set(view.batch(batch)["kind"])) == 1 for batch in batches)


def test_columns_of_any_library_give_one_plan_and_one_state():
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    words = [f"label {label}" for label in LABELS]
    expected = sampler(buckets=words, sizes=TOKENS, max_size=9000)
    state, batches = expected.state_after(3), list(expected)
    for labels, sizes in [
        (np.array(words), TOKENS.astype(np.float32)),
        (pa.chunked_array([words[:5], words[5:]]), pa.array(TOKENS)),
        (pa.array(words).dictionary_encode(), TOKENS.tolist()),
        (pandas.Series(words, dtype="category"), pandas.Series(TOKENS)),
        (polars.Series(words), polars.Series(TOKENS)),
        (polars.Series(words, dtype=polars.Categorical), TOKENS),
    ]:
        assert finish([sampler(buckets=labels, sizes=sizes, max_size=9e3)], state) == [batches[3:]]


def test_a_row_of_values_serves_as_a_label():
    pairs = np.column_stack([LABELS, TOKENS % 2])
    for batch in sampler(buckets=pairs, batch_size=50):
        assert (pairs[batch] == pairs[batch[0]]).all()
    table = pa.table({"name": [f"label {label}" for label in LABELS], "odd": TOKENS % 2})
    assert list(sampler(buckets=table, batch_size=50)) == list(
        sampler(buckets=pairs, batch_size=50)
    )


@each_mode
def test_state_dict_counts_the_batches_taken(options):
    before, after = sampler(**options), sampler(**options)
    whole = epoch_of(sampler(**options), 2)
    before.set_epoch(2)
    list(islice(before, 5))
    text = json.dumps(pickle.loads(pickle.dumps(before)).state_dict())
    assert len(text) < 400
    after.load_state_dict(json.loads(text))
    assert after.state_dict() == json.loads(text)
    assert finish([after]) == [whole[5:]]
    after.set_epoch(3)
    assert (after.state_dict()["epoch"], after.state_dict()["stages"]) == (3, [])


@pytest.mark.parametrize(
    "change",
    [
        {"buckets": LABELS + 1},
        {"buckets": LABELS[::-1]},
        {"buckets": None},
        {"sizes": np.append(TOKENS[:-1], 1)},
        {"max_size": 4097},
        {"batch_size": 9},
        {"pack": True},
        {"seed": 1},
    ],
)
def test_a_state_is_refused_for_another_plan(change):
    options = {"buckets": LABELS, "sizes": TOKENS, "max_size": 4096}
    with pytest.raises(wids.SamplerStateError, match="same arguments and columns"):
        sampler(**options | change).resume(sampler(**options).state_after(1))


@pytest.mark.parametrize("batches", [None, 1, len(DATASET) + 1, "many"])
def test_an_impossible_count_of_batches_is_refused(batches):
    state = sampler(batch_size=4).state_after(1) | {"batches": batches}
    with pytest.raises(wids.SamplerStateError, match="batches"):
        sampler(batch_size=4).resume(state)


def frozen_samplers(mode, ranks, per_node):
    sizes, labels = np.arange(52) * 37 % 23 + 0.5, np.arange(52) % 5 // 2
    options = {
        "labels": {"buckets": labels, "batch_size": 3},
        "padded": {"sizes": sizes, "max_size": 50},
        "packed": {"buckets": labels, "sizes": sizes, "max_size": 40, "pack": True},
    }
    dataset = Listing([7, 0, 12, 9, 5, 11, 8])
    return planned(dataset, ranks, per_node, window=3, seed=5, **options[mode])


def frozen_run(mode):
    first, second = frozen_samplers(mode, 4, 2), frozen_samplers(mode, 3, 1)
    for each in first:
        each.set_epoch(2)
    head, state = consume(first, 2)
    for each in second:
        each.resume(state)
    middle, state = consume(second, 1)
    return {"read": head + middle, "state": state}


@pytest.mark.parametrize("mode", MODES)
def test_orders_and_states_stay_as_released(mode):
    frozen = json.loads((ROOT / "tests/fixtures/batch-sampler-state-v1.json").read_text())[mode]
    assert finish(frozen_samplers(mode, 2, 2), frozen["state"]) == frozen.pop("rest")
    assert frozen_run(mode) == frozen


@pytest.mark.parametrize(
    "options, message",
    [
        ({"sizes": [1, 9, 7], "max_size": 5}, r"sample 1: its size is 9.*2 in all.*max_size to 9"),
        ({"sizes": pa.array([1, 2, None]), "max_size": 5}, "sample 2 has nan.*select"),
        ({"buckets": pa.table({"a": [1, None, 1]}), "batch_size": 5}, "no label for sample 1"),
        ({"buckets": ["a", "b", float("nan")], "batch_size": 5}, "no label for sample 2"),
        ({"buckets": "cls", "batch_size": 5}, r"not its name. Pass dataset.table\('cls'\)"),
        ({"sizes": "npy@length", "batch_size": 5}, "not its name"),
        ({"sizes": [1, -2, 3], "batch_size": 5}, "sample 1 has -2"),
        ({"sizes": ["a", "b", "c"], "max_size": 5}, "a number for each sample"),
        ({"sizes": [1, 2], "max_size": 5}, r"each of the 3 samples.*\(2,\)"),
        ({"buckets": pa.chunked_array([[1, 2]]), "batch_size": 2}, "each of the 3 samples"),
        ({"buckets": 7, "batch_size": 2}, "must be a column"),
        ({"buckets": ["a", None, "b"], "batch_size": 2}, "no label for sample 1"),
        ({"buckets": [0.5, 1, np.nan], "batch_size": 2}, "no label for sample 2"),
        ({"buckets": np.array([1, "a", 2], object), "batch_size": 2}, "all of one type"),
        ({"buckets": [1, 2, 3]}, "Nothing limits a batch"),
        ({"max_size": 5}, "needs sizes="),
        ({"sizes": [1, 2, 3], "batch_size": 2, "pack": True}, "pack=True needs"),
        ({"sizes": [1, 2, 3], "max_size": np.inf}, "finite number"),
        ({"batch_size": 0}, "batch_size must be from 1"),
    ],
)
def test_bad_arguments_are_explained(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wids.BucketBatchSampler(Listing([3]), **options)
