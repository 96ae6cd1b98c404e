import itertools
import os
import random

import numpy as np
import pytest

from kprof.engine.planner.blocks import Block, in_sections, lower_bound
from kprof.engine.planner.greedy import largest_first, lowest_first, overlaps
from kprof.engine.planner.packing import Packing
from kprof.engine.planner.placement import place, placements, steps

SEEDS = range(int(os.environ.get("KPROF_SEEDS", 40)))


def together(a, b):
    return a.lower < b.upper and b.lower < a.upper


def checked_size(blocks, offsets):
    ends = [offset + block.size for block, offset in zip(blocks, offsets, strict=True)]
    lower, upper, start, end = map(np.array, ([b.lower for b in blocks], [b.upper for b in blocks], offsets, ends))
    for at in range(len(blocks)):
        assert np.count_nonzero((lower < upper[at]) & (lower[at] < upper) & (start < end[at]) & (start[at] < end)) == 1
    assert min(offsets) == 0
    return max(ends)


def random_blocks(seed, count, longest, largest=1000):
    rng = random.Random(seed)
    lowers = [rng.randrange(count) for _ in range(count)]
    return [Block(lower, lower + rng.randint(1, longest), rng.randint(1, largest)) for lower in lowers]


def always_full(seed, load, length):
    """As much is live at every step, so that nothing may be wasted. Now and then that cannot be done."""
    rng, blocks = random.Random(seed), []
    for step in range(length):
        while free := load - sum(block.size for block in blocks if block.upper > step):
            blocks.append(Block(step, min(length, step + rng.randint(1, 4)), rng.randint(1, min(free, 3))))
    return blocks


def fits_by_brute_force(blocks, capacity, offsets=()):
    if len(offsets) == len(blocks):
        return True
    block = blocks[len(offsets)]
    taken = [(at, at + other.size) for other, at in zip(blocks, offsets, strict=False) if together(block, other)]
    return any(
        fits_by_brute_force(blocks, capacity, (*offsets, at))
        for at in range(capacity - block.size + 1)
        if all(end <= at or at + block.size <= start for start, end in taken)
    )


def cut_from_a_rectangle(seed, count):
    """Blocks that fill 2**20 bytes with no gap."""
    rng, blocks = random.Random(seed), [Block(0, 2**20, 2**20)]
    while len(blocks) < count:
        blocks.sort(key=lambda block: (block.upper - block.lower) * block.size * rng.random())
        lower, upper, size = blocks.pop()
        if rng.random() < 0.5:
            cut = rng.randrange(lower + 1, upper)
            blocks += [Block(lower, cut, size), Block(cut, upper, size)]
        else:
            cut = rng.randrange(1, size)
            blocks += [Block(lower, upper, cut), Block(lower, upper, size - cut)]
    return blocks


@pytest.mark.parametrize("seed", SEEDS)
def test_sections_keep_which_blocks_are_live_together(seed):
    blocks = random_blocks(seed, 30, 8)
    pairs = [together(*pair) for pair in itertools.combinations(blocks, 2)]
    assert [together(*pair) for pair in itertools.combinations(in_sections(blocks), 2)] == pairs
    assert overlaps(blocks) == sum(pairs)
    assert lower_bound(blocks) == max(sum(b.size for b in blocks if b.lower <= at < b.upper) for at in range(40))


@pytest.mark.parametrize("seed", SEEDS)
def test_each_placement_is_valid_aligned_and_smaller_than_the_last(seed):
    blocks = [block._replace(size=block.size * 64) for block in random_blocks(seed, 1 + seed % 40 * 2, 25)]
    found = list(placements(blocks, steps(30_000)))
    sizes = [checked_size(blocks, offsets) for offsets in found]
    assert sizes == sorted(set(sizes), reverse=True)
    assert sizes[0] <= checked_size(blocks, largest_first(in_sections(blocks)))
    assert all(offset % 64 == 0 for offsets in found for offset in offsets)


def test_the_exact_search_agrees_with_brute_force_on_what_fits():
    answers = set()
    for seed in range(10 * len(SEEDS)):
        load = 4 + seed % 3
        blocks = always_full(seed, load, 12)
        if seed % 4 == 0:  # some slack, too
            del blocks[seed % len(blocks)]
        fits = fits_by_brute_force(blocks, load)
        blocks = in_sections(random.Random(seed).sample(blocks, len(blocks)))
        packing = Packing(blocks, load, [1.0] * (max(block.upper for block in blocks) + 1))
        offsets = packing.search(10**9, lambda _: True)
        assert (offsets is not None, packing.is_impossible) == (fits, not fits), seed
        assert not fits or checked_size(blocks, offsets) <= load
        answers.add(fits)
    assert answers == {True, False}


def test_the_search_ends_by_itself_where_the_lower_bound_cannot_be_met():
    blocks = next(b for seed in itertools.count() if not fits_by_brute_force(b := always_full(seed, 5, 12), 5))
    *_, best = placements(blocks, lambda _: True)
    assert checked_size(blocks, best) == next(size for size in range(6, 20) if fits_by_brute_force(blocks, size))


@pytest.mark.parametrize("seed", range(4))
def test_the_search_finds_a_packing_with_no_gap_that_the_quick_placements_miss(seed):
    blocks = cut_from_a_rectangle(seed, 80)
    quick, *_, best = placements(blocks, steps(1_000_000))
    assert checked_size(blocks, quick) > checked_size(blocks, best) == 2**20


def test_a_run_searches_too_and_gets_what_it_would_get_again():
    blocks = random_blocks(1, 100, 12)
    quick, *_, best = placements(blocks, steps(50_000))
    assert list(place(blocks)) == best
    assert checked_size(blocks, best) < checked_size(blocks, quick)


def test_no_work_is_done_once_the_lower_bound_is_met():
    chain = [Block(at, at + 2, 8) for at in range(50)]
    (only,) = placements(chain, lambda _: pytest.fail("it searched"))
    assert checked_size(chain, only) == 16


def test_huge_sizes_and_steps_are_searched_exactly():
    small = random_blocks(1, 100, 12)
    blocks = [Block(b.lower * 2**200 - 2**300, b.upper * 2**200 - 2**300, b.size * 2**118 + 1) for b in small]
    blocks.append(Block(-(2**400), 2**400, 1))
    quick, *_, best = placements(blocks, steps(200_000))
    assert checked_size(blocks, quick) > checked_size(blocks, best) == lower_bound(blocks)


@pytest.mark.parametrize("longest", [3, 300, 3000])
def test_lowest_first_is_valid_and_tight_over_many_chunks(longest):
    blocks = in_sections(random_blocks(longest, 3000, longest))
    offsets = lowest_first(blocks, [block.upper - block.lower for block in blocks])
    assert checked_size(blocks, offsets) < 1.25 * lower_bound(blocks)


def test_nested_lifetimes_stack_with_no_waste():
    rng, count = random.Random(0), 2500
    blocks = [Block(at, 2 * count - at, rng.randint(1, 1000)) for at in range(count)]
    blocks += [Block(at, at + 1, 1) for at in range(2 * count)]
    assert checked_size(blocks, place(blocks)) == sum(block.size for block in blocks[:count]) + 1


def test_a_problem_too_large_for_the_exact_search_is_tightened_too():
    blocks = random_blocks(0, 4001, 30)
    quick, *_, best = placements(blocks, steps(1_500_000))
    assert checked_size(blocks, best) < checked_size(blocks, quick)
