"""Offsets for blocks with known lifetimes, such that blocks that are live together never overlap."""

import heapq
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple


class Block(NamedTuple):
    """Live from step `lower` up to, and not including, step `upper`."""

    lower: int
    upper: int
    size: int


def place(blocks: Sequence[Block]) -> list[int]:
    """Largest first, each at the lowest offset that is free for its whole life.

    Every offset is a sum of sizes, so it has any alignment that all the sizes have.
    """
    neighbours = _live_together(blocks)
    offsets: dict[int, int] = {}
    for at in sorted(range(len(blocks)), key=lambda at: (-blocks[at].size, blocks[at].lower)):
        offset = 0
        for start, size in sorted((offsets[n], blocks[n].size) for n in neighbours[at] if n in offsets):
            if start >= offset + blocks[at].size:
                break
            offset = max(offset, start + size)
        offsets[at] = offset
    return [offsets[at] for at in range(len(blocks))]


def lower_bound(blocks: Sequence[Block]) -> int:
    """The most bytes that are live at once; no placement can be smaller."""
    return sum(blocks[at].size for at in peak(blocks))


def peak(blocks: Sequence[Block]) -> list[int]:
    """The indexes of the blocks that are live at the first step that has the most bytes live."""
    changes: Counter[int] = Counter()
    for lower, upper, size in blocks:
        changes[lower] += size
        changes[upper] -= size
    steps = sorted(changes)
    live = list(itertools.accumulate(changes[step] for step in steps))
    fullest = steps[live.index(max(live))] if steps else 0
    return [at for at, block in enumerate(blocks) if block.lower <= fullest < block.upper]


def _live_together(blocks: Sequence[Block]) -> list[list[int]]:
    neighbours: list[list[int]] = [[] for _ in blocks]
    live: list[tuple[int, int]] = []
    for at in sorted(range(len(blocks)), key=lambda at: blocks[at].lower):
        while live and live[0][0] <= blocks[at].lower:
            heapq.heappop(live)
        for _, other in live:
            neighbours[at].append(other)
            neighbours[other].append(at)
        heapq.heappush(live, (blocks[at].upper, at))
    return neighbours
