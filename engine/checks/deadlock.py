"""Explaining a run in which nothing can move."""

from kprof.engine.core.errors import Deadlock
from kprof.engine.core.site import Line, Site, describe
from kprof.engine.hcq import commands
from kprof.engine.hcq.driver import Driver
from kprof.engine.hcq.signal import Mark, Signal
from kprof.engine.sim import stuck


def explain(driver: Driver, host_wants: Mark | None, site: Site) -> Deadlock:
    """Who waits for what. The user's own waits come first, since derived ones only follow from them."""
    waits: list[tuple[bool, str, Line | None]] = [(False, *wait) for wait in stuck.waits(driver.machine)]
    timelines = set(driver.queues)  # with the other signals that kprof sets itself
    timelines |= {
        entry.bound.sets[0] for queue in driver.queues.values() for entry in queue.pending if entry.bound.sets
    }
    for queue in driver.queues.values():
        command = queue.pending[0].bound.command if queue.pending else None
        if isinstance(command, commands.Wait):
            what = _wanted(driver, command.signal, command.value, command.signal in timelines)
            line = command.site.line
            waits.append((command.signal in timelines, f"queue {queue.name} waits at {describe(line)} {what}", line))
    if host_wants:
        what = _wanted(driver, *host_wants, host_wants[0] in timelines)
        waits.append((host_wants[0] in timelines, f"the host waits at {describe(site.line)} {what}", site.line))

    waits.sort(key=lambda wait: wait[0])
    return stuck.deadlock([wait[1:] for wait in waits], driver.machine)


def _wanted(driver: Driver, signal: Signal, value: int, is_timeline: bool) -> str:
    text = f"for signal {signal.name!r} to reach {value}; it holds {signal.value}"
    if is_timeline:
        return text
    for queue in driver.queues.values():
        for (command, *_), *_ in queue.pending:
            if isinstance(command, commands.SetSignal) and command.signal is signal and command.value >= value:
                return f"{text}, and queue {queue.name} is stuck before it sets it at {describe(command.site.line)}"
    return f"{text}, and nothing submitted sets it that high"
