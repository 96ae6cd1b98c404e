"""A kernel program: a list of ops over named axes.

Every value is a function of some of the axes. An elementwise op depends on the axes of its operands, a
load on those of its index, and a reduction or contraction removes the axes that it sums over. The body says
nothing of tiles or threads; a schedule may bind axes to grid and thread dimensions, and the compiler tiles
whatever is left. So a fused layer norm and a per-thread copy are the same kind of thing.

A thread is one position of the `free` axes, and a program with an empty free axis does nothing. A thread runs
the ops in order, each over all of the reduced and lane axes before the next: a load is not changed by a later
store, and sees the thread's earlier ones. Nothing orders one thread against another. So the schedule never
changes the result, and a back end may run threads in any order, in lockstep or one by one.
"""

import hashlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from kprof.engine.core import symbolic
from kprof.engine.core.dtypes import DType
from kprof.engine.core.errors import ProgramError
from kprof.engine.core.site import Line
from kprof.engine.core.symbolic import Size, Sym

DIMENSIONS = ("grid.x", "grid.y", "grid.z", "thread.x", "thread.y", "thread.z")
EFFECTS = frozenset(("store", "assign", "end", "return"))  # the kinds of op that give no value
GUARDED = frozenset(("load", "store", "assign"))  # those that may have a guard
ACROSS = frozenset(("scan", "sort"))  # those that need all the lanes of a vector at once
SOFTMAXES = ("blend", "logsumexp")
PRODUCTS = ("contract", "blend")  # the kinds that use the GEMM engine
_MOST_AXES = 60  # each is a dimension of the oracle's arrays, and NumPy has 64


class Param(NamedTuple):
    """A buffer, a scalar, or a size: an integer that extents and indexes may use as a variable."""

    name: str
    kind: Literal["buffer", "scalar", "size"]
    dtype: DType
    length: "Size | None" = None  # a buffer's elements; None if only known at run time


class Axis(NamedTuple):
    """It runs from 0 to `extent / per`, rounded up.

    A `lane` axis numbers the elements of short vectors, such as a query: its extent is an integer, and it is never cut.
    A `loop` axis is the counter of one loop, for indexes inside that loop. It is at one position at a time, so
    its extent is 1 and it is in no op's span.
    """

    name: str
    extent: Size
    per: int = 1
    kind: Literal["plain", "lane", "loop"] = "plain"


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


class Blame(NamedTuple):
    """What the fault of a `wrap` or a `check` says. It is the op's `data`."""

    op: str = ""
    message: str = ""

    @property
    def encoded(self) -> bytes:
        return "\n".join(self).rstrip("\n").encode()

    @classmethod
    def of(cls, data: bytes) -> "Blame":
        return cls(*data.decode().split("\n", 1))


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
    | check    | `args[0]`; it is a fault if `args[1]` does not hold                            |
    | scan     | the reduction `name` of `args[0]` up to each lane of the axis in `index`       |
    | sort     | the integers `args[0]` in rising order along the lane axis in `index`          |
    | reduce   | the reduction `name` of `args[0]` over `axes`                                  |
    | contract | the sum of `args[0] × args[1]` over `axes`                                     |
    | blend    | the sum of `softmax(args[0]) × args[1]` over `axes`, or 0 if all are -inf      |
    | within   | whether `0 <= index < args[0]`: a bound that a load's DMA checks by itself     |
    | variable | a place in the thread that starts as `args[0]`, for `read` and `assign` only   |
    | read     | what the variable `args[0]` holds now; a later `assign` does not change it     |
    | assign   | the variable `args[0]` takes `args[1]` where `guard` holds                     |
    | loop     | repeats the ops up to its `end`, with the axis `counter` from 0 to `args[0]`   |
    | end      | closes the loop `args[0]`; values made inside it cannot be used after it       |
    | return   | the last op                                                                    |

    `axes` are `Program.reduced`, or one lane axis. A variable spans all that is ever assigned to it. A product
    may give f32 from 16-bit floats.

    A `logsumexp` is that of `args[0]` over `axes`, or 0 if all are -inf. A program with one, or with a `blend`, has no
    other op over the reduced axes. `log_total` is the logsumexp that the blend `args[0]` found on its way.

    A `name` changes three kinds. A cast named `bitcast` keeps the bits, and a wrap named `bound` refuses negative
    positions. A store named for a reduction combines its value with the element, once for each position of its span
    and in any order, so threads may meet there.

    A loop's count is an i64 that may differ between threads, but not along reduced or lane axes. The loop's
    own value is the bool `counter < args[0]`. If the count differs between threads or comes from memory, that
    value is part of the guard of each load, store and assign inside, so extra trips do nothing. Its `index`
    names the counter, and the offset is the number of trips to cost when the count comes from memory.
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

    @property
    def counter(self) -> int:
        """A loop's axis, or that of a scan or a sort."""
        return self.index.terms[0][0]


