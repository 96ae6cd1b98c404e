"""Writing a kernel program by hand, one thread's view at a time."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kprof.engine.core import ops, symbolic
from kprof.engine.core.dtypes import BOOL, F64, I64, DType, as_dtype, promotable
from kprof.engine.core.errors import ProgramError
from kprof.engine.core.operators import Operators
from kprof.engine.core.site import Line, describe, user_line
from kprof.engine.core.symbolic import Atom, Size
from kprof.engine.ir.program import Axis, Bind, Index, Op, Param, Program
from kprof.engine.ir.verifier import verify


class Value(Operators):
    """A typed value in a program being built. Python's operators add ops to the program.

    Sums and multiples of axes and sizes stay an `Index`, so that accesses through them remain affine.
    """

    __slots__ = ("builder", "dtype", "held")

    def __init__(self, builder: "Builder", dtype: DType, held: int | Index) -> None:
        self.builder, self.dtype, self.held = builder, dtype, held

    def __bool__(self) -> bool:
        raise ProgramError("a value is only known when the kernel runs; use `with builder.guard(condition):`")

    def astype(self, dtype: Any) -> "Value":
        return self.builder._emit(Op("cast", as_dtype(dtype), (self.builder._position(self),)))

    def _apply(self, op: str, *operands: Any) -> "Value":
        return self.builder.apply(op, *operands)


@dataclass(frozen=True)
class BufferParam:
    builder: "Builder"
    position: int
    dtype: DType


class Builder:
    """Builds one `Program`. Parameters are declared in the order in which a launch passes them."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._params: list[Param] = []
        self._axes: list[Axis] = []
        self._schedule: list[Bind] = []
        self._ops: list[Op] = []
        self._lines: list[Line | None] = []
        self._guard: Value | None = None

    def buffer(self, name: str, dtype: Any, length: int | Value | None = None) -> BufferParam:
        """A buffer parameter. With no length, it takes that of its argument."""
        size = None if length is None else self._size(length)
        self._params.append(Param(name, "buffer", as_dtype(dtype), size))
        return BufferParam(self, len(self._params) - 1, as_dtype(dtype))

    def scalar(self, name: str, dtype: Any) -> Value:
        self._params.append(Param(name, "scalar", as_dtype(dtype)))
        return self._emit(Op("scalar", as_dtype(dtype), param=len(self._params) - 1))

    def size(self, name: str) -> Value:
        """An integer parameter that may also be an extent or a length."""
        self._params.append(Param(name, "size", I64))
        return Value(self, I64, Index(symbolic.of_atom(Atom(name, 0, 2**63 - 1))))

    def axis(self, name: str, extent: int | Value, on: str | None = None) -> Value:
        """A position from 0 to `extent`, bound to a dimension such as `grid.x` or left to the compiler."""
        return self._axis(Axis(name, self._size(extent)), on)

    def global_id(self, covering: int | Value, threads: int, dimension: str = "x") -> Value:
        """The thread's place in a grid of programs of `threads` threads, at least `covering` in all."""
        program = self._axis(Axis(f"program_{dimension}", self._size(covering), threads), f"grid.{dimension}")
        return program * threads + self.axis(f"thread_{dimension}", threads, f"thread.{dimension}")

    @contextlib.contextmanager
    def guard(self, condition: Value) -> Iterator[None]:
        """Loads and stores inside happen only where the condition holds. A load gives 0 elsewhere."""
        outer = self._guard
        self._guard = condition if outer is None else outer & condition
        try:
            yield
        finally:
            self._guard = outer

    def load(self, buffer: BufferParam, index: int | Value) -> Value:
        return self._access("load", buffer, index, ())

    def store(self, buffer: BufferParam, index: int | Value, value: Value | float) -> None:
        self._access("store", buffer, index, (self._position(value, buffer.dtype),))

    def apply(self, op: str, *operands: Value | float) -> Value:
        """An elementwise op by name, such as `exp` or `where`. Only Python numbers are cast for you."""
        if op not in ops.ELEMENTWISE:
            raise ProgramError(f"{op!r} is not an op; there are {', '.join(ops.ELEMENTWISE)}")
        index = self._affine(op, operands)
        if index is not None:
            return Value(self, I64, index)
        *types, result = ops.signature(op, *(v.dtype if isinstance(v, Value) else promotable(v) for v in operands))
        args = tuple(self._position(operand, dtype) for operand, dtype in zip(operands, types, strict=True))
        return self._emit(Op("map", result, args, name=op))

    def finish(self) -> Program:
        """End the program with a return, and verify it."""
        body = (*self._ops, Op("return", BOOL))
        lines = (*self._lines, user_line())
        program = Program(tuple(self._params), tuple(self._axes), body, tuple(self._schedule), self._name, lines)
        verify(program)
        return program

    def _axis(self, axis: Axis, on: str | None) -> Value:
        if on is not None:
            self._schedule.append(Bind(len(self._axes), on))
        self._axes.append(axis)
        return Value(self, I64, Index(0, ((len(self._axes) - 1, 1),)))

    def _access(self, kind: str, buffer: BufferParam, index: int | Value, args: tuple[int, ...]) -> Value:
        self._check_own(buffer)
        affine, shift = self._as_index(index), None
        if affine is None:
            integer = isinstance(index, Value) and index.dtype.kind in "iu" and index.dtype is not I64
            shift = self._position(index.astype(I64) if integer else index)  # type: ignore[union-attr]
        guard = None if self._guard is None else self._position(self._guard)
        op = Op(kind, buffer.dtype, args, param=buffer.position, index=affine or Index(), shift=shift, guard=guard)
        return self._emit(op)

    def _affine(self, op: str, operands: tuple[Value | float, ...]) -> Index | None:
        if op not in ("add", "sub", "mul"):
            return None
        a, b = map(self._as_index, operands)
        if a is None or b is None or (op == "mul" and a.terms and b.terms):
            return None
        if op == "mul":
            return Index().plus(a, b.offset) if a.terms else Index().plus(b, a.offset)
        return a.plus(b, 1 if op == "add" else -1)

    def _as_index(self, value: Value | float) -> Index | None:
        if isinstance(value, Value):
            self._check_own(value)
            return value.held if isinstance(value.held, Index) else None
        return Index(value) if isinstance(value, int) else None

    def _size(self, value: int | Value) -> Size:
        index = self._as_index(value)
        if index is None or index.terms:
            raise ProgramError(f"at {describe(user_line())}: an extent is made of integers and size parameters")
        return index.offset

    def _position(self, value: Value | float, dtype: DType = F64) -> int:
        """The op that holds a value. A Python number becomes a constant of `dtype`."""
        if not isinstance(value, Value):
            value = self._emit(Op("const", dtype, data=ops.constant(value, dtype).tobytes()))
        self._check_own(value)
        if isinstance(value.held, Index):
            return self._position(self._emit(Op("index", I64, index=value.held)))
        return value.held

    def _check_own(self, item: Value | BufferParam) -> None:
        if item.builder is not self:
            raise ProgramError(f"at {describe(user_line())}: this value belongs to another builder")

    def _emit(self, op: Op) -> Value:
        self._ops.append(op)
        self._lines.append(user_line())
        return Value(self, op.dtype, len(self._ops) - 1)
