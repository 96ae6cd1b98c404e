"""Reductions, scans, orderings and losses."""

import math
from collections.abc import Callable
from typing import Any, Literal

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from kprof.engine.core import ops
from kprof.engine.core.dtypes import BOOL, F16, F64, I64
from kprof.engine.frontends.onnx.ops.arrays import along, apply, cast, dtype, filled, flipped, positions, widened
from kprof.engine.frontends.onnx.ops.elementwise import divide
from kprof.engine.frontends.onnx.ops.table import Data, Ints, Op, op
from kprof.engine.library import indexed, ordering, padding, scans
from kprof.engine.tensor.tensor import Tensor

Axes = tuple[int, ...]
LossReduction = Literal["none", "sum", "mean"]
_LARGEST_F16 = 65504


def _sum(x: Any, axes: Axes) -> Any:
    return x.sum(axes, keepdims=True)


def _extreme(name: str, x: Any, axes: Axes) -> Any:
    if all(x.shape[axis] for axis in axes):
        return getattr(x, name)(axes, keepdims=True)
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    return filled(shape, ops.neutral(name, dtype(x)).item(), dtype(x))


def _mean(x: Any, axes: Axes) -> Any:
    total, count = _sum(x, axes), math.prod(x.shape[axis] for axis in axes)
    return total / count if dtype(x).kind == "f" else divide(total, total * 0 + count)


def _real(x: Any) -> Any:
    return x if dtype(x).kind == "f" else cast(x, F64)


def _log_sum_exp(x: Any, axes: Axes) -> Any:
    largest = _extreme("max", x, axes)
    shift = apply("where", apply("isinf", largest), 0, largest)
    return apply("log", _sum(apply("exp", x - shift), axes)) + shift


# Each op's name for its kernels, and what it computes with the axes kept.
_REDUCTIONS: dict[str, tuple[str, Callable[[Any, Axes], Any]]] = {
    "ReduceSum": ("sum", _sum),
    "ReduceProd": ("prod", lambda x, axes: x.prod(axes, keepdims=True)),
    "ReduceMax": ("max", lambda x, axes: _extreme("max", x, axes)),
    "ReduceMin": ("min", lambda x, axes: _extreme("min", x, axes)),
    "ReduceMean": ("mean", _mean),
    "ReduceL1": ("l1_norm", lambda x, axes: _sum(abs(x), axes)),
    "ReduceL2": ("l2_norm", lambda x, axes: apply("sqrt", _sum(apply("mul", *[_real(x)] * 2), axes))),
    "ReduceSumSquare": ("sum_square", lambda x, axes: _sum(x * x, axes)),
    "ReduceLogSum": ("log_sum", lambda x, axes: apply("log", _sum(_real(x), axes))),
    "ReduceLogSumExp": ("logsumexp", lambda x, axes: _log_sum_exp(_real(x), axes)),
}


