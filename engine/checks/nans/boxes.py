"""What follows from a program alone: how to take it in parts, and whether its results can hide a NaN."""

import itertools
import math
from collections.abc import Iterator, Mapping

from kprof.engine.ir import softmax
from kprof.engine.ir.program import SOFTMAXES, Op, Program

_ELEMENTS, _LEAST_ELEMENTS = 1 << 22, 1 << 14  # in all the values of a box, and in its largest
_TOTAL = frozenset(  # the ops that have an answer for every number
    (
        *("neg", "abs", "sign", "floor", "ceil", "trunc", "round", "copysign", "maximum", "minimum", "max", "min"),
        *("exp", "exp2", "expm1", "tanh", "sinh", "cosh", "asinh", "atan", "atan2", "sigmoid", "erf", "erfc", "where"),
    )
)


def boxes(program: Program, sizes: Mapping[str, int]) -> Iterator[list[range]]:
    """Boxes that cover the threads, each so small that all its values can be held. A thread is never cut."""
    if program.softmax is not None:
        yield from softmax.slabs(program, sizes)
        return
    extents = program.extents(sizes)
    if not all(extents[axis] for axis in program.free):
        return
    lengths, most = list(extents), max(_LEAST_ELEMENTS, _ELEMENTS // len(program.ops))
    for span in dict.fromkeys(program.spans):
        free = [axis for axis in span if axis in program.free]
        while math.prod(lengths[axis] for axis in span) > most and any(lengths[axis] > 1 for axis in free):
            longest = max(free, key=lengths.__getitem__)
            lengths[longest] = -(-lengths[longest] // 2)
    cuts = (
        [range(extent)[start : start + length] for start in range(0, extent, length)] if extent else [range(0)]
        for extent, length in zip(extents, lengths, strict=True)
    )
    yield from map(list, itertools.product(*cuts))


def can_make_nan(op: Op) -> bool:
    computes = op.kind in ("map", "reduce", "scan", "contract", *SOFTMAXES) or (op.kind == "store" and op.name)
    return bool(computes) and op.dtype.kind == "f" and op.name not in _TOTAL


def carriers(op: Op) -> tuple[int, ...]:
    """The operands whose NaNs reach an op's result. To choose between floats by a NaN is to discard it."""
    return op.args[1:] if op.name == "where" and op.dtype.kind == "f" else op.args


def hides_nans(program: Program) -> bool:
    """Whether a NaN that it makes could reach a store as something else, as through `isnan` or `argmax`."""
    if hides_nans not in program.memo:
        made, hidden = set[int](), set[int]()
        for _ in range(2 if program.ends else 1):  # a variable carries values back to the top of its loop
            for at, op in enumerate(program.ops):
                into, given = op.args[0] if op.kind == "assign" else at, carriers(op)
                if can_make_nan(op) or not made.isdisjoint(given):
                    made.add(into)
                    if op.dtype.kind != "f" or not hidden.isdisjoint(given):
                        hidden.add(into)
        program.memo[hides_nans] = any(program.ops[at].kind == "store" for at in hidden)
    return bool(program.memo[hides_nans])
