"""Accesses that are sure to collide, so that the result would depend on how the program is run.

Only what the indexes alone prove is reported. A guard that varies along an axis may keep its threads apart, and
an extent that is a size is taken to be 2.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator

from kprof.engine.core.site import describe
from kprof.engine.ir.program import Program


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
    """A tensor's scatter may repeat an index, as NumPy's may."""
    shift = program.ops[store].shift
    return shift is not None and any(program.ops[at].kind == "wrap" for at in program.cone(shift))


def _steps(program: Program, *accesses: int) -> dict[int, tuple[int, int]]:
    """The stride and the extent of each axis along which the accesses are sure to happen, evenly spaced."""
    ops = [program.ops[at] for at in accesses]
    unsure = {axis for op in ops for at in (op.shift, op.guard) if at is not None for axis in program.spans[at]}
    strides, found = dict(ops[0].index.terms), {}
    for at, axis in enumerate(program.axes):
        stride, extent = strides.get(at, 0), -(-axis.extent // axis.per) if isinstance(axis.extent, int) else 2
        if at not in unsure and extent > 1 and isinstance(stride, int):
            found[at] = abs(stride), extent
    return found


def _within(program: Program, store: int) -> Iterator[str]:
    op, steps = program.ops[store], _steps(program, store)
    varying, buffer = program.spans[op.args[0]], program.params[op.param].name
    for axis, (stride, _) in steps.items():
        if stride == 0 and axis in varying:
            name = program.axes[axis].name
            yield f"writes one element of {buffer} from every position of {name}; index it by {name}, or guard it"
    for (a, (stride_a, extent_a)), (b, (stride_b, extent_b)) in itertools.combinations(steps.items(), 2):
        if stride_a and stride_b and (a in varying or b in varying):
            meeting = math.lcm(stride_a, stride_b)
            if meeting < stride_a * extent_a and meeting < stride_b * extent_b:
                yield f"writes elements of {buffer} twice: {program.axes[a].name} and {program.axes[b].name} overlap"


def _between(program: Program, store: int, other: int) -> Iterator[str]:
    op, second = program.ops[store], program.ops[other]
    apart = op.index.offset - second.index.offset
    if other == store or not isinstance(apart, int) or second.guard not in (None, op.guard):
        return
    for axis, (stride, extent) in _steps(program, store, other).items():
        if stride:
            meet = apart != 0 and apart % stride == 0 and abs(apart) < stride * extent
        else:  # all its threads store the same, which does no harm unless one of them has yet to load
            meet = apart == 0 and second.kind == "load" and other < store
        if meet and axis in program.free:
            yield (
                f"races with the {second.kind} at {describe(program.line(other))}: threads along "
                f"{program.axes[axis].name} reach the same element of {program.params[op.param].name}"
            )
