"""A program while it is being written: its lists, and the guards and loops that are open."""

from collections import ChainMap

from kprof.engine.core.errors import ProgramError
from kprof.engine.core.site import Line, describe, user_line
from kprof.engine.core.symbolic import Size
from kprof.engine.ir.program import Axis, Index, Limits, Op, Param, Program
from kprof.trace import text

_PURE = frozenset(("const", "index", "cast", "map", "wrap", "reduce", "contract"))


class Draft:
    def __init__(self, name: str, limits: Limits) -> None:
        self.name, self.limits = name, limits
        self.params: list[Param] = []
        self.shapes: dict[int, tuple[Size, ...]] = {}
        self.axes: list[Axis] = []
        self.ops: list[Op] = []
        self.lines: list[Line | None] = []
        self.guard: int | None = None  # the op that joins all the open guards
        self.guard_lanes = 1
        self._known: ChainMap[Op, int] = ChainMap()  # equal ops are one op; a map for each open loop

    def emit(self, op: Op) -> int:
        if op.kind in _PURE and op in self._known:
            return self._known[op]
        if op.kind == "loop":
            self._known = self._known.new_child()
        elif op.kind == "end":
            self._known = self._known.parents
        self._known[op] = len(self.ops)
        self.ops.append(op)
        self.lines.append(user_line())
        return len(self.ops) - 1

    @property
    def depth(self) -> int:
        return len(self._known.maps) - 1

    def axis(self, axis: Axis) -> Index:
        self.axes.append(axis)
        return Index(0, ((len(self.axes) - 1, 1),))

    def lane_axis(self, lanes: int) -> int:
        """All vectors of one width share an axis."""
        for at, axis in enumerate(self.axes):
            if (axis.kind, axis.extent) == ("lane", lanes):
                return at
        return self.axis(Axis(self.unused_name(f"lane{lanes}"), lanes, kind="lane")).terms[0][0]

    def unused_name(self, name: str) -> str:
        taken = {axis.name for axis in self.axes}
        return next(each for each in (name, *(f"{name}_{n}" for n in range(1, len(taken) + 1))) if each not in taken)

    def program(self) -> Program:
        """What there is so far, unverified and with no schedule."""
        parts = tuple(self.params), tuple(self.axes), tuple(self.ops)
        return Program(*parts, (), self.name, tuple(self.lines), self.limits, dict(self.shapes))

    def error(self, problem: str, line: Line | None = None) -> ProgramError:
        return ProgramError(text.printable(f"kernel {self.name}: at {describe(line or user_line())}, {problem}"))
