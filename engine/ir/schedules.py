"""Schedules and launch shapes. Each change is a pure function from a program to a verified program."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kprof.engine.ir.program import Bind, Cut, Grid, Index, Program
from kprof.engine.ir.verifier import diagnostic, verify

Shape = tuple[int, int, int]
ShapeLike = int | Sequence[int]

_KEPT = 64  # variants of one program


class LaunchShape(NamedTuple):
    """The programs of a launch and the threads of each, along x, y and z."""

    grid: Shape
    threads: Shape


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A program's schedule by the names of its axes, apart from any program."""

    bindings: Mapping[str, str] = field(default_factory=dict)
    tiles: Mapping[str, int] = field(default_factory=dict)
    grid: ShapeLike | None = None


def snapshot(program: Program) -> Schedule:
    """The schedule as it stands, for `reschedule`."""
    return Schedule(
        bindings={program.axes[axis].name: dimension for axis, dimension in program.bindings.items()},
        tiles={program.axes[axis].name: length for axis, length in program.cuts.items()},
        grid=program.grid,
    )


def reschedule(program: Program, schedule: Schedule) -> Program:
    """The same body under another schedule."""
    numbered = {program.axes[axis].name: axis for axis in program.axes_of("plain")}
    for name in (*schedule.bindings, *schedule.tiles):
        if name not in numbered:
            raise diagnostic(program, f"it has no axis {name!r} to schedule; it has {', '.join(numbered) or 'none'}")
    for name, length in schedule.tiles.items():
        if not isinstance(length, numbers.Integral):
            raise diagnostic(program, f"the tile of axis {name} must be an integer, not {length!r}")
    entries = (
        *sorted(Bind(numbered[name], str(dimension)) for name, dimension in schedule.bindings.items()),
        *sorted(Cut(numbered[name], int(length)) for name, length in schedule.tiles.items()),
        *([] if schedule.grid is None else [Grid(as_shape(program, "grid", schedule.grid))]),
    )
    changed = dataclasses.replace(program, schedule=entries)  # type: ignore[arg-type]
    verify(changed)
    return changed


def launch_shape(program: Program, sizes: Mapping[str, int] | None = None) -> LaunchShape:
    """What the schedule says. The tiles of unbound axes count along x; the compiler may cut those that have none."""
    extents = program.extents(checked_sizes(program, sizes))
    along = {dimension: extents[axis] for axis, dimension in program.bindings.items()}
    x, y, z, *threads = (along.get(f"{level}.{dim}", 1) for level in ("grid", "thread") for dim in "xyz")
    x *= math.prod(-(-extents[axis] // length) for axis, length in program.cuts.items() if axis in program.free)
    return LaunchShape(program.grid or (x, y, z), (threads[0], threads[1], threads[2]))


def with_launch(program: Program, grid: ShapeLike | None = None, threads: ShapeLike | None = None) -> Program:
    """The program in another launch shape. No element is left out: `grid` programs share all the tiles among them.

    `threads` gives the program that `global_id` or `domain` would have built with that many.
    """
    verify(program)
    if grid is None and threads is None:
        return program
    programs = None if grid is None else as_shape(program, "grid", grid)
    counts = None if threads is None else as_shape(program, "threads", threads)

    def reshaped() -> Program:
        changed = program
        for dimension, count in zip("xyz", counts or (), strict=False):
            changed = _with_threads(changed, f"thread.{dimension}", count)
        return reschedule(changed, dataclasses.replace(snapshot(changed), grid=programs or changed.grid))

    return derived(program, (programs, counts), reshaped)


def derived(program: Program, key: Hashable, make: Callable[[], Program]) -> Program:
    """A program keeps its latest variants, so that launching one again builds and verifies nothing."""
    kept: dict[Hashable, Program] = program.memo.setdefault("variants", {})
    if (found := kept.get(key)) is None:
        if len(kept) >= _KEPT:
            kept.clear()
        found = kept[key] = make()
    return found


def as_shape(program: Program, what: str, given: Any) -> Shape:
    counts = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(counts) <= 3 or not all(isinstance(n, numbers.Integral) and int(n) > 0 for n in counts):
        raise diagnostic(program, f"{what} must be one to three positive integers, not {given!r}")
    x, y, z, *_ = (*map(int, counts), 1, 1)
    return x, y, z


def checked_sizes(program: Program, sizes: Mapping[str, int] | None) -> dict[str, int]:
    names, given = [param.name for param in program.params if param.kind == "size"], dict(sizes or {})
    if set(names) != set(given) or not all(isinstance(n, numbers.Integral) and n >= 0 for n in given.values()):
        wanted = f"a size for each of {', '.join(names)}" if names else "no sizes"
        raise diagnostic(program, f"it takes {wanted}, and was given {given}")
    return {name: int(given[name]) for name in names}


def _with_threads(program: Program, dimension: str, count: int) -> Program:
    thread = next((axis for axis, bound in program.bindings.items() if bound == dimension), None)
    before = 1 if thread is None else program.axes[thread].extent
    if before == count:
        return program
    if thread is None:
        raise diagnostic(program, f"no axis is bound to {dimension}, so it cannot have {count} threads there")
    outer = next((axis for axis in program.free if _are_global_id(program, axis, thread)), None)
    if outer is None:
        name = program.axes[thread].name
        raise diagnostic(program, f"{dimension} is the axis {name} of {before}; only a global id can take {count}")

    def rescaled(index: Index) -> Index:
        step = dict(index.terms).get(thread, 0)
        return index.plus(Index(0, ((outer, step),)), count - before)

    assert isinstance(before, int)
    axes, per = list(program.axes), program.axes[outer].per // before * count
    axes[outer], axes[thread] = axes[outer]._replace(per=per), axes[thread]._replace(extent=count)
    ops = tuple(op._replace(index=rescaled(op.index)) for op in program.ops)
    return dataclasses.replace(program, axes=tuple(axes), ops=ops)


def _are_global_id(program: Program, outer: int, thread: int) -> bool:
    """Whether two axes are only ever used as `outer × threads + thread`."""
    threads, all_strides = program.axes[thread].extent, (dict(op.index.terms) for op in program.ops)
    return (
        program.bindings.get(outer, "").startswith("grid")
        and thread in program.free
        and isinstance(threads, int)
        and program.axes[outer].per % threads == 0
        and (threads == 1 or program.axes[outer].name.startswith("program_"))  # as `global_id` names it
        and all(strides.get(outer, 0) == strides.get(thread, 0) * threads for strides in all_strides)
    )