def _reduction(function: Callable[[Any, Axes], Any]) -> Callable[..., Any]:
    def compute(x: Data, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        over = normalize_axis_tuple(axes or (() if noop_with_empty_axes else range(x.ndim)), x.ndim)
        result = cast(function(widened(x), over), x.dtype)
        return result if keepdims else result.squeeze(over)

    return compute


def _first(name: str) -> Callable[..., Any]:
    def compute(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        found = getattr(flipped(x, axis) if select_last_index else x, name)(axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - found if select_last_index else found

    return compute


def _cumulative(name: str) -> Callable[..., Any]:
    def compute(x: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Any:
        axis = normalize_axis_index(axis, x.ndim)
        ordered = flipped(x, axis) if reverse else x
        if exclusive and x.size:
            pads = [(int(at == axis), 0) for at in range(x.ndim)]
            ordered = padding.pad(along(ordered, axis, slice(-1)), pads, "constant", int(name == "prod"))
        result = cast(scans.cumulative(name, ordered, axis), x.dtype)
        return flipped(result, axis) if reverse else result

    return compute


for _name, (_label, _function) in _REDUCTIONS.items():
    op(_name, label=_label)(_reduction(_function))
for _name in ("ArgMax", "ArgMin"):
    op(_name, label=_name.lower())(_first(_name.lower()))
for _name in ("CumSum", "CumProd"):
    op(_name, label=_name.lower())(_cumulative(_name.lower().removeprefix("cum")))


@op("TopK", label="topk")
def top_k(x: Tensor, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    axis = normalize_axis_index(axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"k is {k}, and axis {axis} has {x.shape[axis]} elements")
    return list(ordering.topk(x, k, axis, bool(largest)))


# Before opset 13 these work on all the axes from `axis` on, as one.


def _softmax_axes(x: Tensor, axis: int | None, version: int) -> Axes:
    first = normalize_axis_index((1 if version < 13 else -1) if axis is None else axis, x.ndim)
    return tuple(range(first, x.ndim if version < 13 else first + 1))


@op("Softmax")
def softmax(x: Tensor, *, axis: int | None = None, version: int) -> Any:
    if not x.size:
        return x
    axes = _softmax_axes(x, axis, version)
    if x.dtype is not F16 or math.prod(x.shape[at] for at in axes) > _LARGEST_F16:
        return x.softmax(axes)
    # ONNX defines it by steps that each round, and its tests tell that from rounding once. This sum cannot overflow.
    powers = (x - x.max(axes, keepdims=True)).exp()
    return powers / _sum(powers, axes)


@op("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int | None = None, version: int) -> Any:
    return _log_softmax(x, axes=_softmax_axes(x, axis, version))


def _log_softmax(x: Tensor, *, axes: Ints) -> Any:
    if not x.size:
        return x
    axes, wide = tuple(axes), widened(x)
    shifted = wide - wide.max(axes, keepdims=True)
    # The largest term is 1, and is kept out of the sum: beside it, the rest of a near certainty would round to 0.
    ties = cast(shifted == 0, wide.dtype)
    rest = _sum(shifted.exp() - ties, axes) + (_sum(ties, axes) - 1)
    return cast(shifted - apply("log1p", rest), x.dtype)


SPELT_LOG_SOFTMAX = Op(_log_softmax, "log_softmax", 1)


@op("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, version: int) -> Any:
    if not x.size:
        return x
    axes = _softmax_axes(x, axis, version)
    rows = x.reshape(*x.shape[: axes[0]], -1, *x.shape[axes[-1] + 1 :])
    return cast(rows.argmax(axes[0], keepdims=True) == positions(rows.shape, axes[0]), x.dtype).reshape(x.shape)


@op("NegativeLogLikelihoodLoss", label="nll_loss")
def nll_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: LossReduction = "mean",
) -> Any:
    if x.ndim < 2 or target.shape != (x.shape[0], *x.shape[2:]):
        raise ValueError(f"targets of shape {target.shape} do not fit scores of shape {x.shape}")
    counted = filled(target.shape, True, BOOL) if ignore_index is None else target != ignore_index
    classes = counted.where(cast(target, I64), 0)
    with indexed.index_rules("NegativeLogLikelihoodLoss", negative=False):
        picked = widened(indexed.gather_elements(x, classes.expand_dims(1), 1).squeeze(1))
        weights = cast(counted if weight is None else counted.where(weight[classes], 0), picked.dtype)
    losses = counted.where(-picked * weights, 0)
    if reduction != "none":
        losses = losses.sum() / weights.sum() if reduction == "mean" else losses.sum()
    return cast(losses, x.dtype)


@op("SoftmaxCrossEntropyLoss", label="cross_entropy")
def cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: LossReduction = "mean",
) -> list[Any]:
    logs = _log_softmax(widened(x), axes=[1])
    loss = nll_loss(logs, target, weight, ignore_index=ignore_index, reduction=reduction)
    return [cast(loss, x.dtype), cast(logs, x.dtype)]
