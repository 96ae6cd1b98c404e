"""Integers that wrap. Hashes do so on purpose, so a wrap is followed only through what offsets are made with."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.core.site import Line, describe
from kprof.engine.frontends.triton.checks.marks import (
    SOUND,
    Explanation,
    Mark,
    Sink,
    begun,
    either,
    lane_name,
    mark_of,
    only,
)
from kprof.engine.frontends.triton.checks.rules import Call, data_of
from kprof.engine.frontends.triton.running import line, running
from kprof.engine.frontends.triton.types import Shape, dtype
from kprof.engine.frontends.triton.values import Affine, Tile, tensor

#: The ops that can wrap: how each is written, and its result in a type that is wide enough.
WRAPPING: dict[str, tuple[str, Callable[..., Any]]] = {
    "add": ("{} + {}", operator.add),
    "sub": ("{} - {}", operator.sub),
    "mul": ("{} * {}", operator.mul),
    "shl": ("{} << {}", lambda a, b: a * 2.0 ** np.minimum(b, 64)),
    "neg": ("-({})", operator.neg),
    "cast": ("a cast of {}", lambda a: a),
}
_ORDERINGS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
#: What is left after these is a hash or a bit field, whatever it was before.
_MIXING = {"and", "or", "xor", "not", "shr", "mod", "eq", "ne", "umulhi", "mulhi", "xor_sum", "popc", "clz", "ffs"}
_SEEDED = ("philox", "rand")
_LEAST_MULTIPLIER = 1 << 20  # a hash's is odd and large, as a stride hardly ever is


@dataclass(frozen=True)
class _Wrap:
    op: str
    kind: dtype
    shape: Shape
    operands: tuple[Array, ...]
    held: Array
    line: Line | None

    @property
    def may_be_a_hash(self) -> bool:
        factors = [abs(each.item()) for each in self.operands if each.size == 1 and self.op == "mul"]
        return self.kind.kind == "u" or any(each >= _LEAST_MULTIPLIER and each % 2 for each in factors)

    def explain(self, lane: Shape, sink: Sink) -> Explanation:
        *numbers, held = (int(np.broadcast_to(each, self.shape)[lane]) for each in (*self.operands, self.held))
        form, compute = WRAPPING[self.op]
        written = form.format(*(f"{number:,}" for number in numbers))
        exact = "" if self.op == "cast" else f" is {int(compute(*numbers)):,}, which"
        message = (
            f"{running().who}: {f'in {lane_name(lane)} ' if lane else ''}at {describe(self.line)}, {written}{exact} "
            f"does not fit {self.kind} and wraps to {held:,}; that reaches {sink}"
        )
        hint = "cast an operand to tl.int64 before this step, as in `pid.to(tl.int64) * stride`"
        if self.op == "cast":
            hint = "keep the offset in tl.int64, and do not narrow it"
        elif self.kind.kind == "u" and compute(*numbers) < 0:
            hint = "an unsigned integer cannot go below 0; cast an operand to tl.int64 before this step"
        return Explanation(message, hint, (self.line, sink.line))


def may_wrap(op: str, args: tuple[Any, ...], result: tensor) -> bool:
    """The quick test, for an op of `WRAPPING` that gave integers."""
    if result.dtype.itemsize == 8 or (type(result) is Affine and result.shape):  # indexes stay affine only if they fit
        return False
    if type(result) is Tile:
        return result._data is not None
    numbers = [each.base if type(each) is Affine else each for each in args[: 1 if op == "cast" else 2]]
    is_plain = len(numbers) == WRAPPING[op][0].count("{}") and all(type(each) is int for each in numbers)
    return not is_plain or bool(WRAPPING[op][1](*numbers) != result.base)


def wrapped(call: Call, passed: Mark | None) -> Mark | None:
    """The result's mark. `passed` is what its rule gives it from the operands."""
    op, kind = call.op, call.result.dtype
    if kind.kind == "f" or op.startswith(_SEEDED) or (op == "cast" and _takes_bits(call)):
        return None
    if op in _MIXING and (kind.kind != "b" or op in ("eq", "ne")):
        return None
    if op in WRAPPING and kind.kind in "iu":
        return _computed(call, passed)
    if passed is None or not (op in _ORDERINGS or op == "floordiv"):
        return passed
    if any(isinstance(each, _Wrap) and each.may_be_a_hash for each in passed.origins.values()):
        return None
    exact = [_exact(each) for each in call.operands]
    if op == "floordiv" or any(each is None for each in exact):
        return passed
    return only(passed, _ORDERINGS[op](*exact) != call.result._data)


def _takes_bits(call: Call) -> bool:
    """Whether a cast is no conversion of an offset: it changes the sign alone, or keeps the lowest byte or two."""
    source, kind = getattr(call.operands[0], "dtype", None), call.result.dtype
    if source is None or source.kind not in "iu":
        return source is None or source.kind != "p"
    if kind.kind == "u" and kind.itemsize < min(4, source.itemsize):
        return True
    return source.itemsize == kind.itemsize and mark_of(call.operands[0], "overflow") is None


def _exact(value: Any) -> Array | None:
    if mark := mark_of(value, "overflow"):
        return mark.exact
    data = data_of(value)
    return None if data is None else data.astype(np.float64)


def _computed(call: Call, passed: Mark | None) -> Mark | None:
    """A lane is sound if it holds its exact value, so a wrap that a later one undoes is forgotten."""
    (form, compute), result = WRAPPING[call.op], call.result
    operands = call.operands[: form.count("{}")]
    given, held = [_exact(each) for each in operands], result._data
    if held is None or any(each is None for each in given) or (passed is None and result.dtype.itemsize == 8):
        return passed
    exact = np.asarray(compute(*given))
    if not (is_wrong := exact != held).any():
        return None
    mark = only(passed, is_wrong)
    if result.dtype.itemsize < 8 and (is_new := is_wrong if mark is None else is_wrong & (mark.codes == SOUND)).any():
        arrays = tuple(np.asarray(data_of(each)) for each in operands)
        mark = either(mark, begun(_Wrap(call.op, result.dtype, result.shape, arrays, held, line()), is_new))
    return mark and mark._replace(exact=exact)
