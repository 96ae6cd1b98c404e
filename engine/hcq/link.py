"""Linking a compiled schedule: its arenas are allocated, and addresses are patched into its slots."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from kprof.engine.core import symbolic
from kprof.engine.hcq.allocator import Allocator
from kprof.engine.hcq.buffers import Buffer, Operand
from kprof.engine.hcq.commands import After, Command, Wait, advances_timeline
from kprof.engine.hcq.fence import Fence
from kprof.engine.hcq.schedule import Compiled
from kprof.engine.hcq.signal import Mark, Signal
from kprof.engine.hcq.slots import Ring, Slots, own_words


class Bound(NamedTuple):
    command: Command
    operands: tuple[Operand, ...] = ()
    words: memoryview = own_words(0)  # where its queue reads the operands' addresses
    sets: Mark | None = None  # one of its schedule's signals, as it ends


class Host(Protocol):
    """What linking needs of the driver."""

    now_ps: int
    allocator: Allocator
    ring: Ring

    def signal(self, name: str) -> Signal: ...


@dataclass(eq=False)
class Link:
    """What stays from one run of a linked schedule to the next. It holds no buffer."""

    owner: str  # the jitted function; empty for a one-shot link
    timelines: Mapping[str, Signal]  # of the queue that each stream goes to
    slots: Slots
    fence: Fence
    runs: int = 0


@dataclass(frozen=True)
class Linked(Compiled):
    """A schedule with the addresses of one run. Its temporaries last for that run."""

    link: Link
    bound: Mapping[str, tuple[Bound, ...]]
    temporaries: tuple[Buffer, ...]


def link(
    compiled: Compiled,
    pinned: Mapping[int, Buffer],
    timelines: Mapping[str, Signal],
    host: Host,
    kept: Link | None = None,
    value: symbolic.Evaluate = symbolic.peek,
) -> Linked:
    """`pinned` gives the buffer for each pinned slot, and `value` the values of the variables.

    The slots are borrowed from the ring, or are those of a `kept` link whose fence has been passed.
    """
    if isinstance(compiled, Linked):
        return compiled
    line = next((c.site.line for stream in compiled.streams.values() for c in reversed(stream)), None)
    temporaries = host.allocator.temporaries(compiled.plan, compiled.buffers, line, host.now_ps)
    made = kept or _link(compiled, timelines, "", host.ring.borrow(_words(compiled), compiled.awaited))
    buffers, slots = {**pinned, **temporaries}, made.slots
    used = 0

    def bind(queue: str) -> Iterator[Bound]:
        nonlocal used
        awaited, count = compiled.awaited.get(queue, ()), 0
        for command in compiled.streams[queue]:
            if isinstance(command, After):
                yield Bound(
                    Wait(site=command.site, signal=slots.signals[command.queue], value=command.count, derived=True)
                )
                continue
            operands = tuple(
                buffers[buffer].operand(value(offset), value(size_bytes), reads, writes)
                for buffer, offset, size_bytes, reads, writes in command.slots
            )
            words, used = slots.words[used : used + len(operands)], used + len(operands)
            for at, operand in enumerate(operands):
                words[at] = operand.address
            count += (advances := advances_timeline(command))
            sets = (slots.signals[queue], count) if advances and count in awaited else None
            yield Bound(command, operands, words, sets)

    bound = {queue: tuple(bind(queue)) for queue in compiled.streams}
    return Linked(compiled.buffers, compiled.plan, compiled.streams, made, bound, tuple(temporaries.values()))


def own_link(compiled: Compiled, timelines: Mapping[str, Signal], host: Host, owner: str) -> Link:
    """A link for many runs, with slots and signals of its own."""
    signals = {queue: host.signal(f"{owner}.{queue}") for queue in compiled.awaited}
    return _link(compiled, timelines, owner, Slots(own_words(_words(compiled)), signals))


def _link(compiled: Compiled, timelines: Mapping[str, Signal], owner: str, slots: Slots) -> Link:
    used = {queue: timelines[queue] for queue in compiled.streams}
    counts = {used[queue]: sum(map(advances_timeline, stream)) for queue, stream in compiled.streams.items()}
    return Link(owner, used, slots, Fence(counts, list(slots.signals.values()), kept=bool(owner)))


def _words(compiled: Compiled) -> int:
    return sum(len(command.slots) for stream in compiled.streams.values() for command in stream)
