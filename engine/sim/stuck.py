"""Saying why the programs of a machine cannot move."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from kprof.engine.core.errors import Deadlock
from kprof.engine.core.site import Line, describe
from kprof.engine.sim.machine import Execution, Machine, residents
from kprof.engine.sim.port import NOT_RELOADED
from kprof.engine.sim.program import Lock, Program
from kprof.trace import text

_LISTED, _LISTED_RANGES = 12, 6


class Waiter(NamedTuple):
    """A link of a chain: the host, a queue or some programs."""

    who: str
    what: str  # follows `who`
    line: Line | None
    holder: Hashable | None = None  # the key of the waiter that would have to move first
    hint: str = ""  # for a chain that ends here, or for a cycle that has it
    is_derived: bool = False  # kprof's own wait, which only follows from the user's
    other_line: Line | None = None  # what the holder has yet to reach


Waiters = dict[Hashable, Waiter]


def deadlock(waiters: Waiters, machine: Machine) -> Deadlock:
    """Each chain from its first waiter to its cause. The first waiter's chain comes first, and gives the hint."""
    held = {waiter.holder for waiter in waiters.values()}
    lines: list[str] = []
    told: dict[Hashable, Waiter] = {}
    causes: list[Waiter] = []
    for start in sorted(waiters, key=lambda key: key in held):
        if start in told:
            continue
        chain, key = [], start
        while key in waiters and key not in told:
            chain.append(key)
            told[key] = waiters[key]
            key = waiters[key].holder
        links = [f"{waiters[each].who} {waiters[each].what}" for each in chain]
        if len(links) > _LISTED:
            links[_LISTED // 2 : -_LISTED // 2] = [f"and so on, through {len(links) - _LISTED:,} more"]
        if key in chain:
            cycle = [waiters[each] for each in chain[chain.index(key) :]]
            names = [each.who for each in cycle[:_LISTED]] + ["…"] * (len(cycle) > _LISTED)
            links.append(
                f"so they wait in a cycle: {' → '.join([*names, cycle[0].who])}"
                if cycle[1:]
                else f"so {cycle[0].who} waits for itself"
            )
            causes += cycle
        elif key not in waiters:
            causes.append(waiters[chain[-1]])
        if len(lines) >= _LISTED:
            lines.append(f"and {len(waiters) - len(told) + len(chain):,} more")
            break
        lines += links
    message = "\n  ".join(["a wait can never pass:", *map(text.printable, lines), *_left_out(machine)])
    telling = sorted([*causes, *told.values()], key=lambda waiter: waiter.is_derived)
    sources = dict.fromkeys([*(each.line for each in telling), *(each.other_line for each in telling)])
    hint = next((each.hint for each in telling if each.hint), "")
    return Deadlock(message, *itertools.islice(sources, _LISTED), hint=hint)


def waits(machine: Machine) -> Waiters:
    """The programs that wait for a lock or spin. Those that wait for one thing at one line go together."""
    waiters: Waiters = {}
    for execution in machine.executions:
        awaited = {program: lock for lock in execution.locks.values() for program in lock.waiters}
        holders = {lock.holder for lock in execution.locks.values()}
        groups: dict[Hashable, list[Program]] = defaultdict(list)
        for _, program in sorted(execution.resident.items()):
            if program in awaited or program.spins_on is not None:
                alike = (program.line, program.spins_on, id(awaited.get(program)))
                groups[program if program in holders else alike].append(program)
        for programs in groups.values():
            waiters[programs[0]] = _waiter(execution, programs, awaited.get(programs[0]))
    return waiters


def _waiter(execution: Execution, programs: list[Program], lock: Lock | None) -> Waiter:
    first, s = programs[0], "s" * (len(programs) == 1)
    who = f"program{'' if s else 's'} {_ranges([each.program for each in programs])} of {execution.name}"
    at = f"at {describe(first.line)}"
    if lock:
        held = f"the lock {lock.name!r}, which program {lock.holder.program} holds from {describe(lock.line)}"
        hint = (
            "do not take a lock again inside itself" if lock.holder is first else "take locks in one order everywhere"
        )
        return Waiter(who, f"wait{s} {at} for {held}", first.line, lock.holder, hint, other_line=lock.line)
    if first.spins_on == NOT_RELOADED:
        hint = "load the flag again inside the loop: a tile never changes"
        return Waiter(who, f"spin{s} {at} in a loop that loads nothing", first.line, None, hint)
    if any(each.holder is first and each.waiters for each in execution.locks.values()):
        hint = "give up the lock before spinning, so that the program that writes the flag can take it"
    elif execution.has_more:
        hint = "a program can only wait for one that is resident; launch no more than fit at once, or use two kernels"
    else:
        hint = f"have something write the awaited value to {first.spins_on}; if it is a lock, always release it"
    return Waiter(who, f"spin{s} {at} on {first.spins_on!r}, which nothing is left to change", first.line, None, hint)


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
