"""What is wrong with some lanes of a value, and where that began. It is a finding only once it matters.

A lane's code is the number of its origin, followed by the lane that it had there. Origins are numbered in order and a
sound lane has the largest code, so the least of some codes is the first thing that went wrong among them.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.core.site import Line, describe
from kprof.engine.sim.scratchpad import Shape

#: An `inf` is never a finding. It explains the NaN that is made from it.
Kind = Literal["undefined-read", "overflow", "nan", "inf"]

SOUND = np.int64(np.iinfo(np.int64).max)
_LANE_BITS = 28  # a value has no more lanes
_FEW = 8  # origins, beyond which a mark drops those that none of its lanes has
_numbers = itertools.count()


class Wide(NamedTuple):
    """How a language spells 64-bit arithmetic, for a hint."""

    name: str
    example: str


class Sink(NamedTuple):
    """Where a marked lane came to matter."""

    who: str  # the kernel and the program
    wide: Wide
    what: str  # `the address of the load`
    lane: Shape
    line: Line | None

    def __str__(self) -> str:
        return f"{f'{lane_name(self.lane)} of ' if self.lane else ''}{self.what} at {describe(self.line)}"


class Explanation(NamedTuple):
    message: str
    hint: str
    lines: tuple[Line | None, ...]  # the most telling first


class Origin(Protocol):
    """It holds arrays and never a value, whose scratchpad must be free as early as in a plain run."""

    @property
    def shape(self) -> Shape: ...

    def explain(self, lane: Shape, sink: Sink) -> Explanation: ...


class Mark(NamedTuple):
    codes: Array  # they broadcast to the value's shape
    origins: dict[int, Origin]
    exact: Array | None = None  # what integers that wrapped would have been, while that is known

    def source(self, code: int) -> tuple[Origin, Shape]:
        origin = self.origins[code >> _LANE_BITS]
        return origin, lane_at(code & (1 << _LANE_BITS) - 1, origin.shape)


Marks = dict[Kind, Mark]


def begun(origin: Origin, lanes: Array) -> Mark:
    number = next(_numbers)
    return Mark(np.where(lanes, _counted(origin.shape) + (number << _LANE_BITS), SOUND), {number: origin})


def derived(codes: Array | None, sources: Iterable[Mark]) -> Mark | None:
    """The mark that has these codes, which come from those of `sources`, if any of them is not sound."""
    if codes is None or codes.item(codes.argmin()) == SOUND:
        return None
    origins = {number: origin for mark in sources for number, origin in mark.origins.items()}
    if len(origins) > _FEW:
        origins = {number: origins[number] for number in np.unique(codes >> _LANE_BITS).tolist() if number in origins}
    return Mark(codes, origins)


def either(first: Mark | None, second: Mark | None) -> Mark | None:
    if first is None or second is None:
        return first or second
    return derived(np.minimum(first.codes, second.codes), (first, second))


def only(mark: Mark | None, lanes: Array) -> Mark | None:
    return mark and derived(np.where(lanes, mark.codes, SOUND), (mark,))


def mark_of(value: object, kind: Kind) -> Mark | None:
    marks: Marks | None = getattr(value, "_marks", None)
    return marks.get(kind) if marks else None


def rearranged(marks: Marks, shape: Shape, arrange: Callable[[Array], Any]) -> Marks | None:
    """For a view, or a part, of a value of this shape."""
    found: Marks = {}
    for kind, mark in marks.items():
        if moved := derived(np.asarray(arrange(whole(mark.codes, shape))), (mark,)):
            found[kind] = (
                moved if mark.exact is None else moved._replace(exact=np.asarray(arrange(whole(mark.exact, shape))))
            )
    return found or None


def whole(lanes: Array, shape: Shape) -> Array:
    """Broadcasting costs as much as a small op, even where it changes nothing."""
    return lanes if lanes.shape == shape else np.broadcast_to(lanes, shape)


def lane_name(lane: Shape) -> str:
    return f"lane {lane[0] if len(lane) == 1 else lane}"


def lane_at(number: int, shape: Shape) -> Shape:
    return tuple(map(int, np.unravel_index(number, shape)))


@lru_cache(maxsize=64)
def _counted(shape: Shape) -> Array:
    return np.arange(math.prod(shape), dtype=np.int64).reshape(shape)
