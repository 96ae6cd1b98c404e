"""A greenlet on a PE, with its own clock.

A strand runs ahead of the simulation. Each engine keeps the time at which it is free, so a command's start
and end are known when it is issued, and waiting for it only moves the strand's clock. A strand yields to
SimPy only before it touches something that others share, and only if someone else is due first. Events at
one instant are ordered by PE, so the result does not depend on how often anyone yields.
"""

from collections.abc import Callable, Iterable
from typing import Protocol

import simpy
from greenlet import greenlet

from kprof.engine.core.ops import ELEMENTWISE
from kprof.engine.core.site import Line
from kprof.engine.sim.costs import PS_PER_SECOND, Costs
from kprof.engine.sim.detail import FULL_BYTES, Detail
from kprof.engine.sim.device import Device
from kprof.engine.sim.fabric import Fabric, Route
from kprof.engine.sim.memory import Mapping, Memory
from kprof.engine.sim.scratchpad import Slot
from kprof.trace.spans import ROW, Kind
from kprof.trace.writer import Recorder

_pack = ROW.pack
_SPECIAL = frozenset(name for name, op in ELEMENTWISE.items() if op.special)
_CPU, _READ, _WRITE, _GEMM, _MATH = map(int, (Kind.CPU, Kind.READ, Kind.WRITE, Kind.GEMM, Kind.MATH))
_WAIT_READ, _WAIT_GEMM, _WAIT_MATH = map(int, (Kind.WAIT_READ, Kind.WAIT_GEMM, Kind.WAIT_MATH))


class Cancelled(BaseException):
    """Unwinds a greenlet whose launch has failed. Not an `Exception`, so that no kernel catches it."""


class Hardware:
    """What all the PEs share."""

    def __init__(self, device: Device, recorder: Recorder) -> None:
        self.device = device
        self.recorder = recorder
        self.env = simpy.Environment()
        self.costs = Costs(device)
        self.fabric = Fabric(device)
        self.memory = Memory(device)
        self.always_yield = False  # yield before every command, as stepping needs; it changes no result


class Pe:
    """When each engine of a PE is next free."""

    __slots__ = ("cube", "dma_ps", "gemm_ps", "number", "routes", "shared", "vector_ps")

    def __init__(self, number: int, cube: int) -> None:
        self.number, self.cube = number, cube
        self.dma_ps = self.gemm_ps = self.vector_ps = 0
        self.routes: dict[int, Route] = {}
        self.shared = False  # its scheduler is at work, so two strands use its engines


class Run(Protocol):
    """What a strand needs to know of its launch."""

    start_ps: int
    detail: Detail
    error: BaseException | None


