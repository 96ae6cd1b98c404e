"""Cutting a program into stages, each of which is one nest of loops.

Run one after another, the stages do what the oracle does. A value is computed in each stage that uses it, unless it
is kept: then a stage of its own leaves it in a temporary. Kept are reductions, what is dear to compute again, and
what is read from a place that changes before its use.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from kprof.engine.compiler.c.accesses import Accesses
from kprof.engine.core import ops
from kprof.engine.core.dtypes import accumulator
from kprof.engine.ir.program import ACROSS, Op

_DEAR = 8  # the cost, in plain ops, of a special function and of a trip through a temporary

Kind = Literal["value", "reduce", "across", "blas", "store", "check", "trips"]


@dataclass(eq=False)
class Stage:
    """
    | kind   | what it does for the op `at`                                 |
    |--------|--------------------------------------------------------------|
    | value  | writes it to a temporary; a variable is a temporary too      |
    | reduce | reduces or contracts into a temporary                        |
    | across | scans or sorts into a temporary, whose last axis is the lane |
    | blas   | contracts into a temporary, or straight into the store `out` |
    | store  | stores                                                       |
    | check  | stops the kernel if the op would fail in any lane            |
    | trips  | finds how often a loop runs                                  |
    """

    kind: Kind
    at: int
    within: tuple[int, ...]  # the program's loops around it
    axes: tuple[int, ...]  # those that it runs over, outermost first
    inline: set[int] = field(default_factory=set)  # the ops that it computes
    reads: set[int] = field(default_factory=set)  # the ops whose temporaries it uses
    out: int | None = None


class Stages:
    """`entry` are the checks that can all be made before anything is stored, and `body` is the rest."""

    def __init__(self, accesses: Accesses) -> None:
        self.accesses, self.program = accesses, accesses.program
        program = self.program
        matrices = {arg for at, op in enumerate(program.ops) if self._suits_blas(at) for arg in op.args}
        walked = [at for at, op in enumerate(program.ops) if op.kind in ("load", "store") and at not in matrices]
        self.order = accesses.order(walked)
        self.entry: list[Stage] = []
        self.body: list[Stage] = []
        self._costs = self._count_costs()
        self._assigns: defaultdict[int, list[int]] = defaultdict(list)
        for at, op in enumerate(program.ops):
            if op.kind == "assign":
                self._assigns[op.args[0]].append(at)
        self._users: defaultdict[int, list[Stage]] = defaultdict(list)
        for at in reversed(range(len(program.ops))):
            self._place(at)
            self._check(at)
        self.entry.reverse()
        self.body.reverse()

    def _place(self, at: int) -> None:
        op, users = self.program.ops[at], self._users[at]
        if op.kind == "store":
            users = [self._add("store", at)]
        elif op.kind in ("variable", "assign"):
            users = [self._add("value", at)]
        elif users and self._is_kept(at):
            for user in users:
                user.reads.add(at)
            kind: Kind = "blas" if self._suits_blas(at) else "reduce" if op.axes else "value"
            kind = "across" if op.kind in ACROSS else kind
            stage = self._add(kind, at)
            stage.inline.update([at] if kind == "value" else [])
            if kind == "blas" and self._is_only_stored(at):
                stage.out = at + 1
                self.body.remove(users[0])
            users = [stage]
        else:
            for user in users:
                user.inline.add(at)
            users = [*users, self._add("trips", at)] if op.kind == "loop" else users
        self._use(op.operands, users)

    def _check(self, at: int) -> None:
        program, op = self.program, self.program.ops[at]
        operands = self._checked_operands(op)
        if operands is None:
            return
        cone = program.cone(*operands)
        if all(self.accesses.is_bounded(program.ops[each].index) for each in (at, *cone)) and all(
            map(self._is_known_on_entry, cone)
        ):
            used = {axis for each in (at, *cone) for axis, _ in program.ops[each].index.terms}
            self.entry.append(Stage("check", at, (), self._ordered(used), set(cone)))
        else:
            self._use(operands, [self._add("check", at)])

    def _checked_operands(self, op: Op) -> tuple[int, ...] | None:
        """What decides whether an op fails. None if no lane needs a look."""
        if op.kind in ("load", "store") and not self.accesses.is_window(op):
            return op.operands[len(op.args) :]
        # NumPy refuses a negative exponent.
        if op.kind in ("wrap", "check") or (op.name == "pow" and op.dtype.kind == "i"):
            return op.args[-1:]
        return None

    def _is_known_on_entry(self, at: int) -> bool:
        op = self.program.ops[at]
        if op.kind == "load":
            return all(store > self._last_run(0, at) for store in self.accesses.stores(op.param))
        return not op.axes and op.kind not in ("variable", *ACROSS)

    def _is_kept(self, at: int) -> bool:
        program, op, users = self.program, self.program.ops[at], self._users[at]
        if op.kind in ACROSS:
            return True
        if op.axes or (op.kind in ("load", "read") and any(self._is_stale(at, user) for user in users)):
            return True
        if any(user.kind == "blas" for user in users):
            return not (op.kind == "load" and self.accesses.is_window(op) and op.dtype is accumulator(op.dtype))
        span, first = self._ordered(program.spans[at]), users[0]
        repeated = len(users) > 1 or first.within != program.loops[at] or first.axes[: len(span)] != span
        return self._costs[at] >= _DEAR and repeated

    def _is_stale(self, at: int, user: Stage) -> bool:
        """Whether what a load or a read gave may have been overwritten by the time that a stage wants it."""
        program, op = self.program, self.program.ops[at]
        writes = self._assigns[op.args[0]] if op.kind == "read" else self.accesses.stores(op.param)
        last = self._last_run(at, user.at)
        if any(at < write < last for write in writes):
            return True
        if last not in writes or user.kind != "store":
            return False
        store = program.ops[last]
        in_place = (op.param, op.index, op.shift) == (store.param, store.index, None)
        return not (in_place and self.accesses.is_one_to_one(store, user.axes))

    def _last_run(self, start: int, stop: int) -> int:
        """The last op that may run between two: a loop that is entered on the way brings its whole body."""
        entered = [loop for loop in self.program.loops[stop] if loop not in self.program.loops[start]]
        return self.program.ends[entered[0]] if entered else stop

    def _suits_blas(self, at: int) -> bool:
        program, op = self.program, self.program.ops[at]
        if op.kind != "contract" or op.dtype.kind != "f" or program.loops[at]:
            return False
        left, right = (set(program.spans[arg]).difference(op.axes) for arg in op.args)
        return left != right and not any(program.ops[arg].axes for arg in op.args)

    def _is_only_stored(self, at: int) -> bool:
        """Whether a contraction needs no epilogue."""
        users, store = self._users[at], self.program.ops[at + 1]
        return (
            [(user.kind, user.at) for user in users] == [("store", at + 1)]
            and self.accesses.is_window(store)
            and store.dtype is accumulator(store.dtype)
            and self.program.spans[at] == self.program.spans[at + 1]
            and self.accesses.is_one_to_one(store, users[0].axes)
        )

    def _count_costs(self) -> list[int]:
        costs: list[int] = []
        for op in self.program.ops:
            own = _DEAR if op.kind == "map" and ops.ELEMENTWISE[op.name].special else 1
            computed = op.kind in ("map", "cast", "wrap", "check", "load")
            costs.append(min(own + sum(costs[operand] for operand in op.operands), _DEAR) if computed else 0)
        return costs

    def _add(self, kind: Kind, at: int) -> Stage:
        program, op = self.program, self.program.ops[at]
        axes = self._ordered({*program.spans[at], *(() if kind == "check" else op.axes)})
        if kind == "store" and (
            op.shift is not None or not (program.bindings or self.accesses.is_one_to_one(op, axes))
        ):
            axes = tuple(sorted(axes))  # where a scatter repeats an index, the last lane wins
        if kind == "across":
            axes = (*(axis for axis in axes if axis != op.counter), op.counter)
        self.body.append(Stage(kind, at, program.loops[at][: -1 if kind == "trips" else None], axes))
        return self.body[-1]

    def _use(self, operands: tuple[int, ...], users: list[Stage]) -> None:
        for operand in operands:
            self._users[operand] = list(dict.fromkeys(self._users[operand] + users))
            if self.program.ops[operand].kind == "variable":
                for user in users:
                    user.reads.add(operand)

    def _ordered(self, axes: set[int] | tuple[int, ...]) -> tuple[int, ...]:
        return tuple(axis for axis in self.order if axis in axes and self.accesses.steps(axis) != 1)
