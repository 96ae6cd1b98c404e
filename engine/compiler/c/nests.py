"""Letting neighbouring stages share their outer loops, so that a row is finished while it is in the cache.

A temporary needs no room for an axis whose loop holds all its uses. Innermost loops stay apart, as each vectorises
best alone.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from kprof.engine.compiler.c import expressions
from kprof.engine.compiler.c.stages import Stage, Stages
from kprof.engine.core.dtypes import DType


@dataclass(eq=False)
class Shared:
    """A loop over an axis, around several stages."""

    axis: int
    body: list["Node"]


@dataclass(eq=False)
class Repeat:
    """One of the program's own loops. The threads that are left to its stages take each trip together."""

    trips: Stage
    body: list["Node"]


Node: TypeAlias = Stage | Shared | Repeat


class Temporary(NamedTuple):
    dtype: DType
    axes: tuple[int, ...]  # it is dense over these


def arrange(stages: Stages) -> list[Node]:
    return [*stages.entry, *_arrange(stages, stages.body, (), 0)]


def temporaries(stages: Stages, nodes: Sequence[Node]) -> dict[int, Temporary]:
    """The temporary of each op that is kept."""
    program = stages.program
    around: dict[int, set[Shared]] = {}
    writers: dict[int, Stage] = {}
    for stage, shared in walk(nodes):
        fills = stage.kind in ("value", "reduce", "across", "blas")
        if fills and program.ops[stage.at].kind != "assign" and stage.out is None:
            writers[stage.at], around[stage.at] = stage, set(shared)
        for at in stage.reads:
            around[at].intersection_update(shared)
    found = {}
    for at, stage in writers.items():
        op, dropped = program.ops[at], {loop.axis for loop in around[at]}
        axes = matrix_axes(stages, at) if stage.kind == "blas" else [stage.axes]
        dtype = expressions.reduction(op).dtype if stage.kind == "reduce" else expressions.held(op.dtype)
        found[at] = Temporary(dtype, tuple(a for group in axes for a in group if a not in (*dropped, *op.axes)))
    return found


def matrix_axes(stages: Stages, at: int) -> list[tuple[int, ...]]:
    """A contraction's batch, row and column axes. The columns are the side that the epilogue walks first."""
    program = stages.program
    axes = [axis for axis in stages.order if axis in program.spans[at]]
    left, right = (program.spans[arg] for arg in program.ops[at].args)
    sides = [tuple(axis for axis in axes if axis not in other) for other in (right, left)]
    sides.sort(key=lambda side: axes.index(side[-1]) if side else -1)
    return [tuple(axis for axis in axes if axis in left and axis in right), *sides]


def walk(nodes: Sequence[Node], shared: tuple[Shared, ...] = ()) -> Iterator[tuple[Stage, tuple[Shared, ...]]]:
    """Each stage in order, with the shared loops around it."""
    for node in nodes:
        if isinstance(node, Shared):
            yield from walk(node.body, (*shared, node))
        elif isinstance(node, Repeat):
            yield from walk([node.trips, *node.body], shared)
        else:
            yield node, shared


def _arrange(stages: Stages, run: list[Stage], fixed: tuple[int, ...], depth: int) -> list[Node]:
    """`fixed` are the axes and counters of the loops around `run`, of which `depth` are the program's own."""
    units: list[list[Stage]] = []  # a stage, or a loop's `trips` with all its body
    for stage in run:
        if len(stage.within) > depth:
            units[-1].append(stage)
        else:
            units.append([stage])
    nodes: list[Node] = []
    while units:
        axis = _next_axis(units[0], fixed)
        count = 0 if axis is None else _count_sharing(stages, units, axis, fixed)
        group, units = units[: count or 1], units[count or 1 :]
        members = [stage for unit in group for stage in unit]
        if axis is not None and count and _gains(stages, members, axis, fixed):
            nodes.append(Shared(axis, _arrange(stages, members, (*fixed, axis), depth)))
            continue
        for head, *body in group:
            if head.kind == "trips":
                counter = stages.program.ops[head.at].counter
                nodes.append(Repeat(head, _arrange(stages, body, (*fixed, counter), depth + 1)))
            else:
                nodes.append(head)
    return nodes


def _next_axis(members: list[Stage], fixed: tuple[int, ...]) -> int | None:
    return next((axis for stage in members if stage.kind != "trips" for axis in stage.axes if axis not in fixed), None)


def _count_sharing(stages: Stages, units: list[list[Stage]], axis: int, fixed: tuple[int, ...]) -> int:
    """How many of the first units can be run to their end at each position of `axis` in turn.

    A buffer that one of them stores to must be reached by one index only, which no two positions share.
    """
    program, accesses = stages.program, stages.accesses
    indexes: defaultdict[int, set[object]] = defaultdict(set)
    stored = set()
    for count, unit in enumerate(units):
        for stage in unit:
            own = program.ops[stage.at]
            if stage.kind == "blas" or axis in own.axes or (stage.kind == "across" and axis == own.counter):
                return count
            if stage.kind != "trips" and _next_axis([stage], fixed) != axis:
                return count
            touched = [program.ops[at] for at in stage.inline if program.ops[at].kind == "load"]
            if stage.kind == "store":
                if not accesses.is_one_to_one(own, {axis, *dict(own.index.terms)}.difference(fixed)):
                    return count
                stored.add(accesses.homes[own.param])
                touched.append(own)
            for op in touched:
                indexes[accesses.homes[op.param]].add((op.param, op.index, op.shift))
            if any(len(indexes[home]) > 1 for home in stored):
                return count
    return len(units)


def _gains(stages: Stages, members: list[Stage], axis: int, fixed: tuple[int, ...]) -> bool:
    """An innermost axis is shared only by a loop whose threads are better taken one by one."""
    if any(_next_axis([stage], (*fixed, axis)) is not None for stage in members):
        return len(members) > 1
    place = stages.order.index
    loops = [stage for stage in members if stage.kind == "trips"]
    return any(axis in loop.axes or place(stages.program.ops[loop.at].counter) > place(axis) for loop in loops)
