"""What can be told of a program's accesses before it runs: how far they reach, and which of them may meet."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property

from kprof.engine.compiler.c.expressions import bits_of
from kprof.engine.core import symbolic
from kprof.engine.core.symbolic import Size
from kprof.engine.ir.program import Index, Op, Program

_TYPICAL_SIZE = 256  # stands for a size parameter where only speed is at stake


class Accesses:
    """`homes` has one number for each parameter, and the same one for buffers that may overlap."""

    def __init__(self, program: Program, homes: tuple[int, ...]) -> None:
        self.program, self.homes = program, homes
        self._stores: dict[int, list[int]] = {}
        for at, op in enumerate(program.ops):
            if op.kind == "store":
                self._stores.setdefault(homes[op.param], []).append(at)

    @cached_property
    def extents(self) -> tuple["Size | None", ...]:
        """Each axis's extent, before `per` divides it. A counter has one if its count is made of sizes."""
        program = self.program
        counts: dict[int, Size | None] = {}
        for loop in program.ends:
            counter, count = program.ops[loop].counter, _as_size(program.ops[program.ops[loop].args[0]])
            counts[counter] = count if counts.get(counter, count) == count else None
        return tuple(counts.get(at, axis.extent) for at, axis in enumerate(program.axes))

    def steps(self, axis: int) -> "Size | None":
        """How many positions an axis has, if that is a size."""
        extent, per = self.extents[axis], self.program.axes[axis].per
        return -(-extent // per) if isinstance(extent, int) else extent if per == 1 else None

    def stores(self, param: int) -> list[int]:
        """The stores that may change a buffer."""
        return self._stores.get(self.homes[param], [])

    def is_bounded(self, index: Index) -> bool:
        """Whether the sizes alone give its least and greatest values."""
        return all(self.extents[axis] is not None for axis, _ in index.terms)

    def is_window(self, op: Op) -> bool:
        """Whether an access touches a strided view that the sizes alone describe."""
        return op.shift is None and op.guard is None and self.is_bounded(op.index)

    def is_one_to_one(self, op: Op, axes: Iterable[int]) -> bool:
        """Whether an access is sure to touch another element at each position of `axes`."""
        strides = dict(op.index.terms)
        moving = [(_magnitude(strides.get(axis, 0)), axis) for axis in axes if self.steps(axis) != 1]
        reach: Size | None = 0
        for stride, axis in sorted(moving, key=lambda pair: _typical(pair[0])):
            if reach is None or symbolic.bounds(stride - reach)[0] < 1:
                return False
            steps = self.steps(axis)
            reach = None if steps is None else reach + stride * (steps - 1)
        return op.shift is None

    def order(self, positions: Collection[int]) -> list[int]:
        """All the axes, outermost first, so that the inner loops of these accesses take the shortest strides."""
        scores, weights = Counter[int](), Counter[int]()
        for at in positions:
            op = self.program.ops[at]
            weight = math.prod(self._typical_steps(axis) for axis, _ in op.index.terms) * (1 + (op.kind == "store"))
            for axis, stride in op.index.terms:
                scores[axis] += weight * (1 + _typical(stride).bit_length())
                weights[axis] += weight
        axes = range(len(self.program.axes))
        return sorted(axes, key=lambda axis: -scores[axis] / weights[axis] if weights[axis] else -math.inf)

    def _typical_steps(self, axis: int) -> int:
        steps = self.steps(axis)
        return _TYPICAL_SIZE if steps is None else _typical(steps)


def _as_size(op: Op) -> "Size | None":
    if op.kind == "const":
        return bits_of(op.data) if bits_of(op.data) < 2**63 else 0
    return op.index.offset if op.kind == "index" and not op.index.terms else None


def _magnitude(size: Size) -> Size:
    return -size if symbolic.bounds(size)[1] <= 0 else size


def _typical(size: Size) -> int:
    return abs(symbolic.value(symbolic.substitute(size, lambda atom: min(max(atom.low, _TYPICAL_SIZE), atom.high))))
