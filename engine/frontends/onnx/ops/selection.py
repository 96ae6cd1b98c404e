"""Ops whose result's shape depends on values. The host reads those and does the choosing, as a listed fallback."""

from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kprof.engine.core.dtypes import Array
from kprof.engine.frontends.onnx.ops.table import op
from kprof.engine.frontends.onnx.values import Known, Value, on_host
from kprof.engine.runtime import context
from kprof.engine.tensor.tensor import Tensor


@op("NonZero")
def nonzero(x: Any) -> Value:
    return _result(np.argwhere(_read("NonZero", x)).T, x)


@op("Compress", label="gather")
def compress(x: Tensor, condition: Any, *, axis: int | None = None) -> Tensor:
    if len(condition.shape) != 1:
        raise ValueError(f"its condition must be a vector, not of shape {condition.shape}")
    return x.take(np.flatnonzero(_read("Compress", condition)), axis)


@op("Unique")
def unique(x: Any, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    array = _read("Unique", x)
    array, axis = (array.reshape(-1), 0) if axis is None else (array, normalize_axis_index(axis, array.ndim))
    comparable = array.astype(np.float32) if x.dtype == "bf16" else array
    _, firsts, inverse, counts = np.unique(comparable, True, True, True, axis)
    order = np.arange(len(firsts)) if sorted else np.argsort(firsts)
    results = array.take(firsts[order], axis), firsts[order], np.argsort(order)[inverse.reshape(-1)], counts[order]
    return [_result(each, x) for each in results]


@op("NonMaxSuppression")
def suppress(
    boxes: Any,
    scores: Any,
    most: int = 0,
    overlap: float = 0.0,
    least_score: float | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Value:
    corners, ratings = on_host(boxes), _read("NonMaxSuppression", scores)
    if ratings.ndim != 3 or corners.shape != (ratings.shape[0], ratings.shape[2], 4):
        raise ValueError(f"boxes of shape {corners.shape} do not fit scores of shape {ratings.shape}")
    a, b = corners[..., :2], corners[..., 2:]
    lows, highs = (a - b / 2, a + b / 2) if center_point_box else (np.minimum(a, b), np.maximum(a, b))
    chosen = []
    for batch, kind in np.ndindex(ratings.shape[:2]):
        low, high, rating = lows[batch], highs[batch], ratings[batch, kind]
        areas, left = (high - low).prod(-1), np.argsort(-rating, kind="stable")
        left = left if least_score is None else left[rating[left] > least_score]
        for _ in range(most):
            if not left.size:
                break
            best, left = left[0], left[1:]
            chosen.append((batch, kind, best))
            shared = (np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])).clip(0).prod(-1)
            left = left[~(shared / (areas[best] + areas[left] - shared) > overlap)]
    return _result(np.array(chosen, np.int64).reshape(-1, 3), scores)


def _read(name: str, value: Value) -> Array:
    array = on_host(value)
    if not _is_constant(value):
        context.current().note_fallback(name)
    return array


def _result(array: Array, source: Value) -> Known:
    """What came from the model's data is data, and what follows from it is the device's work again."""
    return Known.of(array, folds=_is_constant(source))


def _is_constant(value: Value) -> bool:
    return isinstance(value, Known) and value.is_constant
