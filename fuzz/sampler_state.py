"""Fuzz `resume`: any state is refused with a `WidsError`, or yields just what it left unread.

Run with `python fuzz/sampler_state.py -max_total_time=600`.
"""

import json
import sys
from itertools import chain

import atheris
import numpy as np

with atheris.instrument_imports(include=["wids"]):
    from wids.errors import WidsError
    from wids.layout import Component, Layout
    from wids.sampling.base import position_of
    from wids.sampling.bucket_batches import BucketBatchSampler
    from wids.sampling.samplers import DistributedChunkedSampler, ShardedSampler


class Dataset:
    layout = Layout(
        lengths=np.array([7, 0, 12, 9, 5, 11, 8]),
        components=(Component(("a",), range(3), None), Component(("b",), range(3, 7), None)),
        order=None,
        fingerprint="fuzz",
        remote=True,
    )

    def __len__(self):
        return 52

    def prefetch(self, indices):
        assert 0 <= indices.min() <= indices.max() < len(self)


SIZES = np.arange(52) * 37 % 23
PLANS = {
    "labels": {"buckets": SIZES % 3, "batch_size": 3},
    "padded": {"sizes": SIZES, "max_size": 50},
    "packed": {"sizes": SIZES, "max_size": 30, "pack": True},
}


def make_sampler(kind, ranks=1, per_node=1, rank=0):
    options = {"num_replicas": ranks, "rank": rank, "tail": "uneven"}
    if kind in PLANS:
        options |= PLANS[kind]
        return BucketBatchSampler(Dataset(), window=2, ranks_per_node=per_node, **options)
    if kind == "chunked":
        return DistributedChunkedSampler(Dataset(), chunksize=5, **options)
    weights = {"a": 3, "b": 1} if kind == "weighted" else None
    return ShardedSampler(Dataset(), window=2, weights=weights, ranks_per_node=per_node, **options)


def draw_value(data, depth=0):
    kind = data.ConsumeIntInRange(0, 6 if depth < 3 else 4)
    if kind >= 5:
        return [draw_value(data, depth + 1) for _ in range(data.ConsumeIntInRange(0, 4))]
    draws = [
        lambda: data.ConsumeIntInRange(-1, 60),
        lambda: data.ConsumeInt(data.ConsumeIntInRange(1, 12)),
        lambda: data.ConsumeUnicode(12),
        data.ConsumeFloat,
        lambda: data.PickValueInList([None, True, {}, b""]),
    ]
    return draws[kind]()


def draw_state(data, valid):
    """Start from a valid state, because random bytes would never get past the fingerprint."""
    state = dict(valid)
    if "batches" in state:
        state["batches"] = data.ConsumeIntInRange(15, 53)
    for _ in range(data.ConsumeIntInRange(0, 5)):
        nodes, per_node, used = (data.ConsumeIntInRange(1, most) for most in (5, 4, 9))
        state["stages"].append([nodes * per_node, per_node, used])
    for _ in range(data.ConsumeIntInRange(0, 2)):
        state[data.PickValueInList([*state, data.ConsumeUnicode(4)])] = draw_value(data)
    if data.ConsumeIntInRange(0, 7) == 7:
        del state[data.PickValueInList(list(state))]
    return state


def whole_epoch(kind, state):
    """Return the order that the ranks of the state's first stage divided."""
    if kind in PLANS and state["stages"]:
        sampler = make_sampler(kind)
        epochs = position_of(sampler).epochs
        plan = epochs.order(epochs.share(epochs.parse(state)))
        batches = [plan.batch(number) for number in plan.take(np.arange(plan.size))]
        assert sorted(chain(*batches)) == list(range(52))
        assert all(batches)
        return batches
    order = []
    parts = min(state["stages"][0][0], 52) if state["stages"] and kind == "chunked" else 1
    for rank in range(parts):
        sampler = make_sampler(kind, parts, rank=rank)
        sampler.set_epoch(state["epoch"])
        order += sampler
    return order


def unread_by_simulation(kind, state):
    """Play the stages on plain lists: slice among the nodes, and drop what their ranks read."""
    unread = whole_epoch(kind, state)
    for ranks, per_node, used in state["stages"]:
        least, longer = divmod(len(unread), ranks)
        kept = []
        for first in range(0, min(ranks, len(unread)), per_node):
            start, stop = (rank * least + min(rank, longer) for rank in (first, first + per_node))
            kept += unread[start:stop][used * per_node :]
        unread = kept
    return unread


def test_one_input(raw):
    data = atheris.FuzzedDataProvider(raw)
    kind = data.PickValueInList(["sharded", "weighted", "chunked", *PLANS])
    per_node = data.ConsumeIntInRange(1, 2)
    ranks = per_node * data.ConsumeIntInRange(1, 2)
    state = draw_state(data, make_sampler(kind).state_after(0))
    seen = []
    for rank in range(ranks):
        sampler = make_sampler(kind, ranks, per_node, rank)
        try:
            sampler.resume(state)
        except WidsError:
            return
        length, indices = len(sampler), list(sampler)
        assert length == len(indices)
        seen += indices
        sampler.resume(json.loads(json.dumps(sampler.state_after(length))))
        assert len(sampler) == 0
    assert sorted(seen) == sorted(unread_by_simulation(kind, state))


if __name__ == "__main__":
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
