"""`create` and `update` never change what a descriptor means."""

import itertools
from collections import Counter
from pathlib import Path

import pytest
from helpers import write_json, write_shards, write_tar
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tools.making import labels, load

import wids
from wids import ShardedSampler, ShardListDataset

SHARDS = [f"shard-{number:03}.tar" for number in range(4)] + ["dotted.tar"]
names = st.sampled_from(["a", "b"])
weights = st.sampled_from([0, 0.5, 1, 9])
entries = st.sampled_from(SHARDS) | st.fixed_dictionaries(
    {"url": st.sampled_from(SHARDS)}, optional={"dataset": names, "weight": weights}
)
NOTES = {"name": names, "weight": weights, "key_dot": st.sampled_from(["first", "last"])}
shardlists = st.lists(entries, min_size=1, max_size=3)
descriptors = st.recursive(
    st.fixed_dictionaries({"shardlist": shardlists}, optional=NOTES),
    lambda inner: st.fixed_dictionaries(
        {"datasets": st.lists(inner, min_size=1, max_size=3)},
        optional=NOTES | {"shardlist": shardlists, "is_linked": st.booleans()},
    ),
    max_leaves=5,
)


def with_links(spec, files):
    """Move the datasets of those that are marked into files of their own."""
    nested = [with_links(each, files) for each in spec.get("datasets", ())]
    if spec.get("is_linked"):
        nested = [{"source_url": write_json(next(files), each).name} for each in nested]
    return spec | {"datasets": nested} if nested else spec


def meaning(descriptor):
    """Every sample with its dataset, each dataset's share, and an epoch as it is drawn."""
    ds = ShardListDataset(descriptor, transformations=None)
    samples = [(each["__key__"], Path(each["__shard__"]).name, each["__dataset__"]) for each in ds]
    components = ds.layout.components
    is_drawn = any(component.share != 0 for component in components)
    return samples, components, is_drawn and list(ShardedSampler(ds, seed=1, num_replicas=1))


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=30)
@given(descriptors)
@example({"datasets": [{"shardlist": [SHARDS[0], {"url": SHARDS[1], "weight": 0}]}]})
@example({"datasets": [{"name": "a", "weight": 1, "shardlist": [url]} for url in SHARDS[:2]]})
def test_any_descriptor_draws_the_same_samples_in_the_same_shares(spec):
    if not Path("data").exists():
        write_shards("data", [9, 1, 4, 2])
        write_tar("data/dotted.tar", [(f"7.{number}.cls", b"0") for number in range(3)])
    files = (Path(f"data/{number}.json") for number in itertools.count())
    source = write_json(Path("data/mix.json"), with_links(spec, files) | {"name": "mix"})
    before = meaning(source)
    wids.create_descriptor(source, "out/new.json", overwrite=True, md5=False)
    assert meaning("out/new.json") == before
    wids.create_descriptor(source, "out/new.json", md5=False)
    wids.update_descriptor("out/new.json", recount=True, md5=False)
    assert meaning("out/new.json") == before
    wids.update_descriptor(source, recount=True, md5=False, info="edited")
    assert meaning(source) == before


def test_datasets_that_share_by_size_inside_a_weighted_one(widsindex):
    large, small, other = (entry["url"] for entry in write_shards(Path.cwd(), [900, 100, 1000]))
    web = [{"name": "large", "shardlist": [large]}, {"name": "small", "shardlist": [small]}]
    datasets = [{"name": "web", "weight": 1, "datasets": web}]
    datasets += [{"name": "other", "weight": 1, "shardlist": [other]}]
    write_json(Path("mix.json"), {"datasets": datasets})
    assert widsindex("create", "mix.json").out == "shardindex.json: shards 3, samples 2,000\n"
    ds = ShardListDataset("shardindex.json")
    drawn = Counter(ds[index]["__dataset__"] for index in ShardedSampler(ds))
    assert drawn == {"large": 900, "small": 100, "other": 1000}


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_plain_list_does_not_replace_a_mixture_unasked(is_nested):
    first, second, _ = (entry["url"] for entry in write_shards(Path.cwd() / "data", [1, 1, 1]))
    datasets = [{"weight": 9, "shardlist": [first]}, {"weight": 1, "shardlist": [second]}]
    spec = {"datasets": [{"datasets": datasets}] if is_nested else datasets}
    before = wids.create_descriptor(spec, "i.json")
    with pytest.raises(wids.DescriptorError, match="mixes datasets"):
        wids.create_descriptor("data", "i.json")
    assert load("i.json") == before


def test_a_second_run_keeps_the_grouping():
    write_tar("a.tar", [("22.05.cls", b"1"), ("22.06.cls", b"2")])
    wids.create_descriptor("a.tar", "i.json", key_dot="last")
    wids.create_descriptor("a.tar", "i.json")
    assert labels("i.json") == [1, 2]
