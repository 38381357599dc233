"""How each of the three samplers moves between epochs, and resumes."""

import pickle
from itertools import islice

import pytest
from sampling.listing import Listing, finish, sharded


def epoch_of(sampler, epoch):
    sampler.set_epoch(epoch)
    return list(sampler)


def test_indices_are_python_ints(make_sampler):
    assert {type(index) for index in make_sampler()} == {int}


def test_seeds_and_epochs_all_differ(make_sampler):
    orders = {tuple(epoch_of(make_sampler(seed=s), e)) for s in range(3) for e in range(3)}
    assert len(orders) == 9


def test_only_a_finished_pass_moves_to_the_next_epoch(make_sampler):
    sampler = make_sampler()
    iter(sampler)
    next(iter(sampler))
    assert [list(sampler), list(sampler)] == [epoch_of(make_sampler(), e) for e in (0, 1)]
    assert sampler.epoch == 2


def test_set_epoch_during_a_pass_chooses_the_next_one(make_sampler):
    sampler = make_sampler()
    running = iter(sampler)
    first = next(running)
    sampler.epoch = 7
    assert [first, *running] == list(make_sampler())
    assert list(sampler) == epoch_of(make_sampler(), 7)


def test_an_empty_dataset_has_empty_epochs(make_sampler):
    assert finish([make_sampler(Listing([]))]) == [[]]


def test_stop_after_five_of_twenty_and_get_the_other_fifteen(make_sampler):
    before, after = make_sampler(), make_sampler()
    whole = epoch_of(before, 3)  # A loader may well have read to the end.
    after.resume(before.state_after(5))
    after.set_epoch(3)
    list(islice(after, 2))
    assert finish([after]) == [whole[5:]]
    assert finish([after]) == [epoch_of(before, 4)]


def test_a_state_at_the_end_leaves_an_empty_pass(make_sampler):
    sampler = make_sampler()
    sampler.resume(sampler.state_after(20))
    assert finish([sampler]) == [[]]
    assert list(sampler) == epoch_of(make_sampler(), 1)


@pytest.mark.parametrize("begin", [iter, lambda sampler: sampler.set_epoch(1)])
def test_a_state_before_the_first_batch_is_of_the_new_epoch(make_sampler, begin):
    sampler = make_sampler()
    list(sampler)
    begin(sampler)
    assert sampler.state_after(0)["epoch"] == 1


def test_after_resume_a_later_epoch_starts_afresh_and_an_earlier_one_is_refused(make_sampler):
    sampler = make_sampler()
    sampler.set_epoch(3)
    sampler.resume(sampler.state_after(5))
    with pytest.raises(ValueError, match=r"set_epoch\(0\) would replay"):
        sampler.set_epoch(0)
    assert epoch_of(sampler, 4) == epoch_of(make_sampler(), 4)


@pytest.mark.parametrize("consumed", [-1, 16])
def test_a_count_beyond_the_pass_is_refused(make_sampler, consumed):
    sampler = make_sampler()
    sampler.resume(sampler.state_after(5))
    with pytest.raises(ValueError, match="in this pass, must be from 0 to 15"):
        sampler.state_after(consumed)


def test_a_sampler_pickles_in_mid_pass(make_sampler):
    sampler = make_sampler()
    next(iter(sampler))
    copy = pickle.loads(pickle.dumps(sampler))
    assert copy.state_after(1) == sampler.state_after(1)
    assert list(copy) == list(sampler)


def test_a_pass_that_has_begun_takes_no_state(make_sampler):
    running = iter(make_sampler())
    next(running)
    with pytest.raises(RuntimeError, match="has begun"):
        running.load_state_dict(running.state_dict())


def test_taking_just_len_indices_finishes_a_pass(make_sampler):
    sampler = make_sampler()
    passes = [list(islice(sampler, len(sampler))) for _ in range(2)]
    assert passes == [epoch_of(make_sampler(), epoch) for epoch in range(2)]


@pytest.mark.filterwarnings("error")
def test_repeating_most_of_a_pass_gets_a_warning(make_sampler):
    sampler = make_sampler()
    next(iter(sampler))
    list(islice(sampler, 18))
    with pytest.warns(UserWarning, match="repeats its order.*set_epoch"):
        list(islice(sampler, 18))
    epoch_of(sampler, 0)


@pytest.mark.filterwarnings("error")
def test_moving_on_by_itself_among_ranks_gets_a_warning():
    shuffled, in_order = (sharded(Listing([5] * 4), 2, shuffle=on)[0] for on in (True, False))
    assert list(in_order) == list(in_order)
    list(shuffled)
    epoch_of(shuffled, 1)
    with pytest.warns(UserWarning, match="disagree on the epoch.*set_epoch"):
        list(shuffled)


def test_settings_can_be_read_but_not_changed(make_sampler):
    sampler = make_sampler(seed=3, shuffle=False)
    for name, value in {"seed": 3, "shuffle": False, "shufflefirst": False}.items():
        assert getattr(sampler, name) == value
        setattr(sampler, name, value)
        with pytest.raises(AttributeError, match=f"Make a new .*Sampler with {name}=1"):
            setattr(sampler, name, 1)


def test_a_step_count_alone_gives_the_state(make_sampler):
    sampler = make_sampler()
    epoch_of(sampler, 3)
    assert make_sampler().state_at(3, 5) == sampler.state_after(5)
