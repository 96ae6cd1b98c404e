"""Recording what a Python function does with its stand-in arguments."""

from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from kprof.engine.core import ops
from kprof.engine.core.dtypes import BOOL, I64, DType, Promotable, promotable, promote
from kprof.engine.core.operators import Operators
from kprof.engine.core.site import describe, user_line
from kprof.engine.host.ir import Note, Op, Param, Traced, fingerprint, mistake
from kprof.engine.host.numbers import default_type, fit, number_type

STORAGE_ALIGNMENT = 16  # what `malloc` gives, so enough for any C struct

tracing: "ContextVar[Tracer | None]" = ContextVar("kprof_host_tracer", default=None)


def current() -> "Tracer":
    tracer = tracing.get()
    if tracer is None:
        raise mistake("this only works inside a @host.function")
    return tracer


class Scalar(Operators):
    """A number that is known only when the function runs. Python's operators add ops to the function."""

    __slots__ = ("dtype",)
    dtype: DType | None

    def astype(self, dtype: Any) -> "Value":
        return current().cast(self, number_type(dtype))

    def _apply(self, op: str, *operands: Any) -> Any:
        return current().apply(op, *operands)

    def __bool__(self) -> NoReturn:
        raise mistake("this is only known when the function runs; use `with host.when(...)`, host.where, & and |")

    def __index__(self) -> NoReturn:
        raise mistake("this is only known when the function runs; use `host.loop` for `range`, and astype for `int`")


class Value(Scalar):
    """The result of an op. It exists until the block that made it ends."""

    __slots__ = ("block", "position", "tracer")
    dtype: DType

    def __init__(self, tracer: "Tracer", position: int, dtype: DType) -> None:
        self.tracer, self.position, self.dtype, self.block = tracer, position, dtype, tracer.blocks[-1]

    def __repr__(self) -> str:
        return f"<{self.dtype} value>"


class Variable(Scalar):
    """A number bound by name at each run. With no dtype it adapts to each use, as a Python integer does."""

    __slots__ = ("name",)

    def __init__(self, name: str, dtype: DType | None) -> None:
        self.name, self.dtype = name, dtype

    def __repr__(self) -> str:
        return f"<variable {self.name!r}>"


