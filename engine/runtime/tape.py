"""What one call of a jitted function gave the device, kept as one schedule that can run again."""

import dataclasses
import weakref
import zlib
from collections.abc import Collection, Mapping
from contextvars import ContextVar
from typing import Any

from kprof.engine.core import symbolic
from kprof.engine.core.site import Region, Site, describe, here
from kprof.engine.graph.node import Node
from kprof.engine.graph.storage import Storage, Watch
from kprof.engine.hcq.buffers import Buffer, BufferSpec
from kprof.engine.hcq.commands import Command, Copy, HostMemory, Launch
from kprof.engine.hcq.link import Link
from kprof.engine.hcq.schedule import Compiled, Schedule, Step

current: "ContextVar[Tape | None]" = ContextVar("kprof_tape", default=None)


def unrepeatable(what: str) -> None:
    """Say that the script has just done something which a replay could not."""
    if tape := current.get():
        tape.refusal = tape.refusal or f"it {what} at {describe(here().line)}"


class Tape:
    """The call runs as it would without a jit, and its schedules are joined here as they are submitted."""

    def __init__(self) -> None:
        self.watch, self.region = Watch(), here().region
        self.refusal = ""  # why it cannot be replayed
        self.outside: dict[int, weakref.ref[Storage]] = {}  # the buffers that were there before it, by slot
        self.slots: dict[Buffer, int] = {}
        self._specs: list[BufferSpec] = []
        self._steps: list[Step] = []

    def earlier(self, pending: list[Node], roots: Collection[Node]) -> list[Node]:
        """The nodes from before the call that it needs. They run once, and are no part of it."""
        since = self.watch.since
        return [
            node
            for node in pending
            if node.serial < since
            and (
                node.forced
                or node in roots
                or any(reader.serial > since for reader in node.live_readers())
                or node.held
            )
        ]

    def add(self, schedule: Schedule, pinned: Mapping[int, Buffer], known: Mapping[int, Node]) -> None:
        """`known` has the node of each buffer that was in memory before this schedule."""
        numbers = []
        for at, spec in enumerate(schedule.buffers):
            number = self.slots.setdefault(pinned[at], len(self._specs)) if at in pinned else len(self._specs)
            if number == len(self._specs):
                self._specs.append(spec)
                if at in known:
                    self.outside[number] = known[at].storage
            numbers.append(number)
        for queue, command in schedule.steps:
            slots = tuple(slot._replace(buffer=numbers[slot.buffer]) for slot in command.slots)
            self._steps.append(Step(queue, _fresh(command, slots=slots)))

    def schedule(self, results: Collection[int]) -> Schedule:
        """All of it. What is neither a result nor from outside is now a temporary."""
        specs = (spec._replace(pinned=at in results or at in self.outside) for at, spec in enumerate(self._specs))
        return Schedule(tuple(specs), tuple(self._steps))

    @property
    def uploads(self) -> bool:
        return any(isinstance(command, Copy) for _, command in self._steps)

    @property
    def identity(self) -> list[object]:
        """Equal for two calls that gave the device the same kernels and the same data."""
        return [
            (_identity(command), [slot.offset for slot in command.slots if isinstance(slot.offset, int)])
            for _, command in self._steps
        ]


@dataclasses.dataclass(eq=False)
class Replay:
    """A tape, compiled. It holds no device memory."""

    compiled: Compiled
    link: Link
    region: Region | None  # the one around the call that was taped

    def __post_init__(self) -> None:
        commands = [command for stream in self.compiled.streams.values() for command in stream]
        self.written = {slot.buffer for command in commands for slot in command.slots if slot.writes}

    def again(self, value: symbolic.Evaluate, around: Region | None) -> Compiled:
        """Its commands for one more run: with new values of the variables, and their regions entered anew."""
        regions = {self.region: around}

        def entered(region: Region | None) -> Region | None:
            if region not in regions:
                parent = entered(region.parent) if region else None
                regions[region] = region and Region.inside(parent, region.name)
            return regions[region]

        def renewed(command: Command) -> Command:
            site = Site(command.site.line, entered(command.site.region))
            if isinstance(command, Launch):
                return _fresh(command, site=site, kernel=command.kernel.rebound(value))
            return _fresh(command, site=site)

        streams = {queue: tuple(map(renewed, stream)) for queue, stream in self.compiled.streams.items()}
        return Compiled(tuple(spec.resized(value) for spec in self.compiled.buffers), self.compiled.plan, streams)


def _fresh(command: Command, **changes: Any) -> Command:
    """What is done on every call is no setup; and an upload lets go of its array, so each needs its own hold."""
    if isinstance(command, Launch | Copy):
        changes["setup"] = False
    if isinstance(command, Copy) and command.host:
        changes["host"] = HostMemory(command.host.array, command.host.missing)
    return dataclasses.replace(command, **changes)


def _identity(command: Command) -> object:
    if isinstance(command, Copy) and command.host and command.host.array is not None:
        return zlib.crc32(command.host.array.reshape(-1).view("u1").data)
    return command.kernel.identity if isinstance(command, Launch) else None
