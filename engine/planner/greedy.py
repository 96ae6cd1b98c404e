"""Two placements that take one pass each."""

import bisect
import heapq
from collections.abc import Sequence

import numpy as np

from kprof.engine.planner.blocks import Block

_CHUNK = 512
_TAKEN = np.iinfo(np.int32).max


def overlaps(blocks: Sequence[Block]) -> int:
    """How many pairs of blocks are live together."""
    uppers = sorted(block.upper for block in blocks)
    return sum(at - bisect.bisect_right(uppers, lower) for at, lower in enumerate(sorted(b.lower for b in blocks)))


def largest_first(blocks: Sequence[Block]) -> list[int]:
    """Each block at the lowest offset that is free for its whole life. It costs time and memory for each overlap."""
    sizes = [block.size for block in blocks]
    by_start = sorted(range(len(blocks)), key=lambda at: blocks[at].lower)
    earlier: list[list[int]] = [[] for _ in blocks]  # live together with a block, and placed before it
    live: list[tuple[int, int]] = []
    for at in by_start:
        lower, upper, size = blocks[at]
        while live and live[0][0] <= lower:
            heapq.heappop(live)
        for _, other in live:
            if sizes[other] >= size:
                earlier[at].append(other)
            else:
                earlier[other].append(at)
        heapq.heappush(live, (upper, at))

    offsets = [0] * len(blocks)
    for at in sorted(by_start, key=sizes.__getitem__, reverse=True):
        offset = 0
        for other in sorted(earlier[at], key=offsets.__getitem__):
            if offsets[other] >= offset + sizes[at]:
                break
            offset = max(offset, offsets[other] + sizes[other])
        offsets[at] = offset
    return offsets


def lowest_first(blocks: Sequence[Block], priorities: Sequence[float]) -> list[int]:
    """Fill the lowest stretch of the skyline with the block of highest priority whose life lies within it.

    A stretch that holds none rises to its lower neighbour. `blocks` are in sections, and priorities are above zero.
    """
    waiting = _Waiting(blocks, priorities)
    offsets = [0] * len(blocks)
    end = max(block.upper for block in blocks)
    # The stretches, each under its first section, and the first section of the one that ends at each.
    heights, stops, starts = {1: 0}, {1: end}, {end: 1}
    lowest = [(0, 1)]

    def level(start: int, stop: int, height: int) -> None:
        if heights.get(stop) == height:
            del heights[stop]
            stop = stops[stop]
        if start > 1 and heights[starts[start]] == height:
            heights.pop(start, None)
            start = starts[start]
        else:
            heapq.heappush(lowest, (height, start))
        heights[start], stops[start], starts[stop] = height, stop, start

    for _ in blocks:
        at = None
        while at is None:
            height, start = lowest[0]
            if heights.get(start) != height:
                heapq.heappop(lowest)
            elif (at := waiting.take(start, stop := stops[start])) is None:
                level(start, stop, min(heights[side] for side in (starts.get(start), stop) if side in heights))
        lower, upper, size = blocks[at]
        offsets[at] = height
        if start < lower:
            stops[start], starts[lower] = lower, start
        if upper < stop:
            heights[upper], stops[upper], starts[stop] = height, stop, upper
            heapq.heappush(lowest, (height, upper))
        level(lower, upper, height + size)
    return offsets


class _Waiting:
    """The blocks that have no offset yet, in order of their first section."""

    def __init__(self, blocks: Sequence[Block], priorities: Sequence[float]) -> None:
        lowers, uppers = np.array([b.lower for b in blocks]), np.array([b.upper for b in blocks], np.int32)
        weights = np.array(priorities, np.float64)
        self._indexes = np.lexsort((-weights, lowers))
        self._uppers, self._priorities = uppers[self._indexes], weights[self._indexes]
        self._firsts: list[int] = np.searchsorted(lowers[self._indexes], np.arange(uppers.max() + 1)).tolist()
        self._soonest = np.minimum.reduceat(self._uppers, np.arange(0, len(blocks), _CHUNK))  # each chunk's least upper

    def take(self, start: int, stop: int) -> int | None:
        """Remove a block that lies within these sections: the best of the two chunks from the first that has one.

        Looking no further keeps the cost of a choice the same however many blocks are live.
        """
        first, last = self._firsts[start], self._firsts[stop]
        while first < last:
            chunk = first // _CHUNK + 2
            window = slice(first, min(last, chunk * _CHUNK))
            scores = self._priorities[window] * (self._uppers[window] <= stop)
            best = int(scores.argmax())
            if scores[best]:
                return self._remove(first + best)
            if window.stop == last:
                break
            fitting = self._soonest[chunk : last // _CHUNK + 1] <= stop
            skipped = int(fitting.argmax())
            first = (chunk + skipped) * _CHUNK if fitting[skipped] else last
        return None

    def _remove(self, at: int) -> int:
        chunk = at // _CHUNK
        upper, self._uppers[at] = self._uppers[at], _TAKEN
        if upper == self._soonest[chunk]:
            self._soonest[chunk] = self._uppers[chunk * _CHUNK : (chunk + 1) * _CHUNK].min()
        return int(self._indexes[at])