class Tracer:
    """Builds one `Traced`."""

    def __init__(self, name: str, callers: dict[object, str]) -> None:
        self.name = name
        self.callers = callers  # the functions whose traces wait for this one
        self.ops: list[Op] = []
        self.notes: list[Note] = []
        self.blocks = [-1]  # the body, then the position of each `when` and `loop` that is open
        self.loaded: set[int | None] = set()  # positions of arguments. None stands for any other memory
        self.stored: set[int | None] = set()
        self.escaped: set[int | None] = set()
        self._storage_bytes = 0
        self._returns: list[tuple[int, Any]] = []

    def effect(self, op: Op, label: str = "") -> int:
        self.ops.append(op)
        self.notes.append(Note(user_line(), label))
        return len(self.ops) - 1

    def emit(self, kind: str, dtype: DType, *args: Value, data: Any = None) -> Value:
        return Value(self, self.effect(Op(kind, dtype, self.positions(*args), data)), dtype)

    def positions(self, *values: Value) -> tuple[int, ...]:
        for value in values:
            if value.tracer is not self:
                raise mistake(f"this belongs to {value.tracer.name}, not to {self.name}; pass it as an argument")
            if value.block not in self.blocks:
                raise mistake(
                    f"this was made in the block at {describe(self.notes[value.block].line)}, which has ended; "
                    "keep it in host.scratch, or leave with host.return_"
                )
        return tuple(value.position for value in values)

    def reserve(self, size_bytes: int) -> int:
        """The offset of more of the function's own storage."""
        offset = self._storage_bytes
        self._storage_bytes += size_bytes + -size_bytes % STORAGE_ALIGNMENT
        return offset

    def type_of(self, operand: Any, what: str = "an operand") -> Promotable:
        if isinstance(operand, Scalar):
            return operand.dtype or "int"
        dtype = default_type(operand)
        if dtype is None:
            raise mistake(f"{what} must be a number, not {type(operand).__name__}")
        return dtype if isinstance(operand, np.generic) else promotable(operand)

    def value(self, operand: Any, what: str = "an operand") -> Value:
        """An operand in the type that it has by itself."""
        return self.cast(operand, promote(self.type_of(operand, what)), what)

    def cast(self, operand: Any, dtype: DType, what: str = "the constant") -> Value:
        if isinstance(operand, Value) and operand.dtype is dtype:
            return operand
        return Value(self, self.effect(self._conversion(self._typed(operand), dtype, what)), dtype)

    def assign(self, operand: Any, dtype: DType, what: str) -> Value:
        """An operand for a place of `dtype`. Integers wrap to it, but a float is not truncated unasked."""
        if isinstance(operand, Scalar) and operand.dtype and operand.dtype.kind == "f" and dtype.kind != "f":
            raise mistake(f"{what} is {operand.dtype}, but is used as {dtype}; cast it with astype()")
        return self.cast(operand, dtype, what)

    def condition(self, operand: Any) -> Value:
        return self.cast(self.value(operand, "a condition"), BOOL)

    def apply(self, op: str, *operands: Any) -> Value:
        types = [self.type_of(operand) for operand in operands]
        try:
            *casts, result = ops.signature(op, *types)
        except TypeError as error:
            raise mistake(str(error)) from None
        if op == "pow" or (op in ("floordiv", "mod") and result.kind == "f"):
            raise mistake(f"a host function has no {op} of {result}; call C's with host.extern")
        if op != "div":
            _check_signs(types, casts[op == "where" :])
        values = [self.cast(operand, dtype) for operand, dtype in zip(operands, casts, strict=True)]
        return self.emit("map", result, *values, data=op)

    def leave(self, operand: Any) -> None:
        """A return. Its type depends on the other returns, so `finish` fills in the op that converts its operand."""
        args: tuple[int, ...] = ()
        if operand is not None:
            self.type_of(operand, "what a host function returns")
            operand = self._typed(operand)
            if isinstance(operand, Value):
                self.positions(operand)
            args = (self.effect(Op("const")),)
        self._returns.append((self.effect(Op("return", args=args)), operand))

    def finish(self, params: tuple[Param, ...], labels: tuple[str, ...]) -> Traced:
        result = self._settle_returns()
        callees = [op.data for op in self.ops if op.kind == "call"]
        variables = frozenset(op.data for op in self.ops if op.kind == "variable")
        loaded, stored, escaped = (
            frozenset(position for position in found if position is not None)
            for found in (self.loaded, self.stored, self.escaped)
        )
        return Traced(
            self.name,
            params,
            labels,
            result,
            tuple(self.ops),
            tuple(self.notes),
            self._storage_bytes,
            loaded,
            stored,
            escaped,
            variables.union(*(callee.variables for callee in callees)),
            1 + max((callee.depth for callee in callees), default=0),
            fingerprint(params, tuple(self.ops)),
        )

    def _settle_returns(self) -> DType | None:
        giving = [(position, operand) for position, operand in self._returns if operand is not None]
        if not giving:
            return None
        if len(giving) < len(self._returns):
            raise mistake(f"{self.name} returns a value on some paths and none on others")
        types = [self.type_of(operand) for _, operand in giving]
        result = promote(*types)
        _check_signs(types, [result])
        for position, operand in giving:
            self.ops[position - 1] = self._conversion(operand, result, f"what {self.name} returns", checked=True)
        return result

    def _typed(self, operand: Any) -> Any:
        """A variable with a type of its own is read in that type, and then is a value like any other."""
        if isinstance(operand, Variable) and operand.dtype:
            return self.emit("variable", operand.dtype, data=operand.name)
        return operand

    def _conversion(self, operand: Any, dtype: DType, what: str, checked: bool = False) -> Op:
        if isinstance(operand, Value):
            return Op("cast", dtype, (operand.position,) if checked else self.positions(operand))
        if isinstance(operand, Variable):
            return Op("variable", dtype, data=operand.name)
        return Op("const", dtype, data=fit(operand, dtype, what))


def _check_signs(types: list[Promotable], casts: list[DType]) -> None:
    """NumPy takes u64 with a signed integer to f64, which would silently lose bits."""
    floats = any(dtype.kind == "f" if isinstance(dtype, DType) else dtype == "float" for dtype in types)
    if len(set(casts)) > 1 or (casts[0].kind == "f" and not floats):
        raise mistake(f"no integer type holds both u64 and a signed type; cast one with astype({I64.name!r})")
