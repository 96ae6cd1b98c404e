"""The life of a schedule: it is compiled (planned and ordered, with no addresses), linked, and then run."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kprof.engine.hcq.buffers import Allocator, Buffer, BufferSpec, Operand
from kprof.engine.hcq.commands import After, Command, Copy, advances_timeline
from kprof.engine.planner.plan import Plan, Request, Use, plan
from kprof.engine.sim.memory import ALIGNMENT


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


class Bound(NamedTuple):
    command: Command
    operands: tuple[Operand, ...] = ()


@dataclass(frozen=True)
class Linked:
    """The same commands with addresses. It owns its temporaries, which last for one run."""

    streams: Mapping[str, tuple[Bound, ...]]
    temporaries: tuple[Buffer, ...]


def compile_schedule(schedule: Schedule | Compiled | Linked) -> Compiled | Linked:
    if not isinstance(schedule, Schedule):
        return schedule
    steps = schedule.steps
    planned = plan(
        [Request(spec.size_bytes, spec.pinned) for spec in schedule.buffers],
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


def link(compiled: Compiled | Linked, pinned: Mapping[int, Buffer], allocator: Allocator, now_ps: int) -> Linked:
    """Allocate the arenas and patch in addresses. `pinned` gives the buffer for each pinned slot."""
    if isinstance(compiled, Linked):
        return compiled
    line = next((c.site.line for stream in compiled.streams.values() for c in reversed(stream)), None)
    blocks = allocator.arenas(compiled.plan.arenas.items(), line, now_ps)
    temporaries = {
        slot: allocator.place(compiled.buffers[slot], blocks[arena], offset)
        for slot, (arena, offset) in compiled.plan.placements.items()
    }
    buffers = {**pinned, **temporaries}

    def bind(command: Command) -> Bound:
        return Bound(command, tuple(Operand(buffers[slot.buffer], *slot[1:]) for slot in command.slots))

    streams = {queue: tuple(map(bind, stream)) for queue, stream in compiled.streams.items()}
    return Linked(streams, tuple(temporaries.values()))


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
