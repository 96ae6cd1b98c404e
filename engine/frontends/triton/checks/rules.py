"""Which lanes of its operands each lane of an op's result depends on. Each rule takes codes to codes."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.frontends.triton import types
from kprof.engine.frontends.triton.checks.marks import SOUND, Kind, Mark, derived, mark_of
from kprof.engine.frontends.triton.running import current, running
from kprof.engine.frontends.triton.values import Tile, tensor

CodesOf = Callable[[Any], Array | None]  # `None` for an operand that is sound
_signature = functools.cache(inspect.signature)
_TAKE_NUMBERS = ("join", "interleave", "broadcast")  # to any other op that moves lanes, a number is a length or an axis


@dataclass(slots=True)
class Call:
    """An op that has run, and one of its results."""

    op: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    options: dict[str, Any]
    result: tensor
    position: int | None  # of the result, if there are several

    @property
    def named(self) -> dict[str, Any]:
        bound = _signature(self.function).bind(*self.args, **self.options)
        bound.apply_defaults()
        return bound.arguments

    @property
    def operands(self) -> tuple[Any, ...]:
        """In the order of its parameters."""
        return tuple(self.named.values()) if self.options else self.args


Rule = Callable[[Call, CodesOf], Array | None]


def marks_among(call: Call, kind: Kind) -> list[Mark]:
    return [mark for each in (*call.args, *call.options.values()) if (mark := mark_of(each, kind))]


def passed_on(call: Call, rule: Rule, kind: Kind) -> Mark | None:
    """What a result has of its operands' marks."""
    if not (sources := marks_among(call, kind)):
        return None
    return derived(rule(call, lambda value: mark.codes if (mark := mark_of(value, kind)) else None), sources)


def data_of(value: Any) -> Array | None:
    return value._data if isinstance(value, tensor) else np.asarray(value)


def _least(*given: Array | None) -> Array | None:
    present = [each for each in given if each is not None]
    return functools.reduce(np.minimum, present) if present else None


def _whole(value: Any, codes_of: CodesOf) -> Array | None:
    codes, shape = codes_of(value), getattr(value, "shape", ())
    return codes if codes is None or codes.shape == shape else np.broadcast_to(codes, shape)


def lanewise(call: Call, codes_of: CodesOf) -> Array | None:
    return _least(*map(codes_of, call.args), *map(codes_of, call.options.values()))


def absorbing(call: Call, codes_of: CodesOf) -> Array | None:
    """`and`, `or` and `mul`, in which a sound 0, or all ones, decides alone. No float does: 0 × NaN is NaN."""
    kind = call.result.dtype
    if kind.kind == "f":
        return lanewise(call, codes_of)
    pair, found = call.operands[:2], []
    for own, other in (pair, pair[::-1]):
        if (codes := codes_of(own)) is not None and (data := data_of(other)) is not None:
            decides = ~data.astype(kind.numpy) == 0 if call.op == "or" else data == 0
            if (theirs := codes_of(other)) is not None:
                decides = decides & (theirs == SOUND)
            found.append(np.where(decides, SOUND, codes))
    return _least(*found)


def picking(call: Call, codes_of: CodesOf) -> Array | None:
    """`where`. If its condition has no values, it is taken to pick what is sound."""
    condition, *choices = call.operands
    x, y = (SOUND if (codes := codes_of(each)) is None else codes for each in choices)
    holds = data_of(condition)
    return _least(codes_of(condition), np.asarray(np.maximum(x, y) if holds is None else np.where(holds, x, y)))


def axis_of(call: Call) -> int | None:
    named = call.named
    axis: int | None = named.get("axis", named.get("dim"))
    return {"softmax": 0, "sort": -1, "topk": -1}.get(call.op) if axis is None else axis


def across(call: Call, codes_of: CodesOf) -> Array | None:
    """Each lane depends on a whole line along an axis."""
    if (codes := _whole(call.operands[0], codes_of)) is None:
        return None
    least = np.asarray(codes.min(axis_of(call), keepdims=True))
    return least.reshape(call.result.shape) if least.size == call.result.numel else least


def scanning(call: Call, codes_of: CodesOf) -> Array | None:
    named = call.named
    if (codes := _whole(named["input"], codes_of)) is None:
        return None
    backward = named["axis"] if named["reverse"] else ()
    return np.flip(np.minimum.accumulate(np.flip(codes, backward), named["axis"]), backward)


def contracting(call: Call, codes_of: CodesOf) -> Array | None:
    left, right, acc, *_ = *call.operands, None
    rows, columns = _whole(left, codes_of), _whole(right, codes_of)
    return _least(
        None if rows is None else rows.min(-1, keepdims=True),
        None if columns is None else columns.min(-2, keepdims=True),
        codes_of(acc),
    )


def gathering(call: Call, codes_of: CodesOf) -> Array | None:
    source, index, axis = call.operands
    codes, places = _whole(source, codes_of), data_of(index)
    picked = None if codes is None or places is None else np.take_along_axis(codes, places.astype(np.intp), axis)
    return _least(picked, codes_of(index))


def counting(call: Call, codes_of: CodesOf) -> Array | None:
    """`histogram`: a lane that is counted may be in any bin."""
    value, _, mask, *_ = *call.operands, None
    codes, counted = codes_of(value), data_of(True if mask is None else mask)
    codes = _least(None if codes is None or counted is None else np.where(counted, codes, SOUND), codes_of(mask))
    return None if codes is None else np.asarray(codes.min())


def filling(call: Call, codes_of: CodesOf) -> Array | None:
    codes = lanewise(call, codes_of)
    return None if codes is None else codes.reshape(())


def moving(call: Call, codes_of: CodesOf) -> Array | None:
    """An op that only moves lanes is run again on their codes, and its commands go nowhere."""

    def stand_in(value: Any) -> Any:
        if not isinstance(value, tensor) and not (call.op in _TAKE_NUMBERS and isinstance(value, int | float)):
            return value
        codes, shape = _whole(value, codes_of), getattr(value, "shape", ())
        return Tile(types.int64, shape, np.broadcast_to(SOUND, shape) if codes is None else codes)

    token = current.set(None)
    try:
        current.set(running())
        moved = call.function(*map(stand_in, call.args), **{key: stand_in(each) for key, each in call.options.items()})
    finally:
        current.reset(token)
    return data_of(moved if call.position is None else moved[call.position])
