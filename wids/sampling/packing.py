"""Bin packing for many groups of samples at once, in rounds of NumPy calls.

Packs are opened in waves. Each starts with a random sample, so that packs differ between epochs.
In every round after that, it takes the largest samples that are left and fit in it. Until one
sample can fill it, a pack holds back room for a small one, so that it does not end with a gap that
no sample fits.
"""

import math

import numpy as np

from wids.ints import Ints
from wids.sampling.columns import Floats
from wids.sampling.runs import run_starts, runs

_UNIT_BITS = 30
# A wave opens this part of the packs still needed. Smaller waves pack tighter, in more rounds.
_WAVE_PARTS = 6
_SMALLEST_WAVE = 4


def pack(groups: Ints, sizes: Floats, max_size: float, most: int) -> Ints:
    """Return a pack's number for each sample. A pack holds up to `most` samples of one group.

    `groups` ascends from 0, and the samples of a group come in random order.
    """
    # Whole units keep sums exact. The scale is a power of two, so integers lose nothing.
    exponent = _UNIT_BITS - math.frexp(max_size)[1]
    capacity = int(math.ldexp(max_size, exponent))
    units = np.clip(np.ceil(np.ldexp(sizes, exponent)), 1, capacity).astype(np.int64)
    keys = _sort_keys(groups, units)
    # From here on a sample is its place in sorted order, so rounds read memory in sequence.
    by_key = keys.argsort(kind="stable")
    keys, units, groups = keys[by_key], units[by_key], groups[by_key]
    left, places = np.arange(len(keys)), np.empty_like(by_key)
    places[by_key] = left
    numbers = np.full(len(keys), -1)
    shuffled, opened = places, 0
    while len(shuffled := shuffled[numbers[shuffled] < 0]):
        left = left[numbers[left] < 0]
        starters = shuffled[_starters(groups[left], units[left], capacity, most)]
        packs = numbers[starters] = opened + np.arange(len(starters))
        opened += len(packs)
        offers = _sort_keys(groups[starters], capacity - units[starters])
        seats = np.full(len(packs), most - 1)
        while len(packs) and len(left := left[numbers[left] < 0]):
            takers, dealt = _deal(keys[left], offers, seats)
            taken = left[dealt]
            numbers[taken] = packs[takers]
            np.add.at(offers, takers, units[taken])
            counts = np.bincount(takers, minlength=len(packs))
            # A pack that got nothing is closed, since samples only get fewer.
            packs, offers, seats = (each[counts > 0] for each in (packs, offers, seats - counts))
    return numbers[places]


def _sort_keys(groups: Ints, units: Ints) -> Ints:
    """Return numbers that sort by group, and then from the largest size to the smallest."""
    return ((groups + 1) << _UNIT_BITS) - 1 - units


def _units(keys: Ints) -> Ints:
    units: Ints = ~keys & (2**_UNIT_BITS - 1)
    return units


def _starters(groups: Ints, units: Ints, capacity: int, most: int) -> Ints:
    """Return the first few places of each group, one for each pack of the next wave."""
    firsts = run_starts(groups)
    by_size = -(-np.add.reduceat(units, firsts) // capacity)
    by_count = -(-np.diff(firsts, append=len(groups)) // most)
    needed = np.maximum(by_size, by_count)
    return runs(firsts, np.maximum(needed // _WAVE_PARTS, np.minimum(needed, _SMALLEST_WAVE)))


def _held_back(keys: Ints, offers: Ints) -> Ints:
    """Return the room that each pack keeps for its last sample, where no one sample can fill it."""
    groups = offers >> _UNIT_BITS
    firsts, ends = (keys.searchsorted(each << _UNIT_BITS) for each in (groups, groups + 1))
    largest = _units(keys.take(firsts, mode="clip"))
    small = _units(keys.take(firsts + (ends - firsts) * 9 // 10, mode="clip"))
    room = _units(offers)
    return np.where((room > largest) & (room >= 2 * small), small, 0)


def _deal(keys: Ints, offers: Ints, seats: Ints) -> tuple[Ints, Ints]:
    """Give each offer of room a run of samples that fit. Return who takes which of `keys`."""
    offers = offers + _held_back(keys, offers) * (seats > 1)
    takers = offers.argsort(kind="stable")
    offers = offers[takers]
    groups = offers >> _UNIT_BITS
    firsts, ends = keys.searchsorted(offers), keys.searchsorted((groups + 1) << _UNIT_BITS)
    largest = _units(keys.take(firsts, mode="clip"))
    wanted = np.minimum(np.minimum(_units(offers) // largest, seats[takers]), ends - firsts)
    # A run starts at its first fit or where the run before it ends, which is a running maximum.
    # It must not carry over into the next group, so each group is shifted above all before it.
    ahead = np.cumsum(wanted) - wanted
    shift = groups * (int(ahead[-1]) + 1) - ahead
    starts = np.maximum.accumulate(firsts + shift) - shift
    counts = np.clip(ends - starts, 0, wanted)
    return takers.repeat(counts), runs(starts, counts)
