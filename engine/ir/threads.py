"""Naming the thread at a point of a program's axes."""

from collections.abc import Sequence

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.ir.program import Program

Point = tuple[int, ...]  # an index into a value, with one entry for each axis


def first_point(flags: Array) -> Point:
    """Where the first flag that is set lies."""
    rest, point = int(np.argmax(flags)), []
    for length in reversed(flags.shape):
        rest, at = divmod(rest, length)
        point.append(at)
    return tuple(reversed(point))


def value_at(value: Array, point: Point) -> Array:
    return np.asarray(value[tuple(at if length > 1 else 0 for at, length in zip(point, value.shape, strict=True))])


def coordinates(box: Sequence[range], point: Point) -> Point:
    return tuple(part.start + at for part, at in zip(box, point, strict=True))


def describe_thread(program: Program, place: Point) -> str:
    """Such as `thread 3 of program (1, 0)`, or `the thread at i=5` where the compiler chooses the tiles."""
    bound = sorted((dimension, axis) for axis, dimension in program.bindings.items() if axis in program.free)
    words = []
    for word, prefix in (("thread", "thread"), ("tile" if program.grid else "program", "grid")):
        if found := tuple(place[axis] for dimension, axis in bound if dimension.startswith(prefix)):
            words.append(f"{word} {found if len(found) > 1 else found[0]}")
    unbound = [f"{program.axes[axis].name}={place[axis]}" for axis in program.free if axis not in program.bindings]
    return (" of ".join(words) or "the thread") + (f" at {', '.join(unbound)}" if unbound else "")


def program_number(program: Program, place: Point) -> int | None:
    """Its program's number in the trace, where the schedule alone says that."""
    across = [axis for axis in program.free if not program.bindings.get(axis, "").startswith("thread")]
    is_plain = len(across) == 1 and across[0] in program.bindings and not (program.grid or program.cuts)
    return place[across[0]] if is_plain else None
