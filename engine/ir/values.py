"""The values and variables of a program that is being built. Python's operators on them add ops."""

import operator
from typing import Any, NoReturn

import numpy as np

from kprof.engine.core import ops
from kprof.engine.core.dtypes import I64, DType, as_dtype, promotable
from kprof.engine.core.operators import Operators
from kprof.engine.core.symbolic import Size
from kprof.engine.ir.draft import Draft
from kprof.engine.ir.evaluator import identity
from kprof.engine.ir.program import Index, Op

# The ufuncs that Python's operators come to when a NumPy number is on their left.
_OPERATORS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "floor_divide": "floordiv"}
_OPERATORS |= {"remainder": "mod", "power": "pow", "left_shift": "shl", "right_shift": "shr"}
_OPERATORS |= {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "equal": "eq", "not_equal": "ne"}
_OPERATORS |= {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}


class Value(Operators):
    """A typed scalar, or a short vector of `lanes` elements.

    It is an op's result, an `Index`, or their sum. Sums and multiples of axes and sizes stay an `Index`, so that
    accesses through them remain affine.
    """

    __slots__ = ("_draft", "_held", "_index", "dtype", "lanes")

    def __init__(
        self, draft: Draft, dtype: DType, held: int | None, index: Index | None = None, lanes: int = 1
    ) -> None:
        self._draft, self._held, self._index = draft, held, index
        self.dtype, self.lanes = dtype, lanes

    def __repr__(self) -> str:
        return f"<value {self.dtype}{f' × {self.lanes}' if self.lanes > 1 else ''} of kernel {self._draft.name!r}>"

    def __bool__(self) -> bool:
        raise self._draft.error("a value is only known when the kernel runs; use `with builder.guard(condition):`")

    def __index__(self) -> NoReturn:
        raise self._draft.error(
            "a value is only known when the kernel runs; use `with builder.loop(count) as i:` for `range`, "
            "`builder.apply` for math, and `astype` for a cast"
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **options: Any) -> "Value":  # type: ignore[override]
        name = ufunc.__name__
        if name not in _OPERATORS or method != "__call__" or options:
            example = name if name in ops.ELEMENTWISE else "exp"
            raise self._draft.error(f'NumPy\'s {name} cannot take a value; use `builder.apply("{example}", ...)`')
        return self._apply(_OPERATORS[name], *(each[()] if isinstance(each, np.ndarray) else each for each in given))

    def __getitem__(self, lane: int) -> "Value":
        """One lane of a vector."""
        if not -self.lanes <= operator.index(lane) < self.lanes:
            raise IndexError(f"a vector of {self.lanes} has no lane {lane}")
        if self.lanes == 1:
            return self
        chosen = lane_numbers(self._draft, self.lanes) == lane % self.lanes
        return self._apply("where", chosen, self, constant(self._draft, identity("max", self.dtype), self.dtype)).max()

    def astype(self, dtype: Any) -> "Value":
        if as_dtype(dtype) is self.dtype:
            return self
        return emit(self._draft, Op("cast", as_dtype(dtype), (position(self),)), self.lanes)

    def sum(self) -> "Value":
        """The sum of a vector's lanes."""
        return self._across("sum")

    def max(self) -> "Value":
        return self._across("max")

    def min(self) -> "Value":
        return self._across("min")

    def _across(self, name: str) -> "Value":
        if self.lanes == 1:
            raise self._draft.error(f"{name}() needs a vector; `builder.reduce` runs over an axis")
        axes = (self._draft.lane_axis(self.lanes),)
        return emit(self._draft, Op("reduce", self.dtype, (position(self),), name=name, axes=axes))

    def _apply(self, op: str, *operands: Any) -> "Value":
        return apply(self._draft, op, *operands)


class Variable:
    """A place in each thread that keeps a value from one trip of a loop to the next."""

    def __init__(self, start: Value) -> None:
        self._draft, self.dtype, self.lanes = start._draft, start.dtype, start.lanes
        self._position = self._draft.emit(Op("variable", start.dtype, (position(start),)))

    def __bool__(self) -> bool:
        return bool(self.value)

    @property
    def value(self) -> Value:
        """What it holds at this line. Assigning to it takes effect where the open guards hold."""
        return emit(self._draft, Op("read", self.dtype, (self._position,)), self.lanes)

    @value.setter
    def value(self, new: Value | float) -> None:
        draft, new = self._draft, as_value(self._draft, new, self.dtype)
        if width(draft, self.lanes, new.lanes, draft.guard_lanes) != self.lanes:
            raise draft.error("a scalar variable cannot take a vector, or be assigned under a vector's guard")
        draft.emit(Op("assign", self.dtype, (self._position, position(new)), guard=draft.guard))


def emit(draft: Draft, op: Op, lanes: int = 1) -> Value:
    return Value(draft, op.dtype, draft.emit(op), lanes=lanes)


def position(value: Value) -> int:
    """The op that holds all of a value."""
    if value._index is None:
        assert value._held is not None
        return value._held
    affine = value._draft.emit(Op("index", I64, index=value._index))
    return affine if value._held is None else value._draft.emit(Op("map", I64, (value._held, affine), name="add"))


def constant(draft: Draft, number: Any, dtype: DType) -> Value:
    number = _operand(draft, number)
    try:
        held = ops.constant(number, dtype)
    except (OverflowError, TypeError, ValueError):
        held = None
    if held is None or isinstance(number, Value) or (dtype.kind != "f" and held != number):
        raise draft.error(f"{number!r} is not a constant that {dtype} can hold")
    return emit(draft, Op("const", dtype, data=held.tobytes()))


