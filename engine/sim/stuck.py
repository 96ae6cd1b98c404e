"""Saying why the programs of a machine cannot move."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from kprof.engine.core.errors import Deadlock
from kprof.engine.core.site import Line, describe
from kprof.engine.sim.machine import Execution, Machine, residents
from kprof.trace import text

_LISTED, _LISTED_RANGES = 8, 6


def deadlock(waiting: list[tuple[str, Line | None]], machine: Machine) -> Deadlock:
    """The first of these waits, and then the programs that never began."""
    lines = [what for what, _ in waiting[:_LISTED]]
    if len(waiting) > _LISTED:
        lines.append(f"and {len(waiting) - _LISTED} more")
    message = "\n  ".join(["a wait can never pass:", *lines, *_left_out(machine)])
    return Deadlock(message, *(line for _, line in waiting[:_LISTED]))


def waits(machine: Machine) -> Iterator[tuple[str, Line | None]]:
    """The programs that wait for a lock, and those that spin. Those that spin on one thing at one line go together."""
    for execution in machine.executions:
        for lock in execution.locks.values():
            for program in lock.waiters:
                who = f"program {program.program} of {execution.name}"
                held = f"the lock {lock.name!r}, which program {lock.holder.program} holds"
                yield f"{who} waits at {describe(program.line)} for {held}", program.line
        spinning: dict[tuple[Line | None, str], list[int]] = defaultdict(list)
        for number, program in sorted(execution.resident.items()):
            if program.spins_on is not None:
                spinning[program.line, program.spins_on].append(number)
        for (line, name), numbers in spinning.items():
            noun, verb = ("program", "spins") if len(numbers) == 1 else ("programs", "spin")
            who = f"{noun} {_ranges(numbers)} of {execution.name}"
            yield f"{who} {verb} at {describe(line)} on {name!r}, which nothing is left to change", line


def _left_out(machine: Machine) -> Iterator[str]:
    """The programs that never got onto a PE, and why."""
    for execution in machine.executions:
        if execution.has_more:
            job = execution.job
            count = f"{job.programs - execution.started:,} of the {job.programs:,} programs of {job.name}"
            yield f"{count} never became resident: {_why(machine, execution)}"


def _why(machine: Machine, execution: Execution) -> str:
    job, device = execution.job, machine.device
    held = len({program.pe.number for program in execution.resident.values()})
    others = ", ".join(each.name for each in machine.executions if each.resident and each is not execution)
    if not held:
        return f"the PEs are held by {others}"
    seats = residents(device, job.warps, job.scratchpad_bytes)
    if not job.warps:
        need = "a program has its PE alone"
    elif seats < residents(device, job.warps, 0):
        sizes = text.size(job.scratchpad_bytes), text.size(device.pe.scratchpad)
        need = f"a program needs {sizes[0]} of a PE's {sizes[1]} of scratchpad"
    else:
        need = f"a program takes {job.warps} of a PE's {device.pe.warps} warps"
    room = "its PE holds" if held == 1 else f"its {held:,} PEs hold"
    return f"{need}, so {room} {held * seats:,} at once" + (f"; the other PEs are held by {others}" if others else "")


def _ranges(numbers: list[int]) -> str:
    """As in `0-3, 7`."""
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_LISTED_RANGES])
    more = sum(map(len, runs[_LISTED_RANGES:]))
    return f"{listed} and {more:,} more" if more else listed
