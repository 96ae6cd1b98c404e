"""Compiling a schedule: it is planned, and its queues are ordered. No address is known yet."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kprof.engine.core import symbolic
from kprof.engine.hcq.buffers import BufferSpec
from kprof.engine.hcq.commands import After, Command, Copy, advances_timeline
from kprof.engine.planner.plan import Plan, Request, Use, plan
from kprof.engine.sim.memory import ALIGNMENT

SPREAD = "spread."  # begins the names of arenas that lie in every cube, at the same size in each


class Step(NamedTuple):
    queue: str
    command: Command


@dataclass(frozen=True)
class Schedule:
    """Steps in an order that gives the right result when they run one at a time."""

    buffers: tuple[BufferSpec, ...]
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Compiled:
    """Each queue's commands, with the waits between queues that keep the schedule's result."""

    buffers: tuple[BufferSpec, ...]
    plan: Plan
    streams: Mapping[str, tuple[Command, ...]]

    @cached_property
    def awaited(self) -> dict[str, set[int]]:
        """Each queue that another waits for, and the counts that it has to signal."""
        found: dict[str, set[int]] = defaultdict(set)
        for stream in self.streams.values():
            for command in stream:
                if isinstance(command, After):
                    found[command.queue].add(command.count)
        return dict(found)


def compile_schedule(
    schedule: Schedule | Compiled, cubes: int = 1, largest: symbolic.Evaluate = symbolic.peek
) -> Compiled:
    """The plan has room for each symbolic size at its `largest`."""
    if isinstance(schedule, Compiled):
        return schedule
    steps = schedule.steps
    planned = plan(
        [
            Request(max(spec.resized(largest).part_sizes(cubes)), spec.pinned, SPREAD if spec.split else "")
            for spec in schedule.buffers
        ],
        [Use(queue, tuple(slot.buffer for slot in c.slots), isinstance(c, Copy)) for queue, c in steps],
        ALIGNMENT,
    )

    streams: dict[str, list[Command]] = defaultdict(list)
    issued: Counter[str] = Counter()
    counts: list[int] = []  # for each step, what its queue's timeline has gained once it is done
    waited: Counter[tuple[str, str]] = Counter()
    for (queue, command), earlier in zip(steps, _dependencies(steps), strict=True):
        wanted: dict[str, int] = {}
        for at in sorted(earlier | planned.after.get(len(counts), frozenset())):
            wanted[steps[at].queue] = counts[at]
        for other, count in wanted.items():
            if other != queue and count > waited[queue, other]:
                waited[queue, other] = count
                streams[queue].append(After(site=command.site, queue=other, count=count))
        streams[queue].append(command)
        issued[queue] += advances_timeline(command)
        counts.append(issued[queue])
    return Compiled(schedule.buffers, planned, {queue: tuple(stream) for queue, stream in streams.items()})


def _dependencies(steps: tuple[Step, ...]) -> list[set[int]]:
    """For each step, the last write of what it touches, and each queue's last read of what it writes."""
    writer: dict[int, int] = {}
    readers: dict[int, dict[str, int]] = defaultdict(dict)
    found = []
    for at, (queue, command) in enumerate(steps):
        earlier = {writer[slot.buffer] for slot in command.slots if slot.buffer in writer}
        for slot in command.slots:
            if slot.writes:
                earlier.update(readers.pop(slot.buffer, {}).values())
                writer[slot.buffer] = at
            else:
                readers[slot.buffer][queue] = at
        found.append(earlier - {at})
    return found
