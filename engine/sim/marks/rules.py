"""Which lanes of its operands each lane of an op's result depends on. Each rule takes codes to codes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.core.site import Line
from kprof.engine.sim.held import Held
from kprof.engine.sim.marks.codes import SOUND, Kind, Mark, derived, mark_of, whole

CodesOf = Callable[[Any], Array | None]  # `None` for an operand that is sound


class Call:
    """An op that has run, and one of its results. `given` has the marks of its operands."""

    __slots__ = ("axis", "given", "line", "op", "operands", "result")

    def __init__(
        self, op: str, operands: tuple[Any, ...], result: Held, line: Callable[[], Line | None], axis: int | None = None
    ) -> None:
        self.op, self.operands, self.result, self.line, self.axis = op, operands, result, line, axis
        self.given: dict[Kind, list[Mark]] = {}
        for each in operands:
            if isinstance(each, Held) and each._marks:
                for kind, mark in each._marks.items():
                    self.given.setdefault(kind, []).append(mark)


Rule = Callable[[Any, CodesOf], Array | None]  # a language's own rules take its own kind of `Call`


def passed_on(call: Call, rule: Rule, kind: Kind) -> Mark | None:
    """What a result has of its operands' marks."""
    if not (sources := call.given.get(kind)):
        return None
    first = sources[0]
    if len(sources) == 1 and rule is lanewise:
        codes: Array | None = first.codes
    else:
        codes = rule(call, lambda value: mark.codes if (mark := mark_of(value, kind)) else None)
    return Mark(first.codes, first.origins) if codes is first.codes else derived(codes, sources)


def data_of(value: Any) -> Array | None:
    return value._data if isinstance(value, Held) else np.asarray(value)


def least(*given: Array | None) -> Array | None:
    present = [each for each in given if each is not None]
    return functools.reduce(np.minimum, present) if present else None


def spread(value: Any, codes_of: CodesOf) -> Array | None:
    """An operand's codes, in its own shape."""
    codes = codes_of(value)
    return None if codes is None else whole(codes, getattr(value, "shape", ()))


def lanewise(call: Call, codes_of: CodesOf) -> Array | None:
    return least(*map(codes_of, call.operands))


def absorbing(call: Call, codes_of: CodesOf) -> Array | None:
    """`and`, `or` and `mul`, in which a sound 0, or all ones, decides alone. No float does: 0 × NaN is NaN."""
    kind = call.result.dtype
    pair, found = call.operands[:2], []
    if kind.kind == "f" or (call.op == "mul" and type(pair[1]) is int and pair[1]):
        return lanewise(call, codes_of)
    for own, other in (pair, pair[::-1]):
        if (codes := codes_of(own)) is not None and (data := data_of(other)) is not None:
            if call.op != "or":
                decides = data == 0
            else:
                decides = data != 0 if kind.kind == "b" else data.astype(f"i{kind.itemsize}") == -1
            if (theirs := codes_of(other)) is not None:
                decides = decides & (theirs == SOUND)
            found.append(np.where(decides, SOUND, codes))
    return least(*found)


def picking(call: Call, codes_of: CodesOf) -> Array | None:
    """`where`. If its condition has no values, it is taken to pick what is sound."""
    condition, *choices = call.operands
    x, y = (SOUND if (codes := codes_of(each)) is None else codes for each in choices)
    holds = data_of(condition)
    return least(codes_of(condition), np.asarray(np.maximum(x, y) if holds is None else np.where(holds, x, y)))


def across(call: Call, codes_of: CodesOf) -> Array | None:
    """Each lane depends on a whole line along an axis."""
    if (codes := spread(call.operands[0], codes_of)) is None:
        return None
    first, shape = np.asarray(codes.min(call.axis, keepdims=True)), call.result.shape
    return first.reshape(shape) if first.size == math.prod(shape) else first


def contracting(call: Call, codes_of: CodesOf) -> Array | None:
    left, right, acc, *_ = *call.operands, None
    rows, columns = spread(left, codes_of), spread(right, codes_of)
    return least(
        None if rows is None else rows.min(-1, keepdims=True),
        None if columns is None else columns.min(-2, keepdims=True),
        codes_of(acc),
    )


#: Any other op works lane by lane.
RULES: dict[str, Rule] = {
    **dict.fromkeys(("and", "or", "mul"), absorbing),
    **dict.fromkeys(("sum", "max", "min"), across),
    "where": picking,
    "dot": contracting,
}
