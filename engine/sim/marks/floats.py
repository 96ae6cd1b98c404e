"""NaNs that an op makes from inputs that had none, and the infinities that lead to them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kprof.engine.core import nans
from kprof.engine.core.dtypes import Array, DType
from kprof.engine.core.site import Line
from kprof.engine.sim.held import Held
from kprof.engine.sim.marks import rules
from kprof.engine.sim.marks.codes import (
    SOUND,
    Explanation,
    Kind,
    Mark,
    Sink,
    begun,
    derived,
    either,
    lane_name,
    mark_of,
)
from kprof.engine.sim.marks.rules import Call, Rule, data_of, passed_on
from kprof.engine.sim.scratchpad import Shape

_GIVEN = SOUND - 1  # the code of a NaN or an infinity that was loaded, or is a literal
_TESTS = {"nan": np.isnan, "inf": np.isinf}


@dataclass(frozen=True)
class _Made:
    op: str
    dtype: DType
    shape: Shape
    inputs: tuple[Array, ...]
    is_lanewise: bool
    infinities: Mark | None  # those among its inputs, by the lanes of its result
    line: Line | None

    def explain(self, lane: Shape, sink: Sink) -> Explanation:
        step, infinity = self._step(lane), self._infinity(lane)
        where = f"in {f'{lane_name(lane)} of ' if lane else ''}{sink.who}"
        message = f"{nans.message(self.op, self.line, step, where, infinity)}; the NaN reaches {sink}"
        return Explanation(message, nans.hint(step, infinity), (self.line, infinity and infinity.line, sink.line))

    def _at(self, data: Array, lane: Shape) -> Any:
        return np.broadcast_to(data, self.shape)[lane]

    def _step(self, lane: Shape) -> nans.Step:
        if self.is_lanewise or self.op == "softmax":
            return nans.Step(self.op, tuple(float(self._at(each, lane)) for each in self.inputs), self.dtype)
        terms = (self.inputs[0][lane[:-1]], self.inputs[1][lane[:-2]][:, lane[-1]]) if self.op == "dot" else ()
        step = nans.within("prod" if self.op == "cumprod" else "sum", self.dtype, *terms or (np.empty(0),))
        assert step is not None
        return step

    def _infinity(self, lane: Shape) -> nans.Infinity | None:
        if self.infinities is None or (code := int(self._at(self.infinities.codes, lane))) == SOUND:
            return None
        made, at = self.infinities.source(code)
        assert isinstance(made, _Made)
        return nans.Infinity(
            made._step(at) if made.is_lanewise else nans.Step(made.op, (), made.dtype), made.op, made.line
        )


def looks_odd(op: str, data: Array) -> bool:
    """The quick test. It passes over -inf, which masks are full of, unless it may be a pole."""
    if not data.size or (data.dtype.char in "fd" and math.isfinite(np.vdot(data, data))):  # the fastest pass of all
        return False
    if data.itemsize < 4 or "log" in op or op == "div":
        return not nans.is_finite(data if data.itemsize > 1 else data.astype(np.float32))
    return not np.maximum.reduce(data, None) < math.inf


def special(call: Call, rule: Rule, kind: Kind, can_make: bool, found: dict[Kind, Mark]) -> Mark | None:
    """The result's `nan` or `inf` mark. `found` has its mark of undefined lanes, in which a NaN is no news."""
    result, test = call.result, _TESTS[kind]
    can_make = can_make and not (call.op == "cast" and kind == "nan")
    if (data := result._data) is None or not np.count_nonzero(holds := test(data)):
        return None

    def codes_of(value: Any) -> Array | None:
        if not (value.dtype.kind == "f" if isinstance(value, Held) else isinstance(value, float | np.floating)):
            return None
        given, mark = data_of(value), mark_of(value, kind)
        if given is None or not np.count_nonzero(lanes := test(given)):
            return None
        return np.where(lanes, _GIVEN if mark is None else np.minimum(mark.codes, _GIVEN), SOUND)

    codes, passed = rule(call, codes_of), None
    if codes is not None:
        passed = derived(np.where(holds & (codes < _GIVEN), codes, SOUND), call.given.get(kind, ()))
    for excused in (codes, undefined.codes if (undefined := found.get("undefined-read")) else None):
        holds = holds if excused is None else holds & (excused == SOUND)
    if not (can_make and np.count_nonzero(holds)):
        return passed
    return either(passed, begun(_origin(call, rule, kind), holds))


def _origin(call: Call, rule: Rule, kind: Kind) -> _Made:
    numbers = [each for each in call.operands if isinstance(each, Held | np.number) or type(each) in (int, float)]
    inputs = tuple(np.asarray(data_of(each)) for each in numbers)
    if call.op == "softmax":
        inputs = (inputs[0].max(call.axis, keepdims=True),)
    infinities = passed_on(call, rule, "inf") if kind == "nan" else None
    is_lanewise = rule in (rules.lanewise, rules.absorbing)
    return _Made(call.op, call.result._engine_dtype, call.result.shape, inputs, is_lanewise, infinities, call.line())
