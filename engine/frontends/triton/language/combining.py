"""Reductions, scans and maps with a function of the kernel's own.

That function is written for scalars. It is called on whole tiles, so that n elements take log2(n) calls, and its
commands are on its own lines. One that only works on scalars, such as one with an `if`, is called lane by lane.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.frontends.triton.checks.spreading import moving, stretched
from kprof.engine.frontends.triton.commands import common_shape, exported, issued, method, static_axis
from kprof.engine.frontends.triton.errors import CompilationError, Unsupported
from kprof.engine.frontends.triton.language import shapes
from kprof.engine.frontends.triton.language.reductions import numbers, reduced_shape
from kprof.engine.frontends.triton.running import refusal
from kprof.engine.frontends.triton.types import Shape
from kprof.engine.frontends.triton.values import as_tensor, tensor

Values = Sequence[tensor]
# The function sees the marks of its operands, so these must bring them to it.
permute, reshape, stacked = moving(shapes.permute), moving(shapes.reshape), moving(shapes.stacked)


def _operands(op: str, input: Any) -> Values:
    values = [numbers(op, each) for each in (input if isinstance(input, tuple | list) else (input,))]
    if len({each.shape for each in values}) != 1:
        raise refusal(f"{op} takes values of one shape, not {' and '.join(str(list(each.shape)) for each in values)}")
    return values


def _called(function: Callable[..., Any], operands: Values) -> Values:
    results = function(*operands)
    return [as_tensor(each) for each in (results if isinstance(results, tuple | list) else (results,))]


def _mapped(op: str, function: Callable[..., Any], operands: Values) -> Values:
    shape = common_shape(op, *(each.shape for each in operands))
    operands = [stretched(each, shape) for each in operands]
    try:
        return [stretched(each, shape) for each in _called(function, operands)]
    except CompilationError:
        pass  # if it is wrong for scalars too, it says so again
    lanes = [_called(function, [_part(each, lane) for each in operands]) for lane in np.ndindex(shape)]
    return [_assembled(op, shape, *column) for column in zip(*lanes, strict=True)]


@moving
def _assembled(op: str, shape: Shape, *scalars: tensor) -> tensor:
    arrays, kind = [data for each in scalars if (data := each._data) is not None], scalars[0].dtype
    if any(each.dtype != kind or each.shape for each in scalars):
        raise refusal(f"{op}: its function must return scalars, of the same types for every lane")
    data = np.array(arrays, kind.numpy).reshape(shape) if len(arrays) == len(scalars) else None
    return issued("join", scalars, kind, shape, data)


def _combined(op: str, function: Callable[..., Any], earlier: Values, later: Values) -> Values:
    results = _mapped(op, function, [*earlier, *later])
    given, returned = ([each.dtype for each in values] for values in (earlier, results))
    if given != returned:
        raise refusal(f"{op}: its function combines {given}, and returns {returned}")
    return results


@moving
def _part(value: tensor, key: Any) -> tensor:
    def part(data: Array) -> Array:
        return np.asarray(data[key])

    return shapes.rearranged(value, part(np.broadcast_to(False, value.shape)).shape, part)


def _moved(value: tensor, source: int, target: int) -> tensor:
    order = list(range(len(value.shape)))
    order.insert(target, order.pop(source))
    return permute(value, order)


@method
def reduce(input: Any, axis: Any, combine_fn: Callable[..., Any], keep_dims: bool = False) -> Any:
    """Neighbours are combined, so the function need not commute."""
    values = _operands("reduce", input)
    at, shape = reduced_shape("reduce", values[0].shape, axis, keep_dims)
    values = [reshape(each, each.numel) if at is None else _moved(each, at, 0) for each in values]
    while values[0].shape[0] > 1:
        earlier, later = ([_part(each, slice(start, None, 2)) for each in values] for start in (0, 1))
        values = _combined("reduce", combine_fn, earlier, later)
    results = tuple(reshape(each, shape) for each in values)
    return results if isinstance(input, tuple | list) else results[0]


@method
def associative_scan(input: Any, axis: Any, combine_fn: Callable[..., Any], reverse: bool = False) -> Any:
    """At each step, the last of every scanned run is combined with all of the run after it."""
    values = _operands("associative_scan", input)
    at, order = static_axis("associative_scan", axis, len(values[0].shape)), slice(None, None, -1 if reverse else 1)
    values = [_part(_moved(each, at, 0), order) for each in values]
    length, *rest = shape = values[0].shape
    for run in (1 << step for step in range(length.bit_length() - 1)):
        pairs = [reshape(each, length // (2 * run), 2, run, *rest) for each in values]
        lasts, later = ([_part(each, key) for each in pairs] for key in (np.s_[:, 0, -1:], np.s_[:, 1]))
        scanned = zip(pairs, _combined("associative_scan", combine_fn, lasts, later), strict=True)
        values = [reshape(stacked("join", _part(pair, np.s_[:, 0]), after, 1), shape) for pair, after in scanned]
    results = tuple(_moved(_part(each, order), 0, at) for each in values)
    return results if isinstance(input, tuple | list) else results[0]


@exported
def map_elementwise(scalar_fn: Callable[..., Any], *args: Any, pack: int = 1) -> Any:
    if pack != 1:
        raise refusal("kprof does not have tl.map_elementwise with a pack other than 1", Unsupported)
    results = _mapped("map_elementwise", scalar_fn, [as_tensor(each) for each in args])
    return tuple(results) if len(results) > 1 else results[0]
