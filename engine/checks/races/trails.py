"""What queues and the host have done to memory, for as long as something to come may not follow it.

A queue runs in order, so of the accesses that one of its lines makes to a byte, only the last is kept: whatever
races with an earlier one races with that.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kprof.engine.checks.races import cells
from kprof.engine.checks.races.accesses import Access
from kprof.engine.checks.races.cells import Cells
from kprof.engine.checks.races.clocks import Clock
from kprof.engine.core.dtypes import Array
from kprof.engine.sim.footprint import Footprint
from kprof.engine.sim.memory import Mapping

# A list of stretches is searched, and cells take time for each element. So it is the many short ones that get cells.
_MOST_STRETCHES, _LONG = 16, 1 << 18


class Print(NamedTuple):
    """One access on a trail."""

    tick: int
    access: Access
    released: Clock | None = None  # what an atomic passes on to a kernel of another queue


class Trail:
    """The accesses of one kind that one line of one queue has made to one mapping."""

    def __init__(self, mapping: Mapping, tick: int) -> None:
        self.mapping, self.latest = mapping, tick
        self._stretches: dict[tuple[int, int], Print] = {}  # whole commands' accesses, by bounds, oldest first
        self._prints: dict[int, Print] = {}  # the others', by the number in their cells
        self._cells, self._zero = Cells(mapping), tick - 1  # a cell has its tick less this
        self._settled, self._tidy_at = 0, 256

    def add(self, new: Print, footprint: Footprint) -> None:
        self.latest = new.tick
        is_listed = len(self._stretches) < _MOST_STRETCHES or footprint.shape >= (_LONG,)
        if new.access.program is None and cells.is_stretch(footprint) and is_listed:
            self._stretches.pop(bounds := cells.bounds(footprint), None)
            self._stretches[bounds] = new
            return
        self._cells.set(footprint, new.tick - self._zero)
        self._prints[new.tick - self._zero] = new
        if len(self._prints) > self._tidy_at:
            held = self._cells.numbers()
            self._prints = {number: self._prints[number] for number in held if number in self._prints}
            self._tidy_at = 2 * len(self._prints) + max(256, self.mapping.size_bytes >> 12)

    def is_only(self, footprint: Footprint) -> bool:
        """Whether it has nothing but these contiguous bytes."""
        return not self._prints and cells.is_stretch(footprint) and self._stretches.keys() == {cells.bounds(footprint)}

    def meets(
        self, footprint: Footprint, known: int, changed: Callable[[], Array | None]
    ) -> Iterator[tuple[Print, Array]]:
        """Its accesses after the tick `known` that share bytes with a footprint, and the lanes in which they do.

        Of those in its cells, it gives the last, and then the last in the lanes that are `changed`.
        """
        known = max(known, self._settled)
        if self._stretches:
            low, high = cells.bounds(footprint)
            for (start, end), earlier in reversed(self._stretches.items()):
                if earlier.tick <= known:
                    break
                if start < high and low < end and (lanes := cells.lanes_within(footprint, start, end)).any():
                    yield earlier, lanes
        if self._prints:
            numbers, least = self._cells.highest(footprint), max(0, known - self._zero)
            if (last := int(numbers.max())) > least:
                yield self._prints[last], np.asarray(numbers == last)
                if (differ := changed()) is not None and (last := int((numbers * differ).max())) > least:
                    yield self._prints[last], np.asarray(numbers == last)

    def settle(self, tick: int) -> None:
        """Nothing will race with its accesses up to that tick."""
        if tick > self._settled:
            self._settled = tick
            self._stretches = {bounds: each for bounds, each in self._stretches.items() if each.tick > tick}
            self._prints = {number: each for number, each in self._prints.items() if each.tick > tick}
