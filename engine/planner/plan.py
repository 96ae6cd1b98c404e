"""From a linear schedule to arenas: where each temporary buffer lies, and the order that reuse needs."""

import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kprof.engine.planner.placement import Block, peak, place


class Request(NamedTuple):
    """A buffer to plan. A pinned one is left alone. Each `space` has arenas of its own, whose names it begins."""

    size_bytes: int
    pinned: bool = False
    space: str = ""


class Use(NamedTuple):
    """One step of the schedule. A step that uses a view names the view's base, which keeps it alive."""

    queue: str
    buffers: tuple[int, ...]
    is_copy: bool = False


class Placement(NamedTuple):
    arena: str
    offset: int


class Arena(NamedTuple):
    size_bytes: int
    lower_bound_bytes: int
    no_reuse_bytes: int


@dataclass(frozen=True)
class Plan:
    arenas: Mapping[str, Arena]  # `compute` and `copy`, where they hold anything
    placements: Mapping[int, Placement]  # for each temporary buffer that is used
    after: Mapping[int, frozenset[int]]  # a step, and the steps on other queues whose memory it reuses
    peaks: Mapping[str, tuple[int, ...]]  # for each arena, the buffers that are live together at its lower bound


def plan(requests: Sequence[Request], steps: Sequence[Use], alignment: int) -> Plan:
    # Lifetimes.
    users: dict[int, list[int]] = defaultdict(list)
    for at, step in enumerate(steps):
        for buffer in dict.fromkeys(step.buffers):
            if not requests[buffer].pinned:
                users[buffer].append(at)

    # Buffers that a copy touches get an arena of their own. Sharing one with the rest would make a copy
    # wait for the kernel whose output it replaces, and that kernel for the copy before.
    copies = [at for at, step in enumerate(steps) if step.is_copy]
    members: dict[str, dict[int, Block]] = defaultdict(dict)
    for buffer, used in users.items():
        copied = any(steps[at].is_copy for at in used)
        last = _held_until(used[-1], copies) if copied else used[-1]
        size = -(-max(requests[buffer].size_bytes, 1) // alignment) * alignment
        members[requests[buffer].space + ("copy" if copied else "compute")][buffer] = Block(used[0], last + 1, size)

    # Offsets, and the order that they need.
    arenas, placements, peaks = {}, {}, {}
    after: dict[int, set[int]] = defaultdict(set)
    for name, group in members.items():
        buffers, blocks = list(group), list(group.values())
        peaks[name] = tuple(buffers[at] for at in peak(blocks))
        offsets = place(blocks)
        size = max(offset + block.size for offset, block in zip(offsets, blocks, strict=True))
        arenas[name] = Arena(size, sum(group[b].size for b in peaks[name]), sum(block.size for block in blocks))
        tenants = _Tenants()
        for (buffer, block), offset in zip(group.items(), offsets, strict=True):
            placements[buffer] = Placement(name, offset)
            before = [at for other in tenants.replace(offset, offset + block.size, buffer) for at in users[other]]
            for first in {steps[at].queue: at for at in reversed(users[buffer])}.values():
                after[first].update(at for at in before if steps[at].queue != steps[first].queue)
    return Plan(arenas, placements, {at: frozenset(earlier) for at, earlier in after.items() if earlier}, peaks)


def _held_until(last_use: int, copies: list[int]) -> int:
    """Hold a copy's buffer past the next run of copies, so that they can overlap the kernel that reads it."""
    at = bisect.bisect_right(copies, last_use)
    if at == len(copies):
        return last_use
    while at + 1 < len(copies) and copies[at + 1] == copies[at] + 1:
        at += 1
    return copies[at]


class _Tenants:
    """The buffer that last held each byte of an arena."""

    def __init__(self) -> None:
        self._starts = [0]
        self._owners: list[int | None] = [None]

    def replace(self, start: int, end: int, owner: int) -> list[int]:
        """Give a range to a new owner, and return those who had it."""
        first, stop = self._split(start), self._split(end)
        previous = [tenant for tenant in self._owners[first:stop] if tenant is not None]
        self._starts[first:stop], self._owners[first:stop] = [start], [owner]
        return previous

    def _split(self, offset: int) -> int:
        at = bisect.bisect_left(self._starts, offset)
        if at == len(self._starts) or self._starts[at] != offset:
            self._starts.insert(at, offset)
            self._owners.insert(at, self._owners[at - 1])
        return at