class Strand:
    def __init__(self, hardware: Hardware, run: Run, pe: Pe, program: int, now_ps: int, scheduler: bool) -> None:
        self.hardware, self.run, self.pe, self.program = hardware, run, pe, program
        self.now_ps = now_ps
        self.source_id = 0
        self.locate: Callable[[Line], int] = hardware.recorder.source_id
        self.translate: Callable[[int, int], Mapping | None] = hardware.memory.translate
        self.blocked: tuple[Kind, int] | None = None  # its wait and that wait's name, while it has no end
        self.last_write = (0, -1)  # when its writes end, and the argument of the last
        self.last_read = (0, -1)
        self._env, self._costs = hardware.env, hardware.costs
        self._dispatch_ps = 0 if scheduler else hardware.costs.dispatch_ps
        self._dma_bandwidth = hardware.device.pe.dma.bandwidth
        self._always_yield, self._scheduler = hardware.always_yield, scheduler
        self._rows, self._zero_ps = run.detail.spans, run.start_ps
        self._priority = simpy.events.EventPriority(2 + 2 * pe.number + scheduler)  # after the queues' events
        self._event = simpy.Event(hardware.env)
        self._event._ok = True  # it is scheduled directly and used again, which is half the cost of a timeout
        self._greenlet: greenlet

    # Taking turns

    def start(self, main: Callable[[], None]) -> None:
        def enter(_: simpy.Event) -> None:
            self._greenlet = greenlet(main)  # made here, so that its parent is whoever drives SimPy
            self._greenlet.switch()

        self._event.callbacks = [enter]
        self._env.schedule(self._event, self._priority, self.now_ps - self._env.now)

    def sync(self) -> None:
        """Let everything that comes before this strand's present happen."""
        if self.now_ps >= self._env.peek() or self._always_yield:
            self._event.callbacks = [self._greenlet.switch]
            self._env.schedule(self._event, self._priority, self.now_ps - self._env.now)
            self._greenlet.parent.switch()  # type: ignore[union-attr]

    def block(self, kind: Kind, name_id: int = 0) -> None:
        """Wait until another strand calls `wake`. The caller has synced."""
        self.blocked = (kind, name_id)
        self._greenlet.parent.switch()  # type: ignore[union-attr]
        self.wait_until(int(self._env.now), kind, name_id=name_id)

    def wake(self, time_ps: int) -> None:
        if self.blocked:
            self.blocked = None
            self._event.callbacks = [self._greenlet.switch]
            self._env.schedule(self._event, self._priority, max(time_ps, self.now_ps) - self._env.now)

    def check(self) -> None:
        if self.run.error is not None:
            raise Cancelled

    # Waiting

    def wait_until(self, time_ps: int, kind: int, arg: int = -1, name_id: int = 0) -> None:
        if time_ps > self.now_ps:
            if not self._scheduler:  # its waits are no state of the program
                self.record(kind, self.now_ps, time_ps, name_id, arg)
            self.now_ps = time_ps

    def use(self, slot: Slot) -> None:
        if slot.ready_ps > self.now_ps:
            self.wait_until(slot.ready_ps, slot.wait, slot.arg)

    def drain(self) -> None:
        """Wait for all the commands that this strand has issued."""
        self.wait_until(self.last_read[0], Kind.WAIT_READ, self.last_read[1])
        self.wait_until(self.pe.gemm_ps, Kind.WAIT_GEMM)
        self.wait_until(self.pe.vector_ps, Kind.WAIT_MATH)
        self.wait_until(self.last_write[0], Kind.WAIT_WRITE, self.last_write[1])

    # Commands

    def transfer(
        self, write: bool, slot: Slot | None, hbm: int, arg: int, offset: int, size_bytes: int, run_bytes: int
    ) -> None:
        if write and slot is not None:
            self.use(slot)
        self._dispatch(shared=True)
        pe, now = self.pe, self.now_ps
        route = pe.routes.get(2 * hbm + write)
        if route is None:
            route = pe.routes[2 * hbm + write] = self.hardware.fabric.route(pe.cube, hbm, write)
        # The engine and each channel serve the transfer in turn with others; it is through when all have.
        work = -self._costs.wire_bytes(size_bytes, run_bytes) * PS_PER_SECOND
        start = pe.dma_ps if pe.dma_ps > now else now
        through = start - work // self._dma_bandwidth
        for channel in route.channels:
            free = channel.free_ps
            channel.free_ps = free = (free if free > now else now) - work // channel.bandwidth
            if free > through:
                through = free
        pe.dma_ps = through
        end = through + route.latency_ps
        if route.crosses_chips:
            self.run.detail.link_bytes += size_bytes
        if write:
            self.last_write = max(self.last_write, (end, arg))
        else:
            self.last_read = max(self.last_read, (end, arg))
        if slot is not None:
            if end > slot.busy_ps:
                slot.busy_ps = end
            if not write:
                slot.ready_ps, slot.wait, slot.arg = end, _WAIT_READ, arg
        self.record(_WRITE if write else _READ, start, end, 0, arg, offset, size_bytes)

    def math(
        self, op: str, operands: Iterable[Slot], result: Slot, elements: int, itemsize: int, axis: int = -1
    ) -> None:
        for slot in operands:
            self.use(slot)
        self._dispatch(shared=self.pe.shared)
        start = max(self.pe.vector_ps, self.now_ps)
        end = self.pe.vector_ps = start + self._costs.math_ps(elements, itemsize, op in _SPECIAL)
        _occupy(operands, result, end, _WAIT_MATH)
        self.record(_MATH, start, end, self.hardware.recorder.name_id(op), -1, 0, 0, elements, axis)

    def gemm(self, operands: Iterable[Slot], result: Slot, batch: int, m: int, k: int, n: int, itemsize: int) -> None:
        for slot in operands:
            self.use(slot)
        self._dispatch(shared=self.pe.shared)
        start = max(self.pe.gemm_ps, self.now_ps)
        end = self.pe.gemm_ps = start + self._costs.gemm_ps(batch, m, k, n, itemsize)
        _occupy(operands, result, end, _WAIT_GEMM)
        self.record(_GEMM, start, end, 0, -1, 0, 0, batch * m, k, n)

    def cycles(self, count: int) -> None:
        end = self.now_ps + self._costs.cycles_ps(count)
        self.record(_CPU, self.now_ps, end, self.hardware.recorder.name_id("cycles"))
        self.now_ps = end

    def _dispatch(self, shared: bool) -> None:
        if self._dispatch_ps:
            now = self.now_ps
            self.now_ps = now + self._dispatch_ps
            self.record(_CPU, now, self.now_ps)
        if shared or self._always_yield:
            self.sync()
            if self.run.error is not None:
                raise Cancelled

    def record(
        self,
        kind: int,
        start_ps: int,
        end_ps: int,
        op: int = 0,
        arg: int = -1,
        offset: int = 0,
        size_bytes: int = 0,
        m: int = 0,
        k: int = 0,
        n: int = 0,
    ) -> None:
        zero, rows = self._zero_ps, self._rows
        start, end = start_ps - zero, end_ps - zero
        rows += _pack(
            kind, self.pe.number, self.program, start, end, self.source_id, op, arg, offset, size_bytes, m, k, n
        )
        if len(rows) >= FULL_BYTES:
            self.run.detail.flush()


def _occupy(operands: Iterable[Slot], result: Slot, end_ps: int, wait: int) -> None:
    for slot in operands:
        if end_ps > slot.busy_ps:
            slot.busy_ps = end_ps
    result.ready_ps = result.busy_ps = end_ps
    result.wait, result.arg = wait, -1
