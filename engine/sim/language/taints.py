"""With `--check`: which lanes of a tile are suspect, and how that passes through each op.

A taint is no finding. It becomes one when a lane that has it reaches a store, an address or a branch.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kprof.engine.core import nans
from kprof.engine.core.dtypes import Array
from kprof.engine.core.site import Line

UNDEFINED, NAN, INFINITE, WRAPPED = "undefined-read", nans.KIND, "infinite", "overflow"
_MOST = 8  # of one kind in a tile


class Cause(NamedTuple):
    text: str
    lines: tuple[Line | None, ...]
    hint: str
    infinity: nans.Infinity | None = None


class Taint(NamedTuple):
    kind: str
    #: In the tile's shape: 0 for a clean lane, and else 1 + the number of the lane at which its trouble began.
    origins: Array
    explain: Callable[[int], Cause]  # for such a number
    exact: Array | None = None  # what a tile that wrapped would hold if it had not

    def cause(self, lane: Any = None) -> Cause:
        """That of a lane, or of the first."""
        return self.explain(int(self.origins[first_lane(self.origins) if lane is None else lane]) - 1)


Taints = tuple[Taint, ...]


class Operand(NamedTuple):
    data: Any  # an array, a number, or `None` in a run without values
    taints: Taints


def first_lane(lanes: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(lanes != 0), lanes.shape)))


def begun(kind: str, lanes: Array, explain: Callable[[int], Cause]) -> Taint:
    numbers = np.arange(1, lanes.size + 1, dtype=np.int32).reshape(lanes.shape)
    return Taint(kind, np.asarray(numbers * lanes), explain)


def rearranged(taints: Taints, arrange: Callable[[Array], Any]) -> Taints:
    """For a view, or a part."""
    moved = (
        Taint(kind, np.asarray(arrange(origins)), explain, None if exact is None else np.asarray(arrange(exact)))
        for kind, origins, explain, exact in taints
    )
    return tuple(taint for taint in moved if taint.origins.any())


def widened(lanes: Any, shape: tuple[int, ...]) -> Array:
    """Broadcasting costs as much as a small op, even where it changes nothing."""
    return np.asarray(lanes) if lanes.shape == shape else np.broadcast_to(lanes, shape)


def through_elementwise(op: str, operands: Sequence[Operand], shape: tuple[int, ...]) -> list[Taint]:
    """All but wraps, which are worked out from exact values."""
    passed = []
    for at, operand in enumerate(operands):
        for kind, origins, explain, _ in operand.taints:
            if kind == UNDEFINED or (kind != WRAPPED and (op, at) != ("where", 0)):
                matters = _matters(op, at, operands)
                passed.append(Taint(kind, widened(origins if matters is True else origins * matters, shape), explain))
    return passed


def through_reduction(taints: Taints, axes: tuple[int, ...]) -> list[Taint]:
    """The earliest origin speaks for the rest. As unsigned numbers, the clean lanes' -1 comes last."""
    earliest = ((taint.origins - 1).astype(np.uint32).min(axes, keepdims=True, initial=2**32 - 1) for taint in taints)
    return [
        taint._replace(origins=np.asarray(each).astype(np.int32) + 1)
        for taint, each in zip(taints, earliest, strict=True)
    ]


def through_product(a: Taints, b: Taints, acc: Taints, shape: tuple[int, ...]) -> list[Taint]:
    """A lane of `a` reaches its row of the result, and a lane of `b` its column."""
    spread = (*through_reduction(a, (1,)), *through_reduction(b, (0,)), *acc)
    return [taint._replace(origins=widened(taint.origins, shape)) for taint in spread]


def settled(taints: Iterable[Taint], result: Array | None, is_cast: bool = False) -> Taints:
    """Those that still show in the result. A lane keeps its first of each kind, so a loop does not pile them up."""
    kept: dict[str, list[Taint]] = {}
    for taint in taints:
        origins, earlier = taint.origins, kept.setdefault(taint.kind, [])
        if taint.kind in SHOWS and result is not None:
            # A comparison with a NaN has an answer; a cast to an integer has none, and hides it.
            origins = origins * (SHOWS[taint.kind](result) if result.dtype.kind not in "biu" else is_cast)
        for each in earlier:
            origins = origins * (each.origins == 0)
        if not np.count_nonzero(origins):
            continue
        if len(earlier) < _MOST:
            earlier.append(Taint(taint.kind, np.asarray(origins), taint.explain))
        else:  # the last one speaks for these lanes too
            last = earlier[-1]
            earlier[-1] = last._replace(origins=np.where(origins, last.origins.max(), last.origins))
    return tuple(taint for of_kind in kept.values() for taint in of_kind)


SHOWS: dict[str, Callable[[Array], Array]] = {NAN: np.isnan, INFINITE: np.isinf}


def lanes_of(kind: str, taints: Taints) -> Any:
    """A mask, or `False` if there are none."""
    lanes: Any = np.False_
    for taint in taints:
        if taint.kind == kind:
            lanes = lanes | (taint.origins != 0)
    return lanes


def _matters(op: str, at: int, operands: Sequence[Operand]) -> Any:
    """The lanes of the result that depend on one operand."""
    if op == "where" and at:
        condition = operands[0].data  # without values either side may be chosen, and neither is blamed
        return False if condition is None else np.asarray(condition, bool) == (at == 1)
    if op in ("and", "or", "mul"):
        own, other = operands[at], operands[1 - at]
        if own.data is None or other.data is None:
            return op == "mul"
        if own.data.dtype.kind in "biu" and np.asarray(other.data).dtype.kind in "biu":  # 0 * garbage may be a NaN
            known = np.asarray(other.data)
            decides = (~known if op == "or" else known) == 0
            return ~decides | lanes_of(UNDEFINED, other.taints)
    return True


def is_tame(values: Array) -> bool:
    """The quick test after each op: one dot product. It also fails for values whose squares overflow."""
    return math.isfinite(np.vdot(values, values)) if values.dtype.char in "fd" else nans.is_finite(values)
