"""One device in use: realising nodes, reading them back, and ending the run."""

import contextlib
import threading
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kprof.engine.checks import deadlock
from kprof.engine.compiler.kernel import Compiler
from kprof.engine.core.dtypes import Array
from kprof.engine.core.errors import KprofError, NoValuesError, OutOfMemory
from kprof.engine.core.site import Site, describe, here, warn
from kprof.engine.graph.node import HostData, Node, next_serial, pending_readers, unused_nodes
from kprof.engine.hcq import commands
from kprof.engine.hcq.buffers import Buffer, Operand
from kprof.engine.hcq.driver import Driver, Stalled
from kprof.engine.hcq.queue import HardwareQueue
from kprof.engine.hcq.schedule import Compiled, Linked, Schedule, Step, compile_schedule, link
from kprof.engine.hcq.signal import Mark
from kprof.engine.runtime import scheduler
from kprof.engine.runtime.collector import Collector
from kprof.engine.sim.device import Device
from kprof.trace.writer import Recorder, Writer

_lock = threading.RLock()  # one for all runtimes: tensors move between them


class Resident:
    """A node's hold on its buffer. Its finaliser only queues the free, which the next call carries out."""

    __slots__ = ("buffer", "runtime")

    def __init__(self, runtime: "Runtime", buffer: Buffer) -> None:
        self.runtime, self.buffer = runtime, buffer

    def __del__(self) -> None:
        self.runtime.dropped.append(self.buffer)


