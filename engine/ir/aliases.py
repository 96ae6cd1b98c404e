"""Arguments that share memory, where the indexes show that a store through one changes what the other reaches.

Some points of each access are tried, and the element there is looked for in the other. So what is reported does
happen, and an overlap at a few scattered elements may go unseen.
"""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kprof.engine.core.site import describe
from kprof.engine.ir.affine import Affine, Point, index_of, slack
from kprof.engine.ir.program import Index, Program
from kprof.engine.ir.verifier import diagnostic

_TRIES = 24  # points of each access


class Place(NamedTuple):
    """Where an argument lies. Only those in one `memory` can overlap."""

    memory: object
    start_bytes: int
    size_bytes: int


class _Access(NamedTuple):
    position: int
    place: Place
    itemsize: int
    reach: Affine  # its index
    bounds: list[Affine]  # it happens where none is negative
    extents: list[int]

    def points(self) -> Iterator[Point]:
        rng = random.Random(0)
        ends = [[0, n - 1, min(1, n - 1), n // 2] for n in self.extents]
        spread = ([rng.choice([*each, rng.randint(0, each[1])]) for each in ends] for _ in range(_TRIES))
        return filter(self._happens, itertools.chain(zip(*ends, strict=True), spread))

    def element(self, address: int) -> int:
        return (address - self.place.start_bytes) // self.itemsize

    def reaching(self, element: int, near: Point) -> Point | None:
        """A point at which it reaches an element, found from the longest stride down."""
        strides, point = self.reach.strides, [min(at, n - 1) for at, n in zip(near, self.extents, strict=True)]
        for axis, stride in strides.items():
            point[axis] = 0 if stride > 0 else self.extents[axis] - 1
        for axis in sorted(strides, key=lambda axis: -abs(strides[axis])):
            steps = min(max(0, element - self.reach.at(point)) // abs(strides[axis]), self.extents[axis] - 1)
            point[axis] += steps if strides[axis] > 0 else -steps
        return point if self.reach.at(point) == element and self._happens(point) else None

    def _happens(self, point: Point) -> bool:
        return all(bound.at(point) >= 0 for bound in self.bounds)


def check_overlaps(program: Program, args: Sequence[Any], places: Mapping[int, Place]) -> None:
    """`args` have been checked, and `places` has those that are buffers."""
    stored = program.accessed("store")
    pairs = [
        (a, b)
        for (a, first), (b, second) in itertools.permutations(places.items(), 2)
        if a in stored
        and first.memory is second.memory
        and -first.size_bytes < first.start_bytes - second.start_bytes < second.size_bytes
    ]
    if not pairs:
        return
    given = zip(program.params, args, strict=True)
    numbers = {param.name: int(arg) for param, arg in given if param.kind != "buffer" and param.dtype.kind in "iu"}
    for a, b in pairs:
        stores = [
            each for each in _accesses(program, a, places[a], numbers) if program.ops[each.position].kind == "store"
        ]
        for store, other in itertools.product(stores, _accesses(program, b, places[b], numbers)):
            if _crosses(program, store, other) or _crosses(program, other, store):
                first, second = program.params[a].name, program.params[b].name
                raise diagnostic(
                    program,
                    f"writes an element of {first} that the {program.ops[other.position].kind} at "
                    f"{describe(program.line(other.position))} reaches through another index of {second}, since their "
                    f"arguments share memory; pass a copy for {second}",
                    store.position,
                )


def _accesses(program: Program, param: int, place: Place, numbers: Mapping[str, int]) -> Iterator[_Access]:
    """Those of a buffer whose indexes, guards and loops are all known before the launch."""
    for at, op in enumerate(program.ops):
        if op.kind not in ("load", "store") or op.param != param:
            continue
        shift = Index() if op.shift is None else index_of(program, op.shift, numbers)
        bounds = [slack(program, condition, numbers) for condition in program.conditions(op.guard)]
        extents = list(program.extents(numbers))
        for loop in (program.ops[loop] for loop in program.loops[at]):
            count = index_of(program, loop.args[0], numbers)
            extents[loop.counter] = 0 if count is None or count.terms else Affine(count, numbers).offset
        if shift is not None and None not in bounds and min(extents, default=1) > 0:
            index = Affine(op.index.plus(shift), numbers)
            yield _Access(at, place, op.dtype.itemsize, index, list(filter(None, bounds)), extents)


def _crosses(program: Program, first: _Access, second: _Access) -> bool:
    counters = program.axes_of("loop")
    for point in first.points():
        element = second.element(first.place.start_bytes + first.reach.at(point) * first.itemsize)
        if (found := second.reaching(element, point)) is not None:
            # A thread's trips are in order, so it may come back to an element in another.
            own = [found[axis] if axis in counters else at for axis, at in enumerate(point)]
            if second.reach.at(own) != element:
                return True
    return False
