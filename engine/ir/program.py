"""A kernel program: a list of ops over named axes.

Every value is a function of some of the axes. An elementwise op depends on the axes of its operands, a
load on those of its index, and a reduction or contraction removes the axes that it sums over. The body says
nothing of tiles or threads; a schedule may bind axes to grid and thread dimensions, and the compiler tiles
whatever is left. So a fused layer norm and a per-thread copy are the same kind of thing.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from kprof.engine.core import symbolic
from kprof.engine.core.dtypes import DType
from kprof.engine.core.site import Line
from kprof.engine.core.symbolic import Size

DIMENSIONS = ("grid.x", "grid.y", "grid.z", "thread.x", "thread.y", "thread.z")


class Param(NamedTuple):
    """A buffer, a scalar, or a size: an integer that extents and indexes may use as a variable."""

    name: str
    kind: Literal["buffer", "scalar", "size"]
    dtype: DType
    length: "Size | None" = None  # a buffer's elements; None if only known at run time


class Axis(NamedTuple):
    """It runs from 0 to `extent / per`, rounded up."""

    name: str
    extent: Size
    per: int = 1


class Index(NamedTuple):
    """`offset + Σ stride × axis`, with the terms sorted by axis."""

    offset: Size = 0
    terms: tuple[tuple[int, Size], ...] = ()

    def plus(self, other: "Index", times: Size = 1) -> "Index":
        strides = dict(self.terms)
        for axis, stride in other.terms:
            strides[axis] = strides.get(axis, 0) + stride * times
        terms = tuple((axis, strides[axis]) for axis in sorted(strides) if strides[axis] != 0)
        return Index(self.offset + other.offset * times, terms)


class Op(NamedTuple):
    """One value, or one effect. Operands are positions of earlier ops.

    | kind     | meaning                                                                        |
    |----------|--------------------------------------------------------------------------------|
    | const    | the number whose bytes are `data`                                              |
    | scalar   | the parameter `param`                                                          |
    | index    | the value of `index`                                                           |
    | load     | `param[index + shift]` where `guard` holds, and 0 elsewhere                    |
    | store    | `param[index + shift] = args[0]` where `guard` holds                           |
    | cast     | `args[0]` as `dtype`                                                           |
    | map      | the elementwise op `name`                                                      |
    | wrap     | `args[0]` as a position among `index.offset` items, negative ones from the end |
    | reduce   | the reduction `name` of `args[0]` over `axes`                                  |
    | contract | the sum of `args[0] × args[1]` over `axes`                                     |
    | return   | the end                                                                        |
    """

    kind: str
    dtype: DType
    args: tuple[int, ...] = ()
    name: str = ""
    param: int = -1
    index: Index = Index()  # type: ignore[assignment]
    shift: int | None = None
    guard: int | None = None
    axes: tuple[int, ...] = ()
    data: bytes = b""

    @property
    def operands(self) -> tuple[int, ...]:
        return self.args + tuple(op for op in (self.shift, self.guard) if op is not None)


class Fingerprints(NamedTuple):
    body: str
    schedule: str
    combined: str


@dataclass(frozen=True)
class Program:
    params: tuple[Param, ...]
    axes: tuple[Axis, ...]
    ops: tuple[Op, ...]
    schedule: tuple[tuple[int, str], ...] = ()  # an axis, and the one of `DIMENSIONS` that it is bound to
    name: str = field(default="kernel", compare=False)
    lines: tuple[Line | None, ...] = field(default=(), compare=False)  # the user's line for each op

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """Equal for equal programs in any process. The name and the lines do not count."""
        body, schedule = digest(self.params, self.axes, self.ops), digest(self.schedule)
        return Fingerprints(body, schedule, digest(body, schedule))

    @cached_property
    def spans(self) -> tuple[tuple[int, ...], ...]:
        """For each op, the axes along which it varies."""
        found: list[tuple[int, ...]] = []
        for op in self.ops:
            axes = {axis for axis, _ in op.index.terms}.union(*(found[arg] for arg in op.operands))
            found.append(tuple(sorted(axes.difference(op.axes))))
        return tuple(found)

    @cached_property
    def from_memory(self) -> tuple[bool, ...]:
        """For each op, whether its value depends on anything loaded."""
        found: list[bool] = []
        for op in self.ops:
            found.append(op.kind == "load" or any(found[arg] for arg in op.operands))
        return tuple(found)

    @cached_property
    def reduced(self) -> tuple[int, ...]:
        """The axes that its reductions and contractions run over."""
        return next((op.axes for op in self.ops if op.axes), ())

    def accessed(self, kind: str) -> frozenset[int]:
        """The parameters that it loads from, or stores to."""
        return frozenset(op.param for op in self.ops if op.kind == kind)

    def extents(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(-(-symbolic.value(axis.extent, sizes) // axis.per) for axis in self.axes)

    def line(self, position: int) -> Line | None:
        return self.lines[position] if position < len(self.lines) else None

    def cone(self, *roots: int) -> list[int]:
        """The roots and all that they are computed from, in order."""
        wanted = set(roots)
        for position in range(max(roots, default=-1), -1, -1):
            if position in wanted:
                wanted.update(self.ops[position].operands)
        return sorted(wanted)


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=8).hexdigest()
