import pytest
from helpers import run_python
from sampling.listing import Listing

import wids

DISTRIBUTED = pytest.mark.parametrize("name", ["ShardedSampler", "DistributedChunkedSampler"])


@pytest.fixture
def launch(monkeypatch):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


def in_order(name="ShardedSampler", **options):
    return getattr(wids, name)(Listing([4] * 3), shuffle=False, **options)


@DISTRIBUTED
def test_an_explicit_rank_needs_no_process_group(name):
    assert list(in_order(name, num_replicas=2, rank=1)) == [6, 7, 8, 9, 10, 11]


@DISTRIBUTED
def test_an_explicit_rank_0_holds_on_another_process(name, launch):
    launch(WORLD_SIZE=2, RANK=1)
    assert list(in_order(name, rank=0)) == [0, 1, 2, 3, 4, 5]
    assert list(in_order(name, num_replicas=1)) == list(range(12))


@DISTRIBUTED
def test_ranks_are_found_even_if_the_job_starts_after_the_sampler_is_built(name, launch):
    sampler = in_order(name)
    launch(WORLD_SIZE=3, RANK=2)
    assert (sampler.num_replicas, sampler.rank, list(sampler)) == (3, 2, [8, 9, 10, 11])


def test_torchrun_tells_the_size_of_a_node(launch):
    launch(WORLD_SIZE=4, RANK=3, LOCAL_WORLD_SIZE=2, GROUP_WORLD_SIZE=2)
    assert list(in_order()) == list(in_order(num_replicas=4, rank=3)) == [7, 9, 11]
    assert list(in_order(ranks_per_node=4)) == [3, 7, 11]
    assert list(in_order("DistributedChunkedSampler")) == [9, 10, 11]
    assert list(in_order(num_replicas=2, rank=1)) == [6, 7, 8, 9, 10, 11]


def test_nodes_of_different_sizes_are_refused_until_a_size_is_given(launch):
    launch(WORLD_SIZE=6, RANK=5, LOCAL_WORLD_SIZE=2, GROUP_WORLD_SIZE=2)
    with pytest.raises(ValueError, match="nodes differ in size"):
        list(in_order())
    assert list(in_order(ranks_per_node=2)) == [9, 11]


@pytest.mark.parametrize(
    "variables, options, message",
    [
        ({}, {"num_replicas": 4}, "which of 4 ranks"),
        ({"WORLD_SIZE": 4}, {}, "which of 4 ranks"),
        ({"WORLD_SIZE": 4, "RANK": 1}, {"num_replicas": 2}, "which of 2 ranks"),
        ({"WORLD_SIZE": "two"}, {}, "WORLD_SIZE must be a whole number"),
    ],
)
def test_a_rank_is_never_guessed(launch, variables, options, message):
    launch(**variables)
    with pytest.raises(ValueError, match=message):
        len(in_order(**options))


@DISTRIBUTED
def test_the_process_group_comes_before_the_environment(name, launch):
    torch = pytest.importorskip("torch")
    from torch.testing._internal.distributed.fake_pg import FakeStore

    launch(WORLD_SIZE=2, RANK=0)
    torch.distributed.init_process_group("fake", store=FakeStore(), world_size=4, rank=1)
    try:
        assert isinstance(in_order(name), torch.utils.data.DistributedSampler)
        assert list(in_order(name)) == [3, 4, 5]
    finally:
        torch.distributed.destroy_process_group()


def test_samplers_work_without_torch():
    program = (
        "import sys; sys.modules['torch'] = None; import wids;"
        "print(*wids.DistributedChunkedSampler(range(4), num_replicas=2, rank=1, shuffle=False))"
    )
    assert run_python(program).stdout == "2 3\n"


def test_nodes_of_unknown_sizes_get_a_warning_or_an_error(launch):
    launch(WORLD_SIZE=8, RANK=2, LOCAL_WORLD_SIZE=4)
    with pytest.warns(UserWarning, match="nodes differ in size.*ranks_per_node="):
        list(in_order())
    launch(LOCAL_RANK=0)  # The first rank of the middle one of nodes of 2, 4 and 2.
    with pytest.raises(ValueError, match="nodes differ in size"):
        list(in_order())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("variables", [{"SLURM_STEP_ID": 0}, {"OMPI_COMM_WORLD_SIZE": 4}])
def test_tasks_with_no_process_group_get_a_warning(launch, variables):
    launch(SLURM_NTASKS=4)
    list(in_order())
    launch(**variables)
    with pytest.warns(UserWarning, match="every task will read the whole dataset"):
        list(in_order())
    list(in_order(num_replicas=1))
