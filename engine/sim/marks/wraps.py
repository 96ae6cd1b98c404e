"""Integers that wrap. Hashes do so on purpose, so a wrap is followed only through what offsets are made with."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.core.site import Line, describe
from kprof.engine.sim.marks.codes import SOUND, Explanation, Mark, Sink, Wide, begun, either, lane_name, mark_of, only
from kprof.engine.sim.marks.rules import Call, data_of
from kprof.engine.sim.scratchpad import Shape

#: The ops that can wrap: how each is written, and its result in a type that is wide enough.
WRAPPING: dict[str, tuple[str, Callable[..., Any]]] = {
    "add": ("{} + {}", operator.add),
    "sub": ("{} - {}", operator.sub),
    "mul": ("{} * {}", operator.mul),
    "shl": ("{} << {}", lambda a, b: a * 2.0 ** np.minimum(b, 64)),
    "pow": ("{} ** {}", lambda a, b: a ** np.minimum(b, 64.0)),
    "neg": ("-({})", operator.neg),
    "cast": ("a cast of {}", lambda a: a),
}
_ORDERINGS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
#: What is left after these is a hash or a bit field, whatever it was before.
_MIXING = {
    "and",
    "or",
    "xor",
    "not",
    "shr",
    "mod",
    "fmod",
    "eq",
    "ne",
    "umulhi",
    "mulhi",
    "xor_sum",
    "popc",
    "clz",
    "ffs",
}
_SEEDED = ("philox", "rand")
_BEYOND = 2.0**64  # no later step brings back lanes that are all so far out
_LEAST_MULTIPLIER = 1 << 20  # a hash's is odd and large, as a stride hardly ever is


@dataclass(frozen=True)
class _Wrap:
    op: str
    kind: Any  # the language's own dtype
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
            f"{sink.who}: {f'in {lane_name(lane)} ' if lane else ''}at {describe(self.line)}, {written}{exact} "
            f"does not fit {self.kind} and wraps to {held:,}; that reaches {sink}"
        )
        is_below_zero = self.kind.kind == "u" and compute(*numbers) < 0
        return Explanation(message, hint(self.op, sink.wide, is_below_zero), (self.line, sink.line))


def can_wrap(op: str, dtype: Any) -> bool:
    """Arithmetic in 64 bits is taken to be wide enough."""
    return op in WRAPPING and dtype.kind in "iu" and dtype.itemsize < 8


def hint(op: str, wide: Wide, is_below_zero: bool = False) -> str:
    if op == "cast":
        return f"keep the offset in {wide.name}, and do not narrow it"
    widen = f"cast an operand to {wide.name} before this step"
    return f"an unsigned integer cannot go below 0; {widen}" if is_below_zero else f"{widen}, as in `{wide.example}`"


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


def _exact(value: Any) -> Any:
    if type(value) is int:
        return np.float64(value)
    if mark := mark_of(value, "overflow"):
        return mark.exact
    data = data_of(value)
    return None if data is None else data.astype(np.float64)


def _computed(call: Call, passed: Mark | None) -> Mark | None:
    """A lane is sound if it holds its exact value, so a wrap that a later one undoes is forgotten."""
    (form, compute), result = WRAPPING[call.op], call.result
    operands = call.operands[: form.count("{}")]
    if (held := result._data) is None or (passed is None and result.dtype.itemsize == 8):
        return passed
    given = []
    for each in operands:
        if (known := _exact(each)) is None:
            return passed
        given.append(known)
    exact = np.asarray(compute(*given))
    if not np.count_nonzero(is_wrong := exact != held):
        return None
    if passed and not np.count_nonzero(is_wrong == (passed.codes == SOUND)):  # the same lanes as before
        is_lost = abs(exact.item(0)) > _BEYOND and np.abs(exact).min() > _BEYOND
        return Mark(passed.codes, passed.origins, None if is_lost else exact)
    mark = only(passed, is_wrong)
    if result.dtype.itemsize < 8 and (is_new := is_wrong if mark is None else is_wrong & (mark.codes == SOUND)).any():
        arrays = tuple(np.asarray(data_of(each)) for each in operands)
        mark = either(mark, begun(_Wrap(call.op, result.dtype, result.shape, arrays, held, call.line()), is_new))
    return mark and mark._replace(exact=exact)
