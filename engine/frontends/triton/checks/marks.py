"""Triton's side of `sim.marks`: giving a value its marks, and the places at which they matter."""

import copy
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from kprof.engine.core.dtypes import Array
from kprof.engine.frontends.triton.running import line, running
from kprof.engine.frontends.triton.types import Shape
from kprof.engine.sim.marks import sinks
from kprof.engine.sim.marks.codes import Kind, Marks, Sink, Wide

if TYPE_CHECKING:
    from kprof.engine.frontends.triton.values import tensor

Value = TypeVar("Value", bound="tensor")
_WIDE = Wide("tl.int64", "pid.to(tl.int64) * stride")


def marked(value: Value, marks: Marks | None) -> Value:
    """A copy if need be: a value never changes, and an op may return a constant or its own operand."""
    if value._marks is marks:
        return value
    value = copy.copy(value)
    value._marks = marks
    return value


def reach(
    value: object,
    kinds: Iterable[Kind],
    what: str | Callable[[Shape], str],
    shape: Shape = (),
    active: Array | None = None,
) -> None:
    """Report what is wrong with the active lanes of a value. `what` may depend on the lane."""
    for kind, lane, cause in sinks.faults(getattr(value, "_marks", None), kinds, shape, active):
        run = running()
        sinks.report(
            run.port, kind, cause(Sink(run.who, _WIDE, what if isinstance(what, str) else what(lane), lane, line()))
        )
