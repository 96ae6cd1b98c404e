"""The placement problem: blocks with known lifetimes, to be given offsets at which live ones never overlap."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple


class Block(NamedTuple):
    """Live from step `lower` up to, and not including, step `upper`. Its size is above zero."""

    lower: int
    upper: int
    size: int


def extent(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    """The size of the arena that a placement needs."""
    return max((offset + block.size for block, offset in zip(blocks, offsets, strict=True)), default=0)


def lower_bound(blocks: Sequence[Block]) -> int:
    """The most bytes that are live at once; no placement can be smaller."""
    return sum(blocks[at].size for at in peak(blocks))


def peak(blocks: Sequence[Block]) -> list[int]:
    """The indexes of the blocks that are live at the first step that has the most bytes live."""
    changes: dict[int, int] = defaultdict(int)
    for lower, upper, size in blocks:
        changes[lower] += size
        changes[upper] -= size
    steps = sorted(changes)
    live = list(itertools.accumulate(changes[step] for step in steps))
    fullest = steps[live.index(max(live))] if steps else 0
    return [at for at, block in enumerate(blocks) if block.lower <= fullest < block.upper]


def in_sections(blocks: Sequence[Block]) -> list[Block]:
    """The same problem in the fewest steps, which are called sections. They count from 1 and none is empty."""
    lowers, uppers = {block.lower for block in blocks}, {block.upper for block in blocks}
    sections = {}
    section, has_begun = 1, False
    for step in sorted(lowers | uppers):
        if has_begun and step in uppers:
            section, has_begun = section + 1, False
        has_begun |= step in lowers
        sections[step] = section
    return [Block(sections[lower], sections[upper], size) for lower, upper, size in blocks]
