"""Indexes and guards as integer arithmetic on the axes, once the sizes and scalars have values."""

from collections.abc import Mapping, Sequence

import numpy as np

from kprof.engine.core import symbolic
from kprof.engine.ir.program import Index, Program

Point = Sequence[int]  # a position on each axis

_DEPTH = 6  # ops are followed this far, as a chain of them may be of any length
_COMPARISONS = {"lt": (-1, -1), "le": (-1, 0), "gt": (1, -1), "ge": (1, 0)}  # holds where sign × (a - b) + gap >= 0


class Affine:
    """`offset + Σ stride × axis`, in integers."""

    def __init__(self, index: Index, numbers: Mapping[str, int]) -> None:
        self.offset = symbolic.value(index.offset, numbers)
        strides = {axis: symbolic.value(stride, numbers) for axis, stride in index.terms}
        self.strides = {axis: stride for axis, stride in strides.items() if stride}

    def at(self, point: Point) -> int:
        return self.offset + sum(stride * point[axis] for axis, stride in self.strides.items())


def index_of(program: Program, at: int, numbers: Mapping[str, int], depth: int = _DEPTH) -> Index | None:
    """An integer op as an index, if it is one. `numbers` has the sizes and integer scalars, by name."""
    op = program.ops[at]
    if op.dtype.kind not in "iu" or not depth:
        return None
    if op.kind == "index":
        return op.index
    if op.kind == "const":
        return Index(int(np.frombuffer(op.data, op.dtype.dtype)[0]))
    if op.kind == "scalar":
        return Index(numbers[program.params[op.param].name])
    if op.dtype.kind != "i" or op.dtype.itemsize < 4 or op.kind not in ("cast", "map"):  # the others wrap too readily
        return None
    match op.name or op.kind, [index_of(program, arg, numbers, depth - 1) for arg in op.args]:
        case "cast", [a]:
            return a
        case "neg", [Index() as a]:
            return Index().plus(a, -1)
        case "add" | "sub", [Index() as a, Index() as b]:
            return a.plus(b, 1 if op.name == "add" else -1)
        case "floordiv", [Index(a, ()), Index(int(by), ())] if by > 0:
            return Index(symbolic.value(a, numbers) // by)
    return None


def slack(program: Program, condition: int, numbers: Mapping[str, int]) -> Affine | None:
    """What is at least 0 just where a condition holds, if that is a comparison of indexes."""
    op, negated = program.ops[condition], False
    if op.name == "not":
        op, negated = program.ops[op.args[0]], True
    if op.name not in _COMPARISONS:
        return None
    a, b = (index_of(program, arg, numbers) for arg in op.args)
    if a is None or b is None:
        return None
    sign, gap = _COMPARISONS[op.name]
    found = Index(gap).plus(a.plus(b, -1), sign)
    return Affine(Index(-1).plus(found, -1) if negated else found, numbers)
