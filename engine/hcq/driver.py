"""The host's side of the device: its clock, submitting linked schedules, and waiting.

The simulation only runs while the host waits. Each command carries the time at which it was submitted and
starts no earlier, so the result is that of a device that had run all along.
"""

import json
import math
import threading
from collections.abc import Callable, Iterator, Mapping

from simpy.core import EmptySchedule

from kprof.engine.core.errors import KprofError
from kprof.engine.core.site import Site
from kprof.engine.hcq import commands
from kprof.engine.hcq.executor import Executor
from kprof.engine.hcq.link import Bound, Link, Linked
from kprof.engine.hcq.native import NativeExecutor
from kprof.engine.hcq.queue import HardwareQueue, QueueSpec
from kprof.engine.hcq.signal import Mark, Signal
from kprof.engine.hcq.slots import Ring
from kprof.engine.sim.device import Device
from kprof.engine.sim.machine import Machine
from kprof.trace import schema
from kprof.trace.writer import Recorder


class Stalled(Exception):
    """The host waits, and nothing on the device can move."""


class Driver:
    def __init__(self, device: Device, recorder: Recorder, values: commands.ValueMode) -> None:
        self.device, self.recorder = device, recorder
        self.machine = Machine(device, recorder)
        self.executor = (NativeExecutor if device.measured else Executor)(self.machine, values)
        self.allocator = self.executor.allocator
        self.now_ps = 0  # the host's clock; the device's is never ahead of it while the script runs
        self.driving = False
        self.stopped: str | None = None  # why it takes no more work
        self.threaded = False  # a greenlet cannot change threads, so once several use the device none stays suspended
        self.queues: dict[Signal, HardwareQueue] = {}  # by timeline
        self.ring = Ring(self.signal)
        self._names: set[tuple[str, str]] = set()
        self._awake = False
        self._thread = threading.get_ident()
        #: The timelines of the two queues that kprof orders itself.
        self.implicit = {
            "compute": self.queue(QueueSpec("compute", "compute", explicit=False), timeline="timeline").timeline,
            "copy": self.queue(QueueSpec("copy", "copy", explicit=False)).timeline,
        }

    def signal(self, name: str, value: int = 0) -> Signal:
        return Signal(self.recorder, self._unique("signal", name), value, self.now_ps, self._changed)

    def _changed(self, signal: Signal, old: int) -> None:
        self.executor.watcher.changed(signal, old)

    def queue(self, spec: QueueSpec, timeline: str = "") -> HardwareQueue:
        spec = QueueSpec(self._unique("queue", spec.name), spec.kind, spec.explicit)
        queue = HardwareQueue(self.executor, spec, self.signal(timeline or f"{spec.name}.done"), self.now_ps)
        self.queues[queue.timeline] = queue
        return queue

    # Submitting

    def pass_fence(self, link: Link, site: Site, arm: bool = False) -> None:
        """Wait until a link's last run has finished, after which its slots may be patched."""
        last = link.fence.marks if link.runs and self.executor.monitors else ()
        while behind := link.fence.try_pass(arm):
            self.wait(*behind, f"fence of {link.owner}", site)
        for mark in last:
            self.saw(*mark)

    def run(
        self, linked: Linked, site: Site, user_ordered: bool = False, variables: Mapping[str, int] | None = None
    ) -> list[Mark]:
        """Submit each stream to its queue. Returns what to wait for to see the schedule done.

        The schedule waits for earlier work on its buffers, but not for that of explicit queues if it is
        `user_ordered`: that order is the user's job.
        """
        self._called(site)
        link = linked.link
        if (link.runs and not link.owner) or any(buffer.dropped_ps is not None for buffer in linked.temporaries):
            raise ValueError("this linked schedule has run, and its arenas and slots are gone; link it again")
        queues = {name: self.queues[timeline] for name, timeline in link.timelines.items()}
        # All the waits for earlier schedules are found before this one's own accesses are noted.
        batches = {name: list(_with_waits(queues[name], bound, user_ordered)) for name, bound in linked.bound.items()}
        row, ended = self._begin_run(link, len(batches), site, variables or {})
        for name in sorted(batches, key=lambda name: name != "copy"):  # uploads first: kernels wait for them
            queue, batch = queues[name], batches[name]
            self._spend(self.device.host.submit, "submit", f"submit to {queue.name}", site)
            for at, bound in enumerate(batch, 1):
                queue.push(bound, self.now_ps, row.id, ended if at == len(batch) else None, user_ordered)
                for operand in bound.operands:
                    operand.note_use(queue.timeline, queue.issued, queue.explicit)
        for buffer in linked.temporaries:
            self.allocator.drop(buffer, self.now_ps)
        return link.fence.marks

    def _begin_run(
        self, link: Link, streams: int, site: Site, variables: Mapping[str, int]
    ) -> tuple[schema.Schedule, Callable[[int], None]]:
        """Pass the fence. Returns the run's row, and what to call as each stream ends."""
        self.pass_fence(link, site, arm=True)
        slots, link.runs = link.slots, link.runs + 1
        for signal in slots.signals.values():
            signal.set(signal.value, self.now_ps, None)  # the trace has yet to learn that the fence re-armed it
        row = schema.Schedule(
            id=self.recorder.next_id(schema.Schedule),
            name=link.owner,
            replay=link.runs if link.owner else 0,
            variables=json.dumps(variables),
            slots=len(slots.words),
            ring_offset=slots.ring_offset,
            signals=json.dumps([signal.name for signal in slots.signals.values()]),
            announced=json.dumps({timeline.name: value for timeline, value in link.fence.marks}),
            fence="compiled" if link.fence.compiled else "interpreted",
            source_id=self.executor.source_id(site),
            start_ps=self.now_ps,
            end_ps=None,
        )
        self.recorder.put(row)

        def ended(now_ps: int) -> None:
            nonlocal streams
            streams -= 1
            if not streams:
                self.recorder.put(row._replace(end_ps=now_ps))
                if slots.lent:
                    self.ring.take_back(slots)

        return row, ended

    # Waiting

    def wait(self, signal: Signal, value: int, why: str, site: Site) -> None:
        """Block the host until a signal reaches a value. If the script may rely on that, `saw` is to follow."""
        self._called(site)
        if signal.value >= value:
            return self._raise_device_error()
        released: list[int] = []

        def release(change_id: int) -> None:
            released.append(change_id)

        signal.when(value, release)
        try:
            self._block(lambda: bool(released), why, site, released)
        finally:
            signal.forget(release)

    def wait_idle(self, why: str, site: Site) -> None:
        self._called(site)
        self._block(lambda: not self.executor.queued, why, site, [])

    def saw(self, signal: Signal, value: int, exactly: bool = False) -> None:
        """Tell the checks that the host has waited for a value, or has read it."""
        for monitor in self.executor.monitors:
            monitor.host_saw(signal, value, exactly)

    def set_signal(self, signal: Signal, value: int, site: Site) -> None:
        self.catch_up(f"set {signal.name}", site)
        for monitor in self.executor.monitors:
            monitor.host_sets(signal, value)
        signal.set(value, self.now_ps, None)

    def _called(self, site: Site) -> None:
        for monitor in self.executor.monitors:
            monitor.host_calls(site)

    def catch_up(self, why: str, site: Site) -> None:
        """Let the host look at or touch the device: that takes a trip over its link."""
        self._called(site)
        self._spend(max(1, self.device.host.latency), "wait", why, site)
        env = self.machine.env
        now = env.timeout(self.now_ps - env.now)
        now.callbacks.append(lambda _: setattr(self, "_awake", True))
        self._drive(lambda: now.processed)

    def _block(self, done: Callable[[], bool], why: str, site: Site, released: list[int]) -> None:
        start_ps, stalled = self.now_ps, False
        try:
            self._drive(done)
        except Stalled:
            stalled = True
            raise
        finally:
            if self.now_ps > start_ps or stalled:
                end_ps = None if stalled else self.now_ps
                self._record("wait", why, start_ps, end_ps, next(iter(released), None), site)

    def _drive(self, done: Callable[[], bool]) -> None:
        """Step the simulation until `done`, which is asked after each command, or until a device error."""
        executor, step, watcher = self.executor, self.machine.env.step, self.executor.watcher
        if self.machine.executions and self._thread != threading.get_ident():
            raise KprofError("a kernel is in flight for another thread; call kprof.synchronize() there first")
        self._thread = threading.get_ident()
        executor.ended = lambda: setattr(self, "_awake", True)
        self.driving = True
        self.machine.notice_host_writes()
        try:
            while not (done() or executor.errors) or (self.machine.executions and self.threaded):
                self._awake = False
                while not self._awake:
                    if watcher.armed and self.machine.env.peek() < math.inf:
                        watcher.between_events(host_wakes=False)
                    try:
                        step()
                    except EmptySchedule:
                        if not self.machine.notice_host_writes():
                            raise
            if watcher.armed:
                watcher.between_events(host_wakes=True)
        except EmptySchedule:
            if not done():
                raise Stalled from None
        except BaseException as error:
            self.stopped = f"its simulation was cut short by {type(error).__name__}"
            if type(error.__cause__) is not type(error):
                raise
            raise error.__cause__ from None  # SimPy raises a copy of what passed through one of its processes
        finally:
            self.driving = False
            self._advance(executor.now_ps)
            for monitor in executor.monitors:
                monitor.host_resumes()
        self._raise_device_error()

    def _raise_device_error(self) -> None:
        if self.executor.errors:
            raise self.executor.errors.pop(0)

    def _spend(self, duration_ps: int, kind: str, name: str, site: Site) -> None:
        self._record(kind, name, self.now_ps, self.now_ps + duration_ps, None, site)
        self._advance(self.now_ps + duration_ps)

    def _advance(self, time_ps: int) -> None:
        self.now_ps = max(self.now_ps, time_ps)

    def _record(self, kind: str, name: str, start_ps: int, end_ps: int | None, change: int | None, site: Site) -> None:
        id, source_id = self.recorder.next_id(schema.HostSpan), self.executor.source_id(site)
        self.recorder.put(schema.HostSpan(id, kind, name, start_ps, end_ps, change, source_id))

    def _unique(self, kind: str, name: str) -> str:
        unique, count = name, 1
        while (kind, unique) in self._names:
            count = self.recorder.next_id((kind, name)) + 1
            unique = f"{name}#{count}"
        self._names.add((kind, unique))
        return unique


def _with_waits(queue: HardwareQueue, stream: tuple[Bound, ...], user_ordered: bool) -> Iterator[Bound]:
    """A stream with waits for earlier schedules' work on its buffers."""
    for bound in stream:
        marks = [mark for operand in bound.operands for mark in operand.unfinished(explicit=not user_ordered)]
        for timeline, value in sorted(marks, key=lambda mark: -mark[1]):
            if timeline is not queue.timeline and value > queue.waited.get(timeline, 0):
                queue.waited[timeline] = value
                yield Bound(commands.Wait(site=bound.command.site, signal=timeline, value=value, derived=True))
        yield bound
