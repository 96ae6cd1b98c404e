"""From a linear schedule to arenas: where each temporary buffer lies, and the order that reuse needs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kprof.engine.planner.blocks import Block, extent, peak
from kprof.engine.planner.placement import place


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
    held_until = _held_until(steps)
    members: dict[str, dict[int, Block]] = defaultdict(dict)
    for buffer, used in users.items():
        copied = any(steps[at].is_copy for at in used)
        last = held_until[used[-1]] if copied else used[-1]
        size = -(-max(requests[buffer].size_bytes, 1) // alignment) * alignment
        members[requests[buffer].space + ("copy" if copied else "compute")][buffer] = Block(used[0], last + 1, size)

    # Offsets, and the order that they need.
    arenas, placements, peaks = {}, {}, {}
    after: dict[int, set[int]] = defaultdict(set)
    for name, group in members.items():
        buffers, blocks = list(group), list(group.values())
        peaks[name] = tuple(buffers[at] for at in peak(blocks))
        offsets = place(blocks)
        bound = sum(group[buffer].size for buffer in peaks[name])
        arenas[name] = Arena(extent(blocks, offsets), bound, sum(block.size for block in blocks))
        lasts: list[dict[str, int]] = []  # for each block, its last step on each queue
        for buffer, offset, replaced in zip(buffers, offsets, _replaced(blocks, offsets), strict=True):
            placements[buffer] = Placement(name, offset)
            lasts.append({steps[at].queue: at for at in users[buffer]})
            for queue, first in {steps[at].queue: at for at in reversed(users[buffer])}.items():
                if earlier := [at for other in replaced for on, at in lasts[other].items() if on != queue]:
                    after[first].update(earlier)
    return Plan(arenas, placements, {at: frozenset(earlier) for at, earlier in after.items()}, peaks)


def _held_until(steps: Sequence[Use]) -> list[int]:
    """For each step, the last copy of the next run of copies, or the step itself if no copy follows.

    A copy's buffer is held that long, so that those copies can overlap the kernel that reads it.
    """
    held = list(range(len(steps)))
    run_end = None
    for at in reversed(range(len(steps) - 1)):
        if steps[at + 1].is_copy and not (at + 2 < len(steps) and steps[at + 2].is_copy):
            run_end = at + 1
        held[at] = run_end or at
    return held


def _replaced(blocks: Sequence[Block], offsets: Sequence[int]) -> Iterator[list[int]]:
    """For each block in turn, the blocks before it that last held its bytes."""
    ends = [offset + block.size for block, offset in zip(blocks, offsets, strict=True)]
    edges = {edge: at for at, edge in enumerate(sorted({*offsets, *ends}))}
    # A range of bytes has its tenant at the edge where it begins, and `begins` marks those edges.
    tenants: list[int | None] = [None] * len(edges)
    begins = bytearray(len(edges))
    begins[0] = begins[-1] = 1
    for block, (offset, end) in enumerate(zip(offsets, ends, strict=True)):
        first, stop = edges[offset], edges[end]
        at, previous = begins.rfind(1, 0, first + 1), []
        while at < stop:
            if (tenant := tenants[at]) is not None:
                previous.append(tenant)
            begins[at] = at < first
            at = begins.find(1, at + 1)
        if at > stop:
            begins[stop], tenants[stop] = 1, tenant
        begins[first], tenants[first] = 1, block
        yield previous
