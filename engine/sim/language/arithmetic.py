"""With `--check`: the taints of a math command's result, both those that it passes on and those that it begins."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from kprof.engine.core import nans
from kprof.engine.core.dtypes import Array, DType
from kprof.engine.core.site import Line, describe
from kprof.engine.sim.language import taints
from kprof.engine.sim.language.taints import INFINITE, WRAPPED, Cause, Operand, Taint, Taints
from kprof.engine.sim.port import Port
from kprof.engine.sim.scratchpad import Shape

WIDEN = 'compute offsets in Python integers, or in i64: tile.astype("i64") before the op that wraps'

SELECTS = frozenset(("where", "maximum", "minimum", "neg", "abs"))  # they make no NaN and no infinity
#: The integer ops that can wrap, and then those that pass a wrapped value on. After any other, such as `%` or `&`,
#: the wrap is taken to be meant, as in a hash.
_WRAPS: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "pow")},
    "shl": lambda x, by: x * 2.0**by,
    "cast": lambda x: x,
}
_CARRIES: dict[str, Callable[..., Any]] = _WRAPS | {"where": np.where, "floordiv": operator.floordiv}
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "pow": "**", "shl": "<<"}

_Lane = tuple[int, ...]


def elementwise(port: Port, op: str, operands: Sequence[Operand], shape: Shape, dtype: DType, result: Any) -> Taints:
    """`op` may be `cast`."""
    found = taints.through_elementwise(op, operands, shape)
    if result is None or dtype.kind == "b":
        pass
    elif dtype.kind != "f":
        earlier = [taint for each in operands for taint in each.taints if taint.kind == WRAPPED]
        if op in (_CARRIES if earlier else _WRAPS) and not (op == "cast" and operands[0].data.dtype.kind not in "iu"):
            exact = taints.widened(_CARRIES[op](*map(_exact, operands)), shape)
            wrapped = _wrapped(port, earlier, exact, result, dtype, lambda lane: _formula(op, operands, shape, lane))
            return _settled(found, result, op == "cast") + wrapped if found else wrapped
    elif op not in SELECTS and not taints.is_tame(result):

        def step(lane: _Lane) -> tuple[nans.Step, Taints]:
            inputs = tuple(float(np.broadcast_to(each.data, shape)[lane]) for each in operands)
            at_lane = [taints.rearranged(each.taints, lambda x: np.broadcast_to(x, shape)[lane]) for each in operands]
            return nans.Step(op, inputs, dtype), sum(at_lane, ())

        found += _not_finite(
            port, op, result, lambda test: reduce(operator.or_, [test(each.data) for each in operands]), step
        )
    return _settled(found, result, op == "cast") if found else ()


def reduction(port: Port, op: str, operand: Operand, axes: tuple[int, ...], dtype: DType, result: Any) -> Taints:
    found = taints.through_reduction(operand.taints, axes)
    if result is None or op != "sum":
        pass
    elif dtype.kind != "f":
        exact = _exact(operand).sum(axes, keepdims=True)
        earlier = [taint for taint in found if taint.kind == WRAPPED]
        return _settled(found, result) + _wrapped(port, earlier, exact, result, dtype, lambda lane: "a sum")
    elif not taints.is_tame(result):

        def step(lane: _Lane) -> tuple[nans.Step, Taints]:
            row = tuple(slice(None) if axis in axes else at for axis, at in enumerate(lane))
            made = nans.within(op, dtype, operand.data[row]) if np.isnan(result[lane]) else None
            return made or nans.Step(op, (), dtype), taints.rearranged(operand.taints, lambda x: x[row])

        found += _not_finite(port, op, result, lambda test: test(operand.data).any(axes, keepdims=True), step)
    return _settled(found, result) if found else ()


def product(port: Port, a: Operand, b: Operand, acc: Operand | None, shape: Shape, dtype: DType, result: Any) -> Taints:
    found = taints.through_product(a.taints, b.taints, acc.taints if acc else (), shape)
    if result is not None and dtype.kind == "f" and not taints.is_tame(result):

        def had(test: Callable[[Any], Any]) -> Any:
            return test(a.data).any(1)[:, None] | test(b.data).any(0) | (test(acc.data) if acc else False)

        def step(lane: _Lane) -> tuple[nans.Step, Taints]:
            row, column = lane
            made = nans.within("sum", dtype, a.data[row], b.data[:, column]) if np.isnan(result[lane]) else None
            used = taints.rearranged(a.taints, lambda x: x[row]) + taints.rearranged(b.taints, lambda x: x[:, column])
            return made or nans.Step("dot", (), dtype), used

        found += _not_finite(port, "dot", result, had, step)
    return _settled(found, result) if found else ()


def _settled(found: list[Taint], result: Array | None, is_cast: bool = False) -> Taints:
    return taints.settled((taint for taint in found if taint.kind != WRAPPED), result, is_cast)


def _not_finite(
    port: Port,
    op: str,
    result: Array,
    had: Callable[[Callable[[Any], Any]], Any],
    step: Callable[[_Lane], tuple[nans.Step, Taints]],
) -> list[Taint]:
    """The NaNs and infinities that an op made. `had(test)` gives the lanes of which some input passes a test."""
    new = {}
    for kind, test in taints.SHOWS.items():
        if np.count_nonzero(lanes := test(result)) and np.count_nonzero(lanes := lanes > had(test)):
            new[kind] = np.asarray(lanes)
    if not new:
        return []
    actor = port.actor()

    def explain(number: int) -> Cause:
        lane = tuple(map(int, np.unravel_index(number, result.shape)))
        made, used = step(lane)
        if not np.isnan(result[lane]):
            return Cause("", (actor.line,), "", nans.Infinity(made, op, actor.line))
        infinity = next((each.cause().infinity for each in used if each.kind == INFINITE), None)
        text = nans.message(op, actor.line, made, f"in {lane_name(lane)} of {actor}", infinity)
        return Cause(text, (actor.line, infinity.line if infinity else None), nans.hint(made, infinity))

    return [_lasting(taints.begun(kind, lanes, explain)) for kind, lanes in new.items()]


def _lasting(taint: Taint) -> Taint:
    """An infinity is explained now, by its first lane. Its inputs, and so theirs, would be kept for ever in a loop."""
    if taint.kind != INFINITE:
        return taint
    cause = taint.cause()
    return taint._replace(explain=lambda number: cause)


def lane_name(lane: _Lane) -> str:
    return f"lane {lane if len(lane) > 1 else lane[0] if lane else 0}"


def _exact(operand: Operand) -> Any:
    for taint in operand.taints:
        if taint.exact is not None:
            return taint.exact
    return np.asarray(operand.data, np.float64)


def _wrapped(
    port: Port, earlier: list[Taint], exact: Array, result: Array, dtype: DType, formula: Callable[[_Lane], str]
) -> Taints:
    """The lanes that are not `exact`. Two wraps may cancel."""
    # For i64 `exact` is rounded, but by far less than a wrap moves a value.
    lanes = exact != result if dtype.itemsize < 8 else ~(np.abs(exact - result) < 1 + np.abs(exact) * 2.0**-40)
    if not (count := np.count_nonzero(lanes)):
        return ()
    if earlier:
        origins = earlier[0].origins * lanes
        if np.count_nonzero(origins) < count:  # the first wrap speaks for later ones
            origins = np.where(origins, origins, earlier[0].origins.max()) * lanes
        return (Taint(WRAPPED, np.asarray(origins), earlier[0].explain, exact),)
    line: Line | None = port.actor().line

    def explain(number: int) -> Cause:
        lane = tuple(map(int, np.unravel_index(number, result.shape)))
        text = f"{formula(lane)} at {describe(line)} is {exact[lane]:.0f}, which wraps to {result[lane]} in {dtype}"
        return Cause(text, (line,), WIDEN)

    return (taints.begun(WRAPPED, np.asarray(lanes), explain)._replace(exact=exact),)


def _formula(op: str, operands: Sequence[Operand], shape: Shape, lane: _Lane) -> str:
    values = [str(np.broadcast_to(each.data, shape)[lane]) for each in operands]
    return f" {_SIGNS[op]} ".join(values) if op in _SIGNS else f"the operand of {op}"
