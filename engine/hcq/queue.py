"""A hardware queue: a SimPy process that carries out its commands in order."""

import contextlib
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

import simpy

from kprof.engine.hcq import commands
from kprof.engine.hcq.buffers import Operand
from kprof.engine.hcq.executor import Executor
from kprof.engine.hcq.link import Bound
from kprof.engine.hcq.monitor import Running
from kprof.engine.hcq.signal import Signal
from kprof.trace import schema


class Entry(NamedTuple):
    bound: Bound
    running: Running
    accesses: tuple[schema.Access, ...]
    ready_ps: int  # it has been submitted, and its buffers are mapped
    ended: Callable[[int], None] | None


@dataclass(frozen=True)
class QueueSpec:
    name: str
    kind: str  # compute, copy
    explicit: bool  # the user made it, and orders it against other such queues


class HardwareQueue:
    def __init__(self, executor: Executor, spec: QueueSpec, timeline: Signal, now_ps: int) -> None:
        self.name, self.explicit = spec.name, spec.explicit
        self.timeline = timeline
        self.issued = 0  # the timeline's value once all that has been pushed is done
        self.waited: dict[Signal, int] = {}  # the highest value of each timeline that it has been told to await
        self.pending: deque[Entry] = deque()  # the first is the one in progress
        self._executor, self._recorder, self._env = executor, executor.recorder, executor.env
        self._work_arrived = self._env.event()
        self._id = self._recorder.next_id(schema.Queue)
        self._recorder.put(schema.Queue(self._id, spec.name, spec.kind, timeline.id, now_ps))
        self._env.process(self._serve())

    def push(
        self, bound: Bound, submit_ps: int, schedule_id: int, ended: Callable[[int], None] | None, user_ordered: bool
    ) -> None:
        """`ended` is called with the time at which the command ends."""
        command, operands, *_ = bound
        kind, name, signal, value = self._describe(command, operands)
        row = schema.Command(
            id=self._recorder.next_id(schema.Command),
            queue_id=self._id,
            kind=kind,
            name=name,
            submit_ps=submit_ps,
            start_ps=None,
            end_ps=None,
            signal_id=signal.id if signal else None,
            value=value,
            released_by=None,
            source_id=self._executor.source_id(command.site),
            schedule_id=schedule_id,
            derived=isinstance(command, commands.Wait) and command.derived,
        )
        self._recorder.put(row)
        accesses = tuple(
            schema.Access(self._recorder.next_id(schema.Access), row.id, at, each.buffer.id, each.reads, each.writes)
            for at, each in enumerate(operands)
        )
        for operand, access in zip(operands, accesses, strict=True):
            operand.buffer.queued += 1
            self._recorder.put(access)
        self._executor.queued += 1
        ready_ps = max([submit_ps, *(operand.buffer.block.ready_ps for operand in operands)])
        running = Running(self.name, command, operands, row, user_ordered)
        self.pending.append(Entry(bound, running, accesses, ready_ps, ended))
        for monitor in self._executor.monitors:
            monitor.submitted(running)
        if not self._work_arrived.triggered:
            self._work_arrived.succeed()

    def _describe(
        self, command: commands.Command, operands: tuple[Operand, ...]
    ) -> tuple[str, str, Signal | None, int | None]:
        """A command's kind and name in the trace, and the signal and value that it awaits or sets."""
        self.issued += commands.advances_timeline(command)
        match command:
            case commands.Launch(kernel=kernel):
                return "launch", kernel.name, self.timeline, self.issued
            case commands.Copy(host=host):
                verb = "copy to" if host is None else "upload" if operands[0].writes else "download"
                return "copy", f"{verb} {operands[0].buffer.spec.name}", self.timeline, self.issued
            case commands.Wait(signal=signal, value=value):
                return "wait", f"wait {signal.name} ≥ {value}", signal, value
            case commands.SetSignal(signal=signal, value=value):
                return "signal", f"signal {signal.name} = {value}", signal, value
            case commands.Timestamp(signal=signal):
                return "timestamp", f"timestamp {signal.name}", signal, None
            case commands.HostCall(name=name):
                return "call", f"call {name}", self.timeline, self.issued
        return "barrier", "barrier", None, None

    def _serve(self) -> Generator[simpy.Event, Any, None]:
        env = self._env
        while True:
            if not self.pending:
                self._work_arrived = env.event()
                yield self._work_arrived
            entry = self.pending[0]
            if entry.ready_ps > env.now:
                yield env.timeout(entry.ready_ps - env.now)
            turn = self._executor.turn() if commands.advances_timeline(entry.bound.command) else None
            with turn or contextlib.nullcontext():
                if turn:
                    yield turn
                yield from self._carry_out(entry)
            del entry  # an idle queue keeps nothing alive

    def _carry_out(self, entry: Entry) -> Generator[simpy.Event, Any, None]:
        (command, linked, words, sets), running, accesses, _, ended = entry
        executor, env = self._executor, self._env
        operands = tuple(operand.at(word, executor.machine.memory) for operand, word in zip(linked, words, strict=True))
        running.operands = operands
        running.row = row = running.row._replace(start_ps=executor.now_ps)
        self._recorder.put(row)
        for operand in operands:
            executor.allocator.begin(operand.buffer, executor.now_ps)
            if operand.writes or isinstance(command, commands.HostCall):
                operand.mapping.own()

        if not isinstance(command, commands.Launch):
            for monitor in executor.monitors:
                monitor.began(running)
            executor.watcher.starting(command, operands)
        released_by = None
        match command:
            case commands.Launch():
                yield from executor.launch(command, running, accesses)
            case commands.Copy():
                yield from executor.copy(command, operands, row)
            case commands.HostCall():
                row = row._replace(result=(yield from executor.call(command, operands, row)))
            case commands.Wait(signal=signal, value=value):
                if signal.value < value:
                    passed = env.event()
                    signal.when(value, passed.succeed)
                    released_by = yield passed
            case _:
                yield env.timeout(executor.machine.device.queue.command)

        now_ps = executor.now_ps
        self._recorder.put(row._replace(end_ps=now_ps, released_by=released_by))
        self._recorder.time_ps = max(self._recorder.time_ps, now_ps)
        for monitor in executor.monitors:
            monitor.ended(running)
        self.pending.popleft()
        executor.queued -= 1
        for operand in operands:
            executor.allocator.used(operand.buffer, now_ps)
        match command:
            case commands.Launch() | commands.Copy() | commands.HostCall():
                self.timeline.set(self.timeline.value + 1, now_ps, row.id)
            case commands.SetSignal(signal=signal, value=value):
                signal.set(value, now_ps, row.id)
            case commands.Timestamp(signal=signal):
                signal.set(signal.value, now_ps, row.id)
        if sets:
            sets[0].set(sets[1], now_ps, row.id)
        if ended:
            ended(now_ps)
        executor.ended()
