"""Real shards for the samplers' tests. Keys count up through the shards."""

import json

from helpers import write_tar


def write_numbered(folder, name, counts, fields=lambda key: {"txt": b"text"}):
    """Write shards and their descriptor, `<name>.json`, and return the descriptor's content."""
    shardlist, first = [], 0
    for number, count in enumerate(counts):
        keys = range(first, first + count)
        members = [(f"{key}.{field}", data) for key in keys for field, data in fields(key).items()]
        write_tar(folder / f"{name}-{number}.tar", members)
        shardlist.append({"url": f"{name}-{number}.tar", "nsamples": count})
        first += count
    descriptor = {"wids_version": 1, "name": name, "shardlist": shardlist}
    (folder / f"{name}.json").write_text(json.dumps(descriptor))
    return descriptor


def write_mixture(folder, **weights):
    """Write `mixture.json`, which nests a dataset of 60 samples for each weight."""
    datasets = []
    for name, weight in weights.items():
        write_numbered(folder, name, [20] * 3)
        datasets.append({"name": name, "source_url": f"{name}.json", "weight": weight})
    (folder / "mixture.json").write_text(json.dumps({"wids_version": 1, "datasets": datasets}))
    return folder / "mixture.json"