class Bind(NamedTuple):
    """An axis lies along one of `DIMENSIONS`."""

    axis: int
    dimension: str


class Cut(NamedTuple):
    """An axis is cut into tiles of this length."""

    axis: int
    length: int


class Grid(NamedTuple):
    """So many programs are launched, and take the tiles in turn."""

    shape: tuple[int, int, int]


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The most that a built program may have of each. `threads` are those of one program of its grid."""

    ops: int = 65536
    params: int = 256
    axes: int = _MOST_AXES
    loop_depth: int = 16
    threads: int = 65536
    lanes: int = 64

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if not isinstance(limit, int) or limit < 0:
                raise ProgramError(f"the limit on {name} must be a count, not {limit!r}")
        if self.axes > _MOST_AXES:
            raise ProgramError(f"the limit on axes can be at most {_MOST_AXES}, not {self.axes}")


class Fingerprints(NamedTuple):
    body: str
    schedule: str
    combined: str


@dataclass(frozen=True)
class Program:
    params: tuple[Param, ...]
    axes: tuple[Axis, ...]
    ops: tuple[Op, ...]
    schedule: tuple[Bind | Cut | Grid, ...] = ()
    name: str = field(default="kernel", compare=False)
    lines: tuple[Line | None, ...] = field(default=(), compare=False)  # the user's line for each op
    limits: Limits | None = field(default=None, compare=False)
    shapes: Mapping[int, tuple[Size, ...]] = field(default_factory=dict, compare=False)  # of buffers declared with one

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """Equal for equal programs in any process. The name and the lines do not count."""
        body, schedule = digest(self.params, self.axes, self.ops), digest(self.schedule)
        return Fingerprints(body, schedule, digest(body, schedule))

    @cached_property
    def memo(self) -> dict[object, Any]:
        """What other passes have worked out about it. A changed program is another object, and starts afresh."""
        return {}

    @cached_property
    def spans(self) -> tuple[tuple[int, ...], ...]:
        """For each op, the axes along which it varies."""
        return self.spans_under(None)

    @cached_property
    def from_memory(self) -> tuple[bool, ...]:
        """For each op, whether its value depends on anything loaded."""
        return tuple(map(bool, self._flow(lambda op: {-1} if op.kind == "load" else set())))

    @cached_property
    def reduced(self) -> tuple[int, ...]:
        """The axes that its reductions and contractions run over, other than those across a vector's lanes."""
        lanes = self.axes_of("lane")
        return next((op.axes for op in self.ops if op.axes and op.axes[0] not in lanes), ())

    @cached_property
    def softmax(self) -> int | None:
        """The position of its `blend` or `logsumexp`."""
        return next((at for at, op in enumerate(self.ops) if op.kind in SOFTMAXES), None)

    @cached_property
    def free(self) -> tuple[int, ...]:
        """The axes whose positions are threads."""
        return tuple(axis for axis in self.axes_of("plain") if axis not in self.reduced)

    @cached_property
    def ends(self) -> dict[int, int]:
        """The position of each loop's end, by that of the loop."""
        return {op.args[0]: at for at, op in enumerate(self.ops) if op.kind == "end"}

    @cached_property
    def loops(self) -> tuple[tuple[int, ...], ...]:
        """For each op, the loops that it is in, outermost first. A loop and its end are in that loop."""
        found: list[tuple[int, ...]] = []
        inside: tuple[int, ...] = ()
        for at, op in enumerate(self.ops):
            found.append((*inside, at) if op.kind == "loop" else inside)
            inside = inside[:-1] if op.kind == "end" else found[-1]
        return tuple(found)

    @cached_property
    def last_uses(self) -> tuple[int, ...]:
        """For each op, the position after which its value is dead. A loop keeps what it uses until its end."""
        found = list(range(len(self.ops)))
        for at, op in enumerate(self.ops):
            for operand in op.operands:
                entered = self.loops[at][len(self.loops[operand]) :]
                found[operand] = max(found[operand], self.ends[entered[0]] if entered else at)
        return tuple(found)

    @cached_property
    def bindings(self) -> dict[int, str]:
        return dict(entry for entry in self.schedule if isinstance(entry, Bind))

    @cached_property
    def cuts(self) -> dict[int, int]:
        return dict(entry for entry in self.schedule if isinstance(entry, Cut))

    @cached_property
    def grid(self) -> tuple[int, int, int] | None:
        """The grid that a caller asked for, in place of one program for each tile."""
        return next((entry.shape for entry in self.schedule if isinstance(entry, Grid)), None)

    def is_bound(self, position: int | None) -> bool:
        """Whether an op is a `within`, or joins one to others."""
        op = None if position is None else self.ops[position]
        return op is not None and (self.ops[op.args[1]] if op.name == "and" else op).kind == "within"

    def axes_of(self, kind: str) -> tuple[int, ...]:
        return tuple(at for at, axis in enumerate(self.axes) if axis.kind == kind)

    def spans_under(self, guard: int | None) -> tuple[tuple[int, ...], ...]:
        """For each op, the axes along which it varies where a guard holds."""
        counters = set(self.axes_of("loop"))
        found = self._flow(lambda op: {axis for axis, _ in op.index.terms} - counters, self.conditions(guard))
        return tuple(tuple(sorted(axes)) for axes in found)

    def accessed(self, kind: str) -> frozenset[int]:
        """The parameters that it loads from, or stores to. A store that combines does both."""
        return frozenset(op.param for op in self.ops if op.kind == kind or (op.kind == "store" and op.name))

    def extents(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(max(0, -(-symbolic.value(axis.extent, sizes) // axis.per)) for axis in self.axes)

    def line(self, position: int) -> Line | None:
        return self.lines[position] if position < len(self.lines) else None

    def cone(self, *roots: int) -> list[int]:
        """The roots and all that they are computed from, in order. A variable brings its assignments."""
        wanted, pending = set(), list(roots)
        while pending:
            at = pending.pop()
            if at not in wanted:
                wanted.add(at)
                pending += self.ops[at].operands
                if self.ops[at].kind == "variable":
                    pending += [each for each, op in enumerate(self.ops) if op.kind == "assign" and op.args[0] == at]
        return sorted(wanted)

    def conditions(self, guard: int | None) -> list[int]:
        """The conditions that a guard is the `and` of."""
        found, pending = set(), [] if guard is None else [guard]
        while pending:
            at = pending.pop()
            if at not in found:
                found.add(at)
                pending += self.ops[at].args if self.ops[at].name == "and" else ()
        return sorted(at for at in found if self.ops[at].name != "and")

    def _flow(self, own: Callable[[Op], set[int]], fixed: Collection[int] = ()) -> list[set[int]]:
        """Each op's own marks joined with those of its operands that are not `fixed`, less the axes that it reduces."""
        found = [own(op) for op in self.ops]
        settled = False
        while not settled:
            settled = True
            for marks, op in zip(found, self.ops, strict=True):
                marks.update(*(found[operand] for operand in op.operands if operand not in fixed))
                marks.difference_update(op.axes)
                if op.kind == "log_total":
                    marks.intersection_update(found[self.ops[op.args[0]].args[0]])
                if op.kind == "assign" and marks != found[op.args[0]]:
                    found[op.args[0]] |= marks
                    settled = False
        return found


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(_spelt_out(parts)).encode(errors="replace"), digest_size=8).hexdigest()


def _spelt_out(part: object) -> object:
    """A size prints its variables' bare names, and one named `2` must not pass for the number."""
    if isinstance(part, Sym):
        return part.terms
    return tuple(map(_spelt_out, part)) if isinstance(part, tuple) else part
