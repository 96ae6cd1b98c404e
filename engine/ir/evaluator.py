"""The meaning of each op, in NumPy, over any box of a program's axes.

The oracle evaluates the whole box at once, and `--tile-values` one tile at a time. A value is an array
with one dimension for each axis of the program, of length 1 where the value does not vary.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kprof.engine.core import ops, symbolic
from kprof.engine.core.dtypes import Array, accumulator
from kprof.engine.core.errors import OutOfBounds
from kprof.engine.core.site import describe
from kprof.engine.ir.program import Index, Op, Program

Box = Sequence[range]  # the part of each axis to evaluate
Values = dict[int, Array]


class Evaluator:
    """`args` holds a flat array for each buffer parameter and a number for each other one."""

    def __init__(self, program: Program, args: Sequence[Any]) -> None:
        self._program = program
        self._args = args
        self._sizes = sizes_of(program, args)
        self._unit = (1,) * len(program.axes)

    def evaluate(self, position: int, values: Values, box: Box) -> Array:
        """One op's value. A load may return a view of its buffer."""
        op = self._program.ops[position]
        args = [values[arg] for arg in op.args]
        match op.kind:
            case "map":
                return np.asarray(ops.ELEMENTWISE[op.name].compute(*args))
            case "load":
                return self._load(position, values, box)
            case "const":
                return np.frombuffer(op.data, op.dtype.dtype).reshape(self._unit)
            case "scalar":
                return ops.constant(self._args[op.param], op.dtype).reshape(self._unit)
            case "index":
                return self._positions(op.index, box).astype(op.dtype.dtype, copy=False)
            case "cast":
                return args[0].astype(op.dtype.dtype)
            case "wrap":
                return self._wrap(position, args[0])
        return self.partial(position, values, box).astype(op.dtype.dtype, copy=False)

    def partial(self, position: int, values: Values, box: Box) -> Array:
        """A reduction or contraction over the box, before it is rounded to its type."""
        op = self._program.ops[position]
        args = [_stretch(values[arg], op.axes, box) for arg in op.args]
        if op.kind == "reduce":
            return ops.reduce(op.name, args[0], op.axes, accumulator(op.dtype))
        return _contract(args[0], args[1], op)

    def store(self, position: int, values: Values, box: Box) -> None:
        op = self._program.ops[position]
        buffer, value = self._args[op.param], values[op.args[0]]
        if op.shift is None and op.guard is None:
            self._window(position, box)[...] = value
            return
        positions, active = self._lanes(position, values, box)
        positions, active, value = np.broadcast_arrays(positions, active, value)
        buffer[positions[active]] = value[active]

    def _load(self, position: int, values: Values, box: Box) -> Array:
        op = self._program.ops[position]
        if op.shift is None and op.guard is None:
            return self._window(position, box)
        buffer = self._args[op.param]
        positions, active = self._lanes(position, values, box)
        if op.guard is None:
            return np.asarray(buffer[positions])
        positions, active = np.broadcast_arrays(positions, active)
        loaded = np.zeros(positions.shape, op.dtype.dtype)
        loaded[active] = buffer[positions[active]]
        return loaded

    def _window(self, position: int, box: Box) -> Array:
        """The elements of an affine access, as a strided view."""
        op = self._program.ops[position]
        buffer, size = self._args[op.param], op.dtype.itemsize
        shape, strides = list(self._unit), [0] * len(box)
        for axis in self._program.spans[position]:
            shape[axis] = len(box[axis])
        if 0 in shape:
            return np.empty(shape, op.dtype.dtype)
        first = low = high = symbolic.value(op.index.offset, self._sizes)
        for axis, stride in op.index.terms:
            step = symbolic.value(stride, self._sizes)
            ends = (box[axis][0] * step, box[axis][-1] * step)
            first, low, high, strides[axis] = first + ends[0], low + min(ends), high + max(ends), step * size
        if low < 0 or high >= len(buffer):
            raise self._outside(position, low if low < 0 else high)
        return np.ndarray(shape, op.dtype.dtype, buffer.view(np.uint8), first * size, strides)

    def _lanes(self, position: int, values: Values, box: Box) -> tuple[Array, Array]:
        """The element that each lane of an access touches, and whether the lane is active."""
        op = self._program.ops[position]
        positions = self._positions(op.index, box)
        if op.shift is not None:
            positions = np.asarray(positions + values[op.shift])
        active = np.ones(self._unit, bool) if op.guard is None else values[op.guard]
        bad = ((positions < 0) | (positions >= len(self._args[op.param]))) & active
        if bad.any():
            raise self._outside(position, int(np.broadcast_to(positions, bad.shape)[bad][0]))
        return positions, active

    def _positions(self, index: Index, box: Box) -> Array:
        total = np.full(self._unit, symbolic.value(index.offset, self._sizes), np.int64)
        for axis, stride in index.terms:
            steps = np.arange(box[axis].start, box[axis].stop) * symbolic.value(stride, self._sizes)
            total = total + steps.reshape(*self._unit[:axis], len(steps), *self._unit[axis + 1 :])
        return total

    def _wrap(self, position: int, given: Array) -> Array:
        extent = symbolic.value(self._program.ops[position].index.offset, self._sizes)
        bad = (given < -extent) | (given >= extent)
        if bad.any():
            raise self._fault(position, f"index {given[bad][0]} is out of bounds for an axis of size {extent}")
        wide = given.astype(np.int64)
        return np.where(wide < 0, wide + extent, wide)

    def _outside(self, position: int, element: int) -> OutOfBounds:
        op = self._program.ops[position]
        name, length = self._program.params[op.param].name, len(self._args[op.param])
        return self._fault(position, f"a {op.kind} of {name}[{element}] is outside its {length} elements")

    def _fault(self, position: int, problem: str) -> OutOfBounds:
        line = self._program.line(position)
        return OutOfBounds(f"{problem}, at {describe(line)}", line)


def sizes_of(program: Program, args: Sequence[Any]) -> Mapping[str, int]:
    """The values of a program's size parameters among its arguments."""
    return {param.name: int(arg) for param, arg in zip(program.params, args, strict=True) if param.kind == "size"}


def _stretch(value: Array, axes: tuple[int, ...], box: Box) -> Array:
    """A value that is constant along a reduced axis still counts once for each step of it."""
    shape = tuple(len(box[axis]) if axis in axes else n for axis, n in enumerate(value.shape))
    return value if shape == value.shape else np.broadcast_to(value, shape)


def _contract(a: Array, b: Array, op: Op) -> Array:
    """Sort the axes into batch, rows, columns and depth, so that the work is one BLAS call."""
    free = [axis for axis in range(a.ndim) if axis not in op.axes]
    columns = [axis for axis in free if a.shape[axis] == 1 and b.shape[axis] != 1]
    rows = [axis for axis in free if b.shape[axis] == 1]
    batch = [axis for axis in free if axis not in rows and axis not in columns]
    depth = list(op.axes)

    def matrices(value: Array, down: list[int], across: list[int], absent: list[int]) -> Array:
        shape = [math.prod(value.shape[axis] for axis in group) for group in (batch, down, across)]
        return value.transpose(batch + down + across + absent).reshape(shape)

    left, right = matrices(a, rows, depth, columns), matrices(b, depth, columns, rows)
    order = batch + rows + columns + depth
    shape = [1 if axis in depth else (b if axis in columns else a).shape[axis] for axis in order]
    return ops.matmul(left, right, accumulator(op.dtype)).reshape(shape).transpose(np.argsort(order).tolist())