def as_value(draft: Draft, given: Any, dtype: DType) -> Value:
    """A Python number becomes a constant of `dtype`. A value keeps its own type, for the verifier to judge."""
    given = _operand(draft, given)
    return given if isinstance(given, Value) else constant(draft, given, dtype)


def as_index(draft: Draft, given: Any) -> Value:
    """An integer of any type, as an i64."""
    given = _operand(draft, given)
    if isinstance(given, int):
        return Value(draft, I64, None, Index(int(given)))
    if not isinstance(given, Value) or given.dtype.kind not in "iu":
        raise draft.error(f"an index or a count must be an integer, not {given!r}")
    return given.astype(I64)


def as_size(draft: Draft, given: Any) -> Size:
    value = as_index(draft, given)
    if value._index is None or value._index.terms or value._held is not None:
        raise draft.error("a length is made of integers and size parameters, with +, - and *")
    return value._index.offset


def as_extent(draft: Draft, given: Any) -> tuple[Size, int]:
    """A size and a divisor, whose quotient rounded up is the extent."""
    value = as_index(draft, given)
    if value._index is not None and not value._index.terms and value._held is None:
        return value._index.offset, 1
    return _quotient(draft, position(value))


def _quotient(draft: Draft, at: int) -> tuple[Size, int]:
    op = draft.ops[at]
    if op.kind == "index" and not op.index.terms:
        return op.index.offset, 1
    if op.kind == "const" and op.dtype is I64:
        return int(np.frombuffer(op.data, np.int64)[0]), 1
    match op.name, [_quotient(draft, arg) for arg in op.args]:
        case "neg", [(size, per)]:
            return 1 - per - size, per
        case "floordiv", [(size, per), (int(by), 1)] if by > 0:
            return size - (by - 1) * per, per * by
        case ("add", [(size, per), (whole, 1)]) | ("add", [(whole, 1), (size, per)]):
            return size + whole * per, per
        case "sub", [(size, per), (whole, 1)]:
            return size - whole * per, per
    raise draft.error("an extent is made of integers and size parameters, and may be divided with // by an integer")


def as_count(draft: Draft, given: Any, what: str) -> int:
    if not isinstance(given, int | np.integer) or given < 1:
        raise draft.error(f"{what} must be a positive integer, not {given!r}")
    return int(given)


def lane_numbers(draft: Draft, lanes: int) -> Value:
    return Value(draft, I64, None, Index(0, ((draft.lane_axis(lanes), 1),) if lanes > 1 else ()), lanes)


def width(draft: Draft, *lanes: int) -> int:
    """The lanes of what is made from scalars and vectors."""
    if len(widths := sorted(set(lanes) - {1})) > 1:
        raise draft.error(f"vectors of {widths[0]} and {widths[1]} lanes cannot be mixed")
    return max(lanes, default=1)


def apply(draft: Draft, op: str, *given: Any) -> Value:
    if op not in ops.ELEMENTWISE:
        raise draft.error(f"{op!r} is not an op; there are {', '.join(ops.ELEMENTWISE)}")
    if len(given) != (arity := ops.ELEMENTWISE[op].arity):
        raise draft.error(f"{op} takes {arity} operands, not {len(given)}")
    operands = [_operand(draft, each) for each in given]
    lanes = width(draft, *(each.lanes for each in operands if isinstance(each, Value)))
    if (parts := _affine(draft, op, operands)) is not None:
        return Value(draft, I64, *parts, lanes)
    try:
        *types, result = ops.signature(op, *(v.dtype if isinstance(v, Value) else promotable(v) for v in operands))
    except TypeError as error:
        raise draft.error(str(error)) from None
    args = tuple(position(as_value(draft, each, dtype)) for each, dtype in zip(operands, types, strict=True))
    return emit(draft, Op("map", result, args, name=op), lanes)


def _affine(draft: Draft, op: str, operands: list[Any]) -> tuple[int | None, Index] | None:
    """The computed part and the affine part of a sum or a multiple that has an affine part."""
    integers = all(each.dtype is I64 if isinstance(each, Value) else isinstance(each, int) for each in operands)
    if not (integers and any(isinstance(each, Value) and each._index is not None for each in operands)):
        return None
    if op == "neg":
        op, operands = "mul", [*operands, -1]
    if op not in ("add", "sub", "mul"):
        return None
    a, b = (as_index(draft, each) for each in operands)
    if op == "mul":
        for value, factor in ((a, b), (b, a)):
            if factor._held is None and factor._index is not None and not factor._index.terms:
                held = value._held
                if held is not None and factor._index.offset != 1:
                    held = draft.emit(Op("map", I64, (held, position(factor)), name="mul"))
                return held, Index().plus(value._index or Index(), factor._index.offset)
        return None
    held = a._held
    if b._held is not None and held is not None:
        held = draft.emit(Op("map", I64, (held, b._held), name=op))
    elif b._held is not None:
        held = b._held if op == "add" else draft.emit(Op("map", I64, (b._held,), name="neg"))
    return held, (a._index or Index()).plus(b._index or Index(), 1 if op == "add" else -1)


def _operand(draft: Draft, given: Any) -> Any:
    """A value of this program, or a Python number."""
    if isinstance(given, np.generic):
        given = given.item()
    if isinstance(given, Value) and given._draft is not draft:
        raise draft.error("this value belongs to another builder")
    if not isinstance(given, Value | int | float):
        hint = "; read its `.value`" if isinstance(given, Variable) else ""
        raise draft.error(f"expected a value or a number, not {type(given).__name__}{hint}")
    return given
