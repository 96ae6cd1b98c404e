"""The order among queues and the host: what each command is sure to follow, whatever the timing."""

import itertools
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from kprof.engine.checks.races import clocks
from kprof.engine.checks.races.clocks import HOST, NOTHING, Clock
from kprof.engine.checks.races.signals import Set, Sets, at_least
from kprof.engine.hcq import commands
from kprof.engine.hcq.buffers import Buffer
from kprof.engine.hcq.driver import Driver
from kprof.engine.hcq.monitor import Running
from kprof.engine.hcq.signal import Signal

_KEPT_SETS = 256  # of a signal, in one chain, beyond one for each queued command
# How far to look for other sets that might have come first: queues and commands of each, and waits in a chain.
_AHEAD, _ROUNDS = 64, 16
_FUTURE = 1 << 62  # added to a command's id, the tick of one that has not ended


@dataclass(eq=False, slots=True)
class Step:
    """A command's place in the order."""

    queue: str
    schedule_id: int | None
    clock: Clock  # what the host knew as it submitted it; then all that it follows; and in the end, itself too
    after: "list[Step]" = field(default_factory=list)  # the earlier uses of its buffers that kprof makes it follow
    tick: int = 0  # once it has ended

    def is_known(self, clock: Clock) -> bool:
        return bool(self.tick) and clocks.knows(clock, self.queue, self.tick)