class Runtime:
    def __init__(self, device: Device, recorder: Recorder, values: commands.ValueMode = "whole") -> None:
        self.device, self.recorder, self.values = device, recorder, values
        self.driver = Driver(device, recorder, values)
        self.compiler = Compiler(device, recorder)
        self.collector = Collector(in_charge=isinstance(recorder, Writer))
        self.dropped: deque[Buffer] = deque()
        # A recording leaves alone the lazy tensors that were made before it.
        self._first_serial = next_serial() if isinstance(recorder, Writer) else 0
        self._fallbacks: Counter[str] = Counter()
        self._in_flight: deque[list[Mark]] = deque()

    @property
    def stopped(self) -> str | None:
        """Why it takes no more work, once it does not."""
        return self.driver.stopped

    @contextlib.contextmanager
    def call(self) -> Iterator[None]:
        """Every entry from the user's script goes through here."""
        if threading.current_thread() is not threading.main_thread():
            self.driver.threaded = True
        with _lock:
            if self.driver.driving:
                raise KprofError("a kernel or a host call cannot use tensors, queues or signals")
            if self.stopped:
                raise KprofError(f"the device takes no more work: {self.stopped}")
            self.collector.pause()
            self.collector.collect_if_due()
            self._free_dropped()
            try:
                yield
            except KeyboardInterrupt:
                self.driver.stopped = "it was interrupted"
                raise
            self._free_dropped()

    # Submitting

    def realize(self, roots: Sequence[Node]) -> None:
        """Schedule the nodes, and all that they need."""
        with self.call():
            site = here()
            pending = scheduler.pending_nodes(roots, self._adopt)
            if pending:
                self._keep_in_step(site)
                self._realize(pending, list(roots), site)

    def submit(
        self, steps: Sequence[commands.Command], nodes: list[Node], written: list[Node], queue: HardwareQueue | None
    ) -> None:
        """Give commands on the memory of `nodes` to an explicit queue or, with `None`, to the compute queue."""
        # What reads a node that is about to change runs first, so that it does not see the change.
        self.realize([*nodes, *(reader for node in written for reader in pending_readers(node))])
        buffers = [node.resident.buffer for node in nodes]
        with self.call():
            site = here()
            if queue is None:
                self._keep_in_step(site)
            schedule = Schedule(tuple(b.spec for b in buffers), tuple(Step("compute", step) for step in steps))
            marks = self._run(
                schedule, buffers, {"compute": queue} if queue else self.driver.implicit, site, bool(queue)
            )
            self.collector.count(len(steps), 0)
            if queue is None:
                self._in_flight.append(marks)

    def _realize(self, pending: list[Node], roots: list[Node], site: Site) -> None:
        try:
            planned = scheduler.schedule(pending, roots, self.compiler)
            compiled = compile_schedule(planned.schedule)
            assert isinstance(compiled, Compiled)
            try:
                residents, linked = self._link(planned, compiled)
            except OutOfMemory:
                linked = None
            if linked is None:
                self.collector.collect()
                self._drain_for_memory(site)
                residents, linked = self._link(planned, compiled)
        except OutOfMemory as fault:
            self.driver.executor.record_finding(fault, self.driver.now_ps)
            raise
        marks = self.driver.run(linked, self.driver.implicit, site, user_ordered=False)
        if marks:
            self._in_flight.append(marks)
        new = [spec for spec, home in zip(compiled.buffers, planned.homes, strict=True) if home.resident is None]
        self.collector.count(len(planned.schedule.steps), sum(spec.size_bytes for spec in new if spec.pinned))
        for node, slot in planned.computed.items():
            node.finish(residents.get(slot))

    def _link(self, planned: scheduler.Scheduled, compiled: Compiled) -> tuple[dict[int, Resident], Linked]:
        allocator, now_ps = self.driver.allocator, self.driver.now_ps
        residents: dict[int, Resident] = {}
        try:
            for slot, (spec, home) in enumerate(zip(compiled.buffers, planned.homes, strict=True)):
                if spec.pinned:
                    residents[slot] = home.resident or Resident(self, allocator.pinned(spec, now_ps))
            return residents, link(compiled, {slot: held.buffer for slot, held in residents.items()}, allocator, now_ps)
        except OutOfMemory:
            residents.clear()
            raise

    def _run(
        self,
        schedule: Schedule,
        buffers: Sequence[Buffer],
        queues: Mapping[str, HardwareQueue],
        site: Site,
        user_ordered: bool,
    ) -> list[Mark]:
        linked = link(compile_schedule(schedule), dict(enumerate(buffers)), self.driver.allocator, self.driver.now_ps)
        return self.driver.run(linked, queues, site, user_ordered)

    def _adopt(self, node: Node) -> None:
        """A tensor that another run computed comes over through the host."""
        held = node.resident
        if held is not None and held.runtime is not self:
            node.kind, node.data, node.resident = "host", held.runtime.export(held.buffer), None
            node.name = held.buffer.spec.name

    # Waiting

    def read(self, node: Node, offset: int, size_bytes: int) -> Array:
        """Bytes of a node, on the host."""
        held, site = node.resident, here()
        if held is not None and held.runtime.stopped:
            array, missing = held.runtime.export(held.buffer)
            array = None if missing else array[offset : offset + size_bytes].copy()
        else:
            self.realize([node])
            array, missing = self._download(node.resident.buffer, offset, size_bytes, site)
        if missing:
            raise NoValuesError(f"the tensor read at {describe(site.line)} has no values: {missing}")
        return array  # type: ignore[no-any-return]

    def _download(self, buffer: Buffer, offset: int, size_bytes: int, site: Site) -> HostData:
        with self.call():
            if buffer.unfinished(explicit=True, writes=True):
                message = f"a queue may still be writing {buffer.spec.name}; wait for it, or call kprof.synchronize()"
                warn(message, site)
            host = commands.HostMemory(np.empty(size_bytes, np.uint8))
            copy = commands.Copy(site=site, slots=(commands.Slot(0, offset, size_bytes, True, False),), host=host)
            (mark,) = self._run(
                Schedule((buffer.spec,), (Step("copy", copy),)), [buffer], self.driver.implicit, site, True
            )
            self.wait(mark, f"read {buffer.spec.name}")
            return HostData(host.array, host.missing)

    def export(self, buffer: Buffer) -> HostData:
        """A buffer's bytes for another run, without touching this one's trace more than a wait does."""
        whole = Operand(buffer, 0, buffer.spec.size_bytes, reads=True, writes=False)
        for mark in whole.unfinished(explicit=True):
            if self.stopped:
                return HostData(None, f"its run stopped before computing it ({self.stopped})")
            self.wait(mark, f"read {buffer.spec.name}")
        if buffer.missing:
            return HostData(buffer.original) if buffer.original is not None else HostData(None, buffer.missing)
        return HostData(whole.data)

    def wait(self, mark: Mark | None, why: str) -> None:
        """Block until a signal reaches a value or, with `None`, until every queue is idle."""
        with self.call():
            site = here()
            try:
                if mark is None:
                    self.driver.wait_idle(why, site)
                else:
                    self.driver.wait(*mark, why, site)
            except Stalled:
                error = deadlock.explain(self.driver, mark, site)
                self.driver.executor.record_finding(error, self.driver.now_ps)
                self.driver.stopped = "it is deadlocked"
                raise error from None

    def synchronize(self, why: str = "synchronize") -> None:
        if unused_nodes(self._first_serial):
            self.collector.collect()  # a tensor that only a cycle holds is not held
            self.realize(unused_nodes(self._first_serial))
        self.wait(None, why)

    def finish_compute(self, why: str) -> None:
        """Wait for the compute queue, unless it is held up by a signal that the script has yet to set."""
        with self.call(), contextlib.suppress(Stalled):
            queue = self.driver.implicit["compute"]
            self.driver.wait(queue.timeline, queue.issued, why, here())

    def note_fallback(self, op: str) -> None:
        """Record that the host computed something, in no simulated time."""
        self._fallbacks[op] += 1
        self.recorder.describe(host_fallbacks=self._fallbacks)

    def _keep_in_step(self, site: Site) -> None:
        """The host runs only so far ahead of the device, as each schedule in flight holds memory."""
        while len(self._in_flight) >= self.device.host.in_flight:
            # A stall is no deadlock yet: the script may go on to set the signal that a queue waits for.
            with contextlib.suppress(Stalled):
                for mark in self._in_flight.popleft():
                    self.driver.wait(*mark, "too many schedules in flight", site)

    def _drain_for_memory(self, site: Site) -> None:
        self._free_dropped()
        with contextlib.suppress(Stalled):
            self.driver.wait_idle("wait for free memory", site)

    def _free_dropped(self) -> None:
        while self.dropped:
            self.driver.allocator.drop(self.dropped.popleft(), self.driver.now_ps)

    # Ending

    def close(self) -> None:
        """Stop. What was submitted runs first, so that the trace of a script that ended early has it."""
        with _lock:
            try:
                while not self.stopped and self.driver.executor.queued:
                    try:
                        self.driver.wait_idle("end of the run", Site(None))
                    except Stalled:
                        break
                    except Exception:
                        continue  # the script has failed already, and faults are in the trace
            finally:
                self.driver.stopped = self.stopped or "its run has ended"
                self.recorder.time_ps = max(self.recorder.time_ps, self.driver.now_ps)
                self.driver.machine.abandon(self.recorder.time_ps)
                self.collector.close()
