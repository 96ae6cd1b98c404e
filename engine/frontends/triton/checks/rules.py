"""The rules for the ops that only Triton has, beside those of `sim.marks.rules`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.frontends.triton import types
from kprof.engine.frontends.triton.running import current, line, running
from kprof.engine.frontends.triton.values import Tile, tensor
from kprof.engine.sim.marks import rules
from kprof.engine.sim.marks.codes import SOUND
from kprof.engine.sim.marks.rules import Call, CodesOf, Rule, data_of, lanewise, least, spread

_signature = functools.cache(inspect.signature)
_TAKE_NUMBERS = ("join", "interleave", "broadcast")  # to any other op that moves lanes, a number is a length or an axis
_DEFAULT_AXES = {"softmax": 0, "sort": -1, "topk": -1}


class Invocation(Call):
    """A call as the kernel wrote it. `position` is that of its result, if there are several."""

    __slots__ = ("args", "function", "options", "position")

    def __init__(
        self,
        op: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        options: dict[str, Any],
        result: tensor,
        position: int | None,
    ) -> None:
        self.function, self.args, self.options, self.position = function, args, options, position
        rule, axis = RULES.get(op), None
        if rule is rules.across:
            named = self.named
            axis = named.get("axis", named.get("dim"))
        in_order = tuple(self.named.values()) if options and rule is not moving else (*args, *options.values())
        super().__init__(op, in_order, result, line, _DEFAULT_AXES.get(op) if axis is None else axis)

    @property
    def named(self) -> dict[str, Any]:
        bound = _signature(self.function).bind(*self.args, **self.options)
        bound.apply_defaults()
        return bound.arguments


def scanning(call: Invocation, codes_of: CodesOf) -> Array | None:
    named = call.named
    if (codes := spread(named["input"], codes_of)) is None:
        return None
    backward = named["axis"] if named["reverse"] else ()
    return np.flip(np.minimum.accumulate(np.flip(codes, backward), named["axis"]), backward)


def gathering(call: Invocation, codes_of: CodesOf) -> Array | None:
    source, index, axis = call.operands
    codes, places = spread(source, codes_of), data_of(index)
    picked = None if codes is None or places is None else np.take_along_axis(codes, places.astype(np.intp), axis)
    return least(picked, codes_of(index))


def counting(call: Invocation, codes_of: CodesOf) -> Array | None:
    """`histogram`: a lane that is counted may be in any bin."""
    value, _, mask, *_ = *call.operands, None
    codes, counted = codes_of(value), data_of(True if mask is None else mask)
    codes = least(None if codes is None or counted is None else np.where(counted, codes, SOUND), codes_of(mask))
    return None if codes is None else np.asarray(codes.min())


def filling(call: Invocation, codes_of: CodesOf) -> Array | None:
    codes = lanewise(call, codes_of)
    return None if codes is None else codes.reshape(())


def moving(call: Invocation, codes_of: CodesOf) -> Array | None:
    """An op that only moves lanes is run again on their codes, and its commands go nowhere."""

    def stand_in(value: Any) -> Any:
        if not isinstance(value, tensor) and not (call.op in _TAKE_NUMBERS and isinstance(value, int | float)):
            return value
        codes, shape = spread(value, codes_of), getattr(value, "shape", ())
        return Tile(types.int64, shape, np.broadcast_to(SOUND, shape) if codes is None else codes)

    token = current.set(None)
    try:
        current.set(running())
        moved = call.function(*map(stand_in, call.args), **{key: stand_in(each) for key, each in call.options.items()})
    finally:
        current.reset(token)
    return data_of(moved if call.position is None else moved[call.position])


RULES: dict[str, Rule] = rules.RULES | {
    op: rule
    for ops, rule in {
        "argmax argmin xor_sum reduce_or softmax sort topk": rules.across,
        "cumsum cumprod": scanning,
        "gather": gathering,
        "histogram": counting,
        "full": filling,
        "reshape view ravel item permute trans expand_dims unsqueeze squeeze broadcast_to broadcast": moving,
        "join interleave cat split flip getitem move": moving,
    }.items()
    for op in ops.split()
}
