"""Writing a kernel program by hand, one thread's view at a time."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from kprof.engine.core import ops, symbolic
from kprof.engine.core.dtypes import BOOL, F64, I64, as_dtype
from kprof.engine.core.site import Line, describe, user_line
from kprof.engine.core.symbolic import Atom
from kprof.engine.ir import values
from kprof.engine.ir.blocks import Block
from kprof.engine.ir.draft import Draft
from kprof.engine.ir.program import DIMENSIONS, Axis, Bind, Index, Limits, Op, Param, Program
from kprof.engine.ir.returns import without_early_returns
from kprof.engine.ir.values import Value, Variable, as_count, as_extent, as_index, as_size, as_value, emit, position
from kprof.engine.ir.verifier import verify
from kprof.engine.ir.views import View, as_tuple


class Builder:
    """Builds one `Program`. Parameters are declared in the order in which a launch passes them."""

    def __init__(self, name: str, limits: Limits | None = None) -> None:
        self._draft = Draft(str(name), limits or Limits())
        self._bound: dict[int, tuple[str, Line | None]] = {}

    # Parameters

    def buffer(self, name: str, dtype: Any, shape: Any = None) -> View:
        """A buffer parameter, of a length or of a row-major shape. With neither, it takes that of its argument."""
        draft = self._draft
        length = None
        if shape is not None:
            draft.shapes[len(draft.params)] = sizes = tuple(as_size(draft, n) for n in as_tuple(shape))
            length = symbolic.product(sizes)
        draft.params.append(Param(str(name), "buffer", as_dtype(dtype), length))
        flat = View(draft, len(draft.params) - 1, as_dtype(dtype), (None,))
        return flat if shape is None else flat.view(shape)

    def scalar(self, name: str, dtype: Any) -> Value:
        self._draft.params.append(Param(str(name), "scalar", as_dtype(dtype)))
        return emit(self._draft, Op("scalar", as_dtype(dtype), param=len(self._draft.params) - 1))

    def size(self, name: str) -> Value:
        """An integer parameter that may also be an extent or a length."""
        self._draft.params.append(Param(str(name), "size", I64))
        return Value(self._draft, I64, None, Index(symbolic.of_atom(Atom(str(name), 0, 2**63 - 1))))

    # Axes

    def axis(self, name: str, extent: int | Value, on: str | None = None) -> Value:
        """A position from 0 to `extent`, bound to a dimension such as `grid.x` or left to the compiler."""
        return self._axis(Axis(str(name), *as_extent(self._draft, extent)), on)

    def bind(self, axis: Value, on: str) -> None:
        """Lay an axis along `grid.x`, `.y` or `.z`, or `thread.x`, `.y` or `.z`."""
        at = self._axis_number(axis)
        name = self._draft.axes[at].name
        if on not in DIMENSIONS:
            raise self._draft.error(f"{on!r} is not one of {', '.join(DIMENSIONS)}")
        for other, (dimension, line) in self._bound.items():
            if other == at or dimension == on:
                what = f"axis {name}" if other == at else on
                raise self._draft.error(f"bind({name}, {on}): {what} is bound twice, first at {describe(line)}")
        self._bound[at] = on, user_line()

    def global_id(self, covering: int | Value, threads: int, dimension: str = "x") -> Value:
        """The thread's place in a grid of programs of `threads` threads, at least `covering` in all."""
        draft, threads = self._draft, as_count(self._draft, threads, "threads")
        extent, per = as_extent(draft, covering)
        programs = Axis(draft.unused_name(f"program_{dimension}"), extent, per * threads)
        first = self._axis(programs, f"grid.{dimension}") * threads
        return first + self.axis(draft.unused_name(f"thread_{dimension}"), threads, f"thread.{dimension}")

    def domain(self, *extents: int | Value, threads: int | Sequence[int] | None = None) -> Block[tuple[Value, ...]]:
        """Gives `(x,)`, `(x, y)` or `(x, y, z)`, and runs the block once for each point.

        With `threads`, they are global ids under a guard that keeps them inside. Without, the compiler tiles them.
        """
        return Block(self._draft, "domain", self._domain(extents, threads))

    # Values

    def const(self, number: float, dtype: Any) -> Value:
        return values.constant(self._draft, number, as_dtype(dtype))

    def apply(self, op: str, *operands: Value | float) -> Value:
        """An elementwise op by name, such as `exp` or `where`. Only Python numbers are cast for you."""
        return values.apply(self._draft, op, *operands)

    def lanes(self, count: int) -> Value:
        """The vector 0, 1, 2... Added to an index, it makes a vector of indexes."""
        return values.lane_numbers(self._draft, as_count(self._draft, count, "lanes"))

    def splat(self, value: Value, lanes: int) -> Value:
        """A vector with `value` in every lane."""
        value = self._typed(value)
        lanes = values.width(self._draft, value.lanes, as_count(self._draft, lanes, "lanes"))
        return Value(self._draft, value.dtype, value._held, value._index, lanes)

    def vector(self, *elements: Value | float) -> Value:
        """A vector of scalars. Numbers take the type of the first value among them."""
        typed = [each for each in elements if isinstance(each, Value)]
        if not typed or any(each.lanes > 1 for each in typed):
            raise self._draft.error("vector() takes scalars, and at least one must be a value; see `const`")
        found, *rest = (as_value(self._draft, each, typed[0].dtype) for each in elements)
        for lane, each in enumerate(rest, 1):
            found = self.apply("where", self.lanes(len(elements)) == lane, each, found)
        return found

    def wrap(self, index: Value, extent: int | Value) -> Value:
        """An index as a tensor takes it: negative from the end, and out of bounds if it is not within `extent`."""
        given, index_of = self._where_active(self._typed(index)), Index(as_size(self._draft, extent))
        return emit(self._draft, Op("wrap", I64, (position(given),), index=index_of), given.lanes)

    def reduce(self, op: str, value: Value, over: Value | Sequence[Value]) -> Value:
        """The `sum`, `prod`, `max` or `min` over all the positions of some axes, whatever guards are open."""
        if op not in ops.REDUCTIONS:
            raise self._draft.error(f"{op!r} is not a reduction; there are {', '.join(ops.REDUCTIONS)}")
        return self._over("reduce", op, over, value)

    def contract(self, a: Value, b: Value, over: Value | Sequence[Value]) -> Value:
        """The sum of `a * b` over some axes, on the GEMM engine."""
        return self._over("contract", "", over, a, b)

    # Memory

    def load(self, buffer: View, index: Any, lanes: int = 1) -> Value:
        """`buffer[index]`, or a vector of `lanes` neighbours from there."""
        return self._own(buffer)._load(index, lanes)

    def store(self, buffer: View, index: Any, value: Value | float) -> None:
        """`buffer[index] = value`. A vector goes to neighbours, unless the index is a vector too."""
        self._own(buffer)[index] = value

    def variable(self, start: Value | float, dtype: Any = None) -> Variable:
        """A place whose `.value` can be assigned, in loops and under guards. A Python number needs a `dtype`."""
        if dtype is None:
            return Variable(self._typed(start))
        return Variable(as_value(self._draft, start, as_dtype(dtype)).astype(dtype))

    # Control

    def guard(self, condition: Value | bool) -> Block[None]:
        """Loads, stores, assignments and returns inside happen only where it holds. A load gives 0 elsewhere."""
        return Block(self._draft, "guard", self._guard(condition))

    def loop(self, count: int | Value, name: str = "trip", *, estimate: int | None = None) -> Block[Value]:
        """Run the block `count` times in order, and give its counter. Each thread may have its own count.

        Simulated time never depends on data, so a count that comes from memory needs an `estimate` to be costed at.
        """
        return Block(self._draft, "loop", self._loop(count, name, estimate))

    def return_(self) -> None:
        """End the thread here, where the open guards hold."""
        draft = self._draft
        if draft.guard_lanes > 1:
            raise draft.error("a thread cannot return under a vector's guard")
        always = draft.guard is None and draft.depth
        draft.emit(Op("return", BOOL, guard=position(self.const(True, BOOL)) if always else draft.guard))

    def finish(self) -> Program:
        """End the program with a return, if it has none yet, and verify it. The builder can go on."""
        draft, last = self._draft, Op("return", BOOL)
        if draft.depth or draft.guard is not None:
            raise draft.error("finish() is inside a loop or a guard")
        program = draft.program()
        if program.ops[-1:] != (last,):
            program = dataclasses.replace(program, ops=(*program.ops, last), lines=(*program.lines, user_line()))
        schedule = tuple(Bind(axis, on) for axis, (on, _) in sorted(self._bound.items()))
        program = without_early_returns(dataclasses.replace(program, schedule=schedule))
        verify(program)
        return program

    @contextlib.contextmanager
    def _domain(
        self, extents: Sequence[int | Value], threads: int | Sequence[int] | None
    ) -> Iterator[tuple[Value, ...]]:
        counts = (1,) * len(extents) if threads is None else as_tuple(threads)
        if not 1 <= len(extents) <= 3 or len(counts) != len(extents):
            raise self._draft.error("a domain has 1 to 3 extents, and a number of threads for each or for none")
        point = [
            self.axis(self._draft.unused_name(name), n) if threads is None else self.global_id(n, count, name)
            for name, n, count in reversed(list(zip("xyz", extents, counts, strict=False)))
        ][::-1]
        inside = [] if threads is None else [at < n for at, n in zip(point, extents, strict=True)]
        with self._guard(functools.reduce(operator.and_, inside)) if inside else contextlib.nullcontext():
            yield tuple(point)

    @contextlib.contextmanager
    def _guard(self, condition: Value | bool) -> Iterator[None]:
        draft = self._draft
        outer, holds = (draft.guard, draft.guard_lanes), as_value(draft, condition, BOOL)
        if holds.dtype is not BOOL:
            raise draft.error(f"a guard must be a bool, not {holds.dtype}")
        if draft.guard is not None:
            holds = Value(draft, BOOL, draft.guard, lanes=draft.guard_lanes) & holds
        draft.guard, draft.guard_lanes = position(holds), holds.lanes
        try:
            yield
        finally:
            draft.guard, draft.guard_lanes = outer

    @contextlib.contextmanager
    def _loop(self, count: int | Value, name: str, estimate: int | None) -> Iterator[Value]:
        draft, trips = self._draft, as_index(self._draft, count)
        if trips.lanes > 1:
            raise draft.error("a loop's count cannot be a vector")
        at, so_far = position(trips), draft.program()
        differs = so_far.spans[at] or any(so_far.ops[each].kind in ("load", "read") for each in so_far.cone(at))
        if so_far.from_memory[at] and draft.guard_lanes == 1:
            at = position(self._where_active(trips))  # what a guard rules out may be no count at all
        counter = draft.axis(Axis(draft.unused_name(str(name)), 1, kind="loop"))
        costed = Index(0 if estimate is None else as_count(draft, estimate, "estimate"), counter.terms)
        running = emit(draft, Op("loop", BOOL, (at,), index=costed))
        try:
            with self._guard(running) if differs else contextlib.nullcontext():
                yield Value(draft, I64, None, counter)
        finally:
            draft.emit(Op("end", BOOL, (position(running),)))

    def _axis(self, axis: Axis, on: str | None) -> Value:
        value = Value(self._draft, I64, None, self._draft.axis(axis))
        if on is not None:
            self.bind(value, on)
        return value

    def _axis_number(self, given: Value) -> int:
        value = as_index(self._draft, given)
        match value._index, value._held:
            case Index(0, ((axis, 1),)), None if self._draft.axes[axis].kind == "plain":
                return axis
        raise self._draft.error("expected an axis, as `builder.axis` gives it")

    def _over(self, kind: str, name: str, over: Value | Sequence[Value], *operands: Value) -> Value:
        given = [self._typed(each) for each in operands]
        axes = tuple(sorted({self._axis_number(axis) for axis in as_tuple(over)}))
        op = Op(kind, given[0].dtype, tuple(map(position, given)), name=name, axes=axes)
        return emit(self._draft, op, values.width(self._draft, *(each.lanes for each in given)))

    def _where_active(self, value: Value) -> Value:
        draft = self._draft
        if draft.guard is None:
            return value
        return self.apply("where", Value(draft, BOOL, draft.guard, lanes=draft.guard_lanes), value, 0)

    def _typed(self, given: Value | float) -> Value:
        if isinstance(given, int | float):
            raise self._draft.error(f"{given!r} has no type; use `builder.const({given!r}, dtype)`")
        return as_value(self._draft, given, F64)

    def _own(self, buffer: View) -> View:
        if not isinstance(buffer, View) or buffer._draft is not self._draft:
            raise self._draft.error("expected a buffer of this builder, or a view of one")
        return buffer
