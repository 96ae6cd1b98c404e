"""Accesses that are sure to collide, so that the result would depend on how the program is run.

Only what the indexes alone prove is reported. A guard that compares indexes is seen through, and any other may keep
threads apart along the axes that it varies on. An extent or a bound that is a size is taken to admit 2.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator

from kprof.engine.core.site import describe
from kprof.engine.ir.affine import slack
from kprof.engine.ir.program import Program

_LARGE = 1 << 20  # what each size and scalar is taken to be, to find threads that pass a guard


def races(program: Program) -> Iterator[tuple[int, str]]:
    """Each store that collides, with the rest of a sentence about it."""
    alike = defaultdict(list)  # accesses that differ only by their offsets
    for at, op in enumerate(program.ops):
        if op.kind in ("load", "store"):
            alike[op.param, op.index.terms, op.shift].append(at)
    for group in alike.values():
        for at in group:
            if program.ops[at].kind == "store" and not _is_scatter(program, at):
                yield from ((at, problem) for problem in _within(program, at))
                yield from ((at, problem) for other in group for problem in _between(program, at, other))


def _is_scatter(program: Program, store: int) -> bool:
    """A tensor's scatter may repeat an index, as NumPy's may, and so may any store that combines."""
    if program.ops[store].name:
        return True
    shift = program.ops[store].shift
    return shift is not None and any(program.ops[at].kind == "wrap" for at in program.cone(shift))


def _steps(program: Program, store: int) -> dict[int, tuple[int, int]]:
    """The stride and the extent of each axis along which a store is sure to happen, evenly spaced."""
    op = program.ops[store]
    runs, strides, found = _runs(program, op.guard), dict(op.index.terms), {}
    for at, axis in enumerate(program.axes):
        stride, extent = strides.get(at, 0), -(-axis.extent // axis.per) if isinstance(axis.extent, int) else 2
        extent = min(extent, runs.get(at, extent))
        if (op.shift is None or at not in program.spans[op.shift]) and extent > 1 and isinstance(stride, int):
            found[at] = stride, extent
    return found


def _runs(program: Program, guard: int | None) -> dict[int, int]:
    """For each axis that a guard varies on, how many positions in a row it admits, from one point that it admits."""
    if guard is None:
        return {}
    known: dict[int, dict[int, int]] = program.memo.setdefault("runs", {})
    if guard not in known:
        known[guard] = dict.fromkeys(program.spans[guard], 1) | _plain_runs(program, program.conditions(guard))
    return known[guard]


def _plain_runs(program: Program, conditions: list[int]) -> dict[int, int]:
    numbers = {param.name: _LARGE for param in program.params}
    slacks = {at: found for at in conditions if (found := slack(program, at, numbers))}
    unsure = {axis for at in conditions if at not in slacks for axis in program.spans[at]}
    while tied := [at for at in slacks if unsure.intersection(slacks[at].strides)]:
        unsure.update(*(slacks.pop(at).strides for at in tied))
    extents, point = program.extents(numbers), [0] * len(program.axes)
    for bound in slacks.values():
        for stride, axis in sorted((stride, axis) for axis, stride in bound.strides.items() if stride > 0):
            if point[axis] < (moved := point[axis] - bound.at(point) // stride) < extents[axis]:
                point[axis] = moved
    if any(bound.at(point) < 0 for bound in slacks.values()):
        return {}
    runs = {axis: extents[axis] - point[axis] for bound in slacks.values() for axis in bound.strides}
    small = dict.fromkeys(numbers, 0)
    sized = {at for at in slacks if (other := slack(program, at, small)) and other.offset != slacks[at].offset}
    for at, bound in slacks.items():
        for axis, stride in bound.strides.items():
            if stride < 0:
                run = bound.at(point) // -stride + 1
                runs[axis] = min(runs[axis], min(run, 2) if at in sized else run)
    return runs


def _within(program: Program, store: int) -> Iterator[str]:
    op, steps = program.ops[store], _steps(program, store)
    buffer = program.params[op.param].name

    def varies(*axes: int) -> bool:
        return any(axis in program.spans[op.args[0]] for axis in axes) and any(
            axis in program.spans_under(op.guard)[op.args[0]] for axis in axes
        )

    for axis, (stride, _) in steps.items():
        if stride == 0 and varies(axis):
            name = program.axes[axis].name
            yield f"writes one element of {buffer} from every position of {name}; index it by {name}, or guard it"
    for (a, (stride_a, extent_a)), (b, (stride_b, extent_b)) in itertools.combinations(steps.items(), 2):
        # Opposite strides meet after a step along both axes at once, which a guard on both may rule out.
        if stride_a * stride_b > 0 or (stride_a * stride_b and not {a, b} <= _runs(program, op.guard).keys()):
            meeting = math.lcm(stride_a, stride_b)
            if meeting < abs(stride_a) * extent_a and meeting < abs(stride_b) * extent_b and varies(a, b):
                yield f"writes elements of {buffer} twice: {program.axes[a].name} and {program.axes[b].name} overlap"


def _between(program: Program, store: int, other: int) -> Iterator[str]:
    op, second = program.ops[store], program.ops[other]
    apart = op.index.offset - second.index.offset
    if other == store or not isinstance(apart, int):
        return
    if second.guard not in (None, op.guard) and not {*program.conditions(second.guard)} <= {
        *program.conditions(op.guard)
    }:
        return
    for axis, (stride, extent) in _steps(program, store).items():
        if stride:
            meet = apart != 0 and apart % stride == 0 and abs(apart) < abs(stride) * extent
        else:  # all its threads store the same, which does no harm unless one of them has yet to load
            meet = apart == 0 and second.kind == "load" and other < store
        if meet and axis in program.free:
            yield (
                f"races with the {second.kind} at {describe(program.line(other))}: threads along "
                f"{program.axes[axis].name} reach the same element of {program.params[op.param].name}"
            )
