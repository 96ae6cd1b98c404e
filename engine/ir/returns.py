"""Turning early returns into guards, so that no back end needs to know of them."""

import dataclasses

from kprof.engine.core.dtypes import BOOL, DType
from kprof.engine.core.site import Line
from kprof.engine.ir.program import Op, Program
from kprof.engine.ir.verifier import diagnostic


def without_early_returns(program: Program) -> Program:
    """An early return is a `return` op with a guard. What follows one is guarded by its not having been taken."""
    early = [at for at, op in enumerate(program.ops) if op.kind == "return" and op.guard is not None]
    for at in early:
        for axis in program.spans[at]:
            if axis not in program.free:
                raise diagnostic(program, f"would end only part of a thread, along {program.axes[axis].name}", at)
    return (
        _Rewriter(program).rewritten({program.loops[at][0] for at in early if program.loops[at]}) if early else program
    )


class _Rewriter:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._ops: list[Op] = []
        self._lines: list[Line | None] = []
        self._line: Line | None = None
        self._alive: int | None = None  # a value that says whether the thread is still running
        self._flag: int | None = None  # the variable that says so instead, inside a loop that has a return

    def rewritten(self, returning: set[int]) -> Program:
        """`returning` are the outermost loops that hold a return."""
        moved: dict[int | None, int] = {}
        for at, old in enumerate(self._program.ops):
            self._line = self._program.line(at)
            args = tuple(moved[arg] for arg in old.args)
            op = old._replace(args=args, shift=moved.get(old.shift), guard=moved.get(old.guard))
            if at in returning:
                start = self._add(Op("const", BOOL, data=b"\1")) if self._alive is None else self._alive
                self._flag = self._add(Op("variable", BOOL, (start,)))
            if op.kind == "return" and op.guard is not None:
                self._leave(op.guard)
            else:
                moved[at] = self._add(self._guarded(op))
            if op.kind == "end" and old.args[0] in returning:
                self._alive, self._flag = self._running(), None
        return dataclasses.replace(self._program, ops=tuple(self._ops), lines=tuple(self._lines))

    def _leave(self, guard: int) -> None:
        if self._flag is None:
            self._alive = self._both(self._alive, self._add(Op("map", BOOL, (guard,), name="not")))
        else:
            self._add(Op("assign", BOOL, (self._flag, self._zero(BOOL)), guard=guard))

    def _guarded(self, op: Op) -> Op:
        if op.kind not in ("load", "store", "wrap") or (running := self._running()) is None:
            return op
        if op.kind != "wrap":
            return op._replace(guard=self._both(op.guard, running))
        dtype = self._ops[op.args[0]].dtype
        return op._replace(args=(self._add(Op("map", dtype, (running, op.args[0], self._zero(dtype)), name="where")),))

    def _running(self) -> int | None:
        return self._alive if self._flag is None else self._add(Op("read", BOOL, (self._flag,)))

    def _both(self, first: int | None, second: int) -> int:
        return second if first is None else self._add(Op("map", BOOL, (first, second), name="and"))

    def _zero(self, dtype: DType) -> int:
        return self._add(Op("const", dtype, data=bytes(dtype.itemsize)))

    def _add(self, op: Op) -> int:
        self._ops.append(op)
        self._lines.append(self._line)
        return len(self._ops) - 1
