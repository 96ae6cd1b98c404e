"""Elementwise ops that `Tensor` has no method for."""

from typing import Any

from kprof.engine.core.dtypes import as_dtype
from kprof.engine.graph import build
from kprof.engine.graph.node import composite
from kprof.engine.tensor.tensor import Tensor


def apply(op: str, *operands: Any) -> Tensor:
    """Any op of `core.ops.ELEMENTWISE`, on tensors and numbers, with NumPy's rules for shapes and types."""
    return Tensor._apply(op, *operands)


def bitcast(x: Tensor, dtype: Any) -> Tensor:
    """The same bits as another type of the same size. Any byte but 0 is a true bool."""
    return Tensor._new(build.bitcast(x._operand, as_dtype(dtype)))


def divide_toward_zero(a: Any, b: Any) -> Tensor:
    """The quotient of integers as C gives it. Dividing by 0 gives 0."""
    with composite("div"):
        return apply("floordiv", apply("sub", a, apply("fmod", a, b)), b)
