"""What ops are written with, so that one function serves tensors and the NumPy arrays that fold."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kprof.engine.core.dtypes import DType, accumulator, as_dtype
from kprof.engine.core.ops import ELEMENTWISE
from kprof.engine.graph import build
from kprof.engine.library import elementwise
from kprof.engine.tensor.tensor import Tensor


def apply(op: str, *operands: Any) -> Any:
    if any(isinstance(operand, Tensor) for operand in operands):
        return elementwise.apply(op, *operands)
    return np.asarray(ELEMENTWISE[op].compute(*operands))


def dtype(x: Any) -> DType:
    return as_dtype(x.dtype)


def cast(x: Any, to: Any) -> Any:
    return x if dtype(x) is as_dtype(to) else x.astype(as_dtype(to).dtype)


def widened(x: Any) -> Any:
    """A 16-bit float in f32, for an op of many steps that rounds once."""
    return cast(x, accumulator(dtype(x)))


def filled(shape: Sequence[int], value: Any, to: DType) -> Tensor:
    """A tensor of one number, which takes no memory."""
    return Tensor._new(build.full((), value, to)).broadcast_to(shape)


def along(x: Any, axis: int, key: Any) -> Any:
    """`x` indexed on one axis."""
    return x[(*[slice(None)] * normalize_axis_index(axis, x.ndim), key, ...)]


def flipped(x: Any, axis: int) -> Any:
    return along(x, axis, slice(None, None, -1))


def moved(x: Any, source: int, target: int) -> Any:
    order = list(range(x.ndim))
    order.insert(normalize_axis_index(target, x.ndim), order.pop(normalize_axis_index(source, x.ndim)))
    return x.transpose(order)


def on_axis(vector: Any, axis: int, rank: int) -> Any:
    """A vector, shaped to broadcast along one axis of `rank`."""
    return vector.reshape((vector.size, *[1] * (rank - normalize_axis_index(axis, rank) - 1)))


def positions(shape: Sequence[int], axis: int) -> Tensor:
    """Each element's place along an axis, shaped to broadcast."""
    found: Tensor = on_axis(Tensor.arange(shape[normalize_axis_index(axis, len(shape))]), axis, len(shape))
    return found