class QueueOrder:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.tick = itertools.count(1).__next__
        self.host = NOTHING
        self._clocks: dict[str, Clock] = {}  # of each queue's last command that ended
        self._pending: dict[str, deque[tuple[Running, Step]]] = {}  # of the queues that have any
        self._sets: dict[Signal, Sets] = {}
        self._setters: dict[Signal, Counter[str]] = {}  # the queues that have yet to set each
        # Each buffer's last use by each queue; by whether the queue is explicit, and the use a write.
        self._uses: dict[Buffer, dict[tuple[bool, bool], dict[str, Step]]] = {}
        self._timelines = {driver.queues[timeline].name: timeline for timeline in driver.implicit.values()}

    def __len__(self) -> int:
        """About how much it holds."""
        return len(self._clocks) + len(self._pending) + len(self._uses) + len(self._sets)

    def is_explicit(self, queue: str) -> bool:
        return queue not in self._timelines

    # Commands

    def submitted(self, running: Running) -> Step:
        """The driver leaves out a derived wait for work that happens to be done, so the order is derived anew."""
        queue, explicit = running.queue, self.is_explicit(running.queue)
        step = Step(queue, running.row.schedule_id, self.host)
        for operand in running.operands:
            uses = self._uses.setdefault(operand.buffer, {})
            for (by_user, writes), steps in uses.items():
                if (writes or operand.writes) and not (by_user and running.user_ordered):
                    step.after += [each for each in steps.values() if each.schedule_id != step.schedule_id]
            uses.setdefault((explicit, operand.writes), {})[queue] = step
        if isinstance(running.command, commands.SetSignal):
            self._setters.setdefault(running.command.signal, Counter())[queue] += 1
        self._pending.setdefault(queue, deque()).append((running, step))
        return step

    def began(self, running: Running) -> Step:
        step = self._pending[running.queue][0][1]
        clock = clocks.join(self._clocks.get(step.queue, NOTHING), step.clock)
        for earlier in step.after:
            if earlier.tick and not earlier.is_known(clock):
                clock = clocks.join(clock, earlier.clock)
        step.clock, step.after = clock, []
        return step

    def ended(self, running: Running) -> None:
        queue, command, pending = running.queue, running.command, self._pending[running.queue]
        step = pending[0][1]
        if isinstance(command, commands.Wait) and not command.derived:
            step.clock = self._passed(queue, step.clock, command.signal, at_least(command.value))
        elif isinstance(command, commands.Wait) and command.signal not in self._driver.queues:
            for other in self._timelines:  # it is for the other stream of its own schedule
                step.clock = clocks.join(step.clock, self._clocks.get(other, NOTHING))
        step.tick = self.tick()
        step.clock = self._clocks[queue] = clocks.ticked(step.clock, queue, step.tick)
        pending.popleft()
        if not pending:
            del self._pending[queue]
        if isinstance(command, commands.SetSignal):
            self._set(queue, command.signal, command.value, step.clock)
            setters = self._setters[command.signal]
            setters[queue] -= 1
            if not setters[queue]:
                del setters[queue]
            if not setters:
                del self._setters[command.signal]
        elif queue in self._timelines and commands.advances_timeline(command):
            self._set(queue, self._timelines[queue], self._timelines[queue].value + 1, step.clock)

    def freed(self, buffer: Buffer) -> None:
        self._uses.pop(buffer, None)

    # The host

    def host_steps(self) -> int:
        self.host = clocks.ticked(self.host, HOST, self.tick())
        return self.host[HOST]

    def host_sets(self, signal: Signal, value: int) -> None:
        self.host_steps()
        self._set(HOST, signal, value, self.host)

    def host_passes(self, signal: Signal, wanted: range) -> None:
        self.host = self._passed(HOST, self.host, signal, wanted)

    def host_follows_all(self) -> None:
        self.host = clocks.join(self.host, {queue: clock[queue] for queue, clock in self._clocks.items()})

    def settle(self) -> Clock:
        """Forget what every command to come will follow. Returns that."""
        floor = self.host
        for queue, pending in self._pending.items():
            floor = clocks.meet(floor, clocks.join(self._clocks.get(queue, NOTHING), pending[0][1].clock))
        self.host = clocks.beyond(self.host, floor)
        self._clocks = {q: rest for q, clock in self._clocks.items() if q in (rest := clocks.beyond(clock, floor))}
        for sets in self._sets.values():
            sets.settle(floor)
        self._sets = {signal: sets for signal, sets in self._sets.items() if sets}
        for buffer, uses in list(self._uses.items()):
            for kind, steps in uses.items():
                uses[kind] = {queue: step for queue, step in steps.items() if not step.is_known(floor)}
            if not any(uses.values()):
                del self._uses[buffer]
        return floor

    # Signals

    def _of(self, signal: Signal) -> Sets:
        if signal not in self._sets:
            self._sets[signal] = Sets(signal.value)
        return self._sets[signal]

    def _set(self, queue: str, signal: Signal, value: int, clock: Clock) -> None:
        self._of(signal).add(Set(queue, clock[queue], value, clock), _KEPT_SETS + self._driver.executor.queued)

    def _passed(self, waiter: str, clock: Clock, signal: Signal, wanted: range) -> Clock:
        sets = self._of(signal)
        learnt = sets.teach(clock, wanted) or NOTHING
        if learnt and any(queue != waiter for queue in self._setters.get(signal, ())):
            coming = self._coming(waiter).get(signal)
            learnt = (sets.teach(clock, wanted, coming.values()) or NOTHING) if coming else learnt
        return clocks.join(clock, learnt)

    def _coming(self, waiter: str) -> dict[Signal, dict[str, list[Set]]]:
        """The queued sets that could happen while the waiter stands still, with what each would be sure to follow."""
        coming: dict[Signal, dict[str, list[Set]]] = defaultdict(dict)
        reached: dict[Step, Clock] = {}
        others = [queue for queue in itertools.islice(self._pending, _AHEAD) if queue != waiter]
        heads = (self._pending[queue][0][0].command for queue in others)
        if all(isinstance(head, commands.Wait) and head.signal.value < head.value for head in heads):
            return coming
        for _ in range(_ROUNDS):
            before = dict(reached)
            for queue in others:
                self._look_ahead(queue, coming, reached)
            if reached == before:
                break
        return coming

    def _look_ahead(self, queue: str, coming: dict[Signal, dict[str, list[Set]]], reached: dict[Step, Clock]) -> None:
        clock = self._clocks.get(queue, NOTHING)
        for by_queue in coming.values():
            by_queue.pop(queue, None)
        for running, step in itertools.islice(self._pending[queue], _AHEAD):
            command, tick = running.command, _FUTURE + running.row.id
            clock = clocks.join(clock, step.clock)
            needs = [earlier.clock if earlier.tick else reached.get(earlier) for earlier in step.after]
            if isinstance(command, commands.Wait) and not command.derived:
                sets, others = self._of(command.signal), coming[command.signal].values()
                needs.append(sets.teach(clock, at_least(command.value), others))
            for needed in needs:
                if needed is None:
                    return
                clock = clocks.join(clock, needed)
            clock = reached[step] = clocks.ticked(clock, queue, tick)
            if isinstance(command, commands.SetSignal):
                coming[command.signal].setdefault(queue, []).append(Set(queue, tick, command.value, clock))
