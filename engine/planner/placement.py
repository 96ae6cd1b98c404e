"""Offsets for blocks: a quick placement first, then ever smaller ones for as long as a budget lasts."""

import functools
import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence

from kprof.engine.planner.blocks import Block, extent, in_sections, lower_bound
from kprof.engine.planner.greedy import largest_first, lowest_first, overlaps
from kprof.engine.planner.packing import Budget, Packing

_MOST_PACKED = 4000  # the exact search needs a bit for each block in each section
_MOST_OVERLAPS_PER_BLOCK = 64  # beyond this, largest-first would take quadratic time
_STEPS_PER_BLOCK = 500  # the budget of `place`
_STEPS_TO_SORT, _STEPS_TO_PLACE = 10, 50  # for each block, what it costs to begin a packing, and a greedy pass

# What makes a block go early, from its life in sections and its size beside the largest. Powers are left out,
# since unlike a square root they do not round alike on every machine.
_Style = Callable[[int, float], float]
_STYLES: tuple[_Style, ...] = (
    lambda life, size: life + size,
    lambda life, size: life * math.sqrt(math.sqrt(size)),
    lambda life, size: life * size,
)


def place(blocks: Sequence[Block]) -> Sequence[int]:
    """The offsets that a run uses: the best within a small budget, and the same on any machine."""
    if len(blocks) <= _MOST_PACKED:
        return _searched(tuple(blocks))
    return next(placements(blocks, steps(0)))


@functools.lru_cache(maxsize=32)  # a loop asks for the same few plans again and again
def _searched(blocks: tuple[Block, ...]) -> tuple[int, ...]:
    *_, best = placements(blocks, steps(_STEPS_PER_BLOCK * len(blocks)))
    return tuple(best)


def steps(count: int) -> Budget:
    """A budget of work and not of time, so that what it finds does not depend on the machine."""

    def spend(done: int) -> bool:
        nonlocal count
        count -= done
        return count > 0

    return spend


def placements(blocks: Sequence[Block], budget: Budget) -> Iterator[list[int]]:
    """At least one placement, each smaller than the last, until the budget is spent or none can be smaller.

    Every offset is a sum of sizes, so it has any alignment that all the sizes have.
    """
    blocks = in_sections(blocks)
    bound, is_small = lower_bound(blocks), len(blocks) <= _MOST_PACKED
    quick = [largest_first(blocks)] if overlaps(blocks) <= _MOST_OVERLAPS_PER_BLOCK * len(blocks) else []
    # A large problem gets both even so, which keeps its time in proportion to its size and not to luck.
    if not (is_small and quick and extent(blocks, quick[0]) == bound):
        quick.append(lowest_first(blocks, _priorities(blocks, _STYLES[0])))
    best = min(quick, key=functools.partial(extent, blocks))
    yield best
    if (size := extent(blocks, best)) > bound:
        yield from (_packed if is_small else _reordered)(blocks, bound, size, budget)


def _packed(blocks: Sequence[Block], bound: int, size: int, budget: Budget) -> Iterator[list[int]]:
    """Many short exact searches, in turn for the bound itself and for something a little below the best so far.

    One that starts badly seldom recovers, so starting again in another order beats going on.
    """
    rng = random.Random(0)
    unit = math.gcd(*(block.size for block in blocks))
    troubles = [[1.0] * (max(block.upper for block in blocks) + 1) for _ in range(2)]
    styles = [_priorities(blocks, style) for style in _STYLES]
    attempt = 0
    while size > bound and budget(_STEPS_TO_SORT * len(blocks)):
        gain = 1 + (size - bound) // unit * int(rng.random() * 512) // 1024
        capacity = size - gain * unit if attempt % 2 else bound
        trouble = troubles[attempt % 2]
        trouble[:] = [1 + (weight - 1) * 0.9 for weight in trouble]
        priorities = [priority * (1 + 2 * rng.random()) for priority in styles[attempt % len(styles)]]
        order = sorted(range(len(blocks)), key=priorities.__getitem__, reverse=True)
        turn = attempt // 2 + 1
        patience = math.isqrt(turn & -turn)  # ever more rarely, an ever longer search
        packing = Packing([blocks[at] for at in order], capacity, trouble)
        if found := packing.search(patience * (8 + len(blocks) // 4), budget):
            offsets = [offset for _, offset in sorted(zip(order, found, strict=True))]
            size = extent(blocks, offsets)
            yield offsets
        elif packing.is_impossible:
            bound = capacity + unit
        attempt += 1


def _reordered(blocks: Sequence[Block], bound: int, size: int, budget: Budget) -> Iterator[list[int]]:
    """Pass after pass of `lowest_first`, in which the blocks that ended up too high go earlier the next time."""
    rng = random.Random(0)
    priorities = _priorities(blocks, _STYLES[0])
    while size > bound and budget(_STEPS_TO_PLACE * len(blocks)):
        offsets = lowest_first(blocks, priorities)
        if (found := extent(blocks, offsets)) < size:
            size = found
            yield offsets
        for at, (block, offset) in enumerate(zip(blocks, offsets, strict=True)):
            if offset + block.size > bound:
                priorities[at] = min(priorities[at] * (1 + rng.random() / 2), sys.float_info.max)


def _priorities(blocks: Sequence[Block], style: _Style) -> list[float]:
    largest = max(block.size for block in blocks)
    return [style(upper - lower, size / largest) for lower, upper, size in blocks]
