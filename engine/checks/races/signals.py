"""What a wait for a signal is sure to follow.

Any set of a high enough value might be the one that lets it pass, and so might the first value. So it learns only
what all of them know. A set is out of the running once the waiter knows of a later one that is too low: a reset.
"""

from bisect import bisect_left
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from kprof.engine.checks.races import clocks
from kprof.engine.checks.races.clocks import NOTHING, Clock

_TICK, _VALUE = attrgetter("tick"), attrgetter("value")


class Set(NamedTuple):
    queue: str
    tick: int
    value: int
    clock: Clock  # it knows itself


def at_least(value: int) -> range:
    """The values that let a wait pass."""
    return range(value, 1 << 63)


class _Chain:
    """Sets of which each follows the one before, so that any clock knows just the first few."""

    def __init__(self, sets: list[Set], rises: bool = False) -> None:
        self.sets, self.rises = sets, rises

    def known(self, clock: Clock) -> int:
        return bisect_left(self.sets, True, key=lambda each: not clocks.knows(clock, each.queue, each.tick))

    def last_reset(self, waiter: Clock, wanted: range) -> Set | None:
        sets, end = self.sets, self.known(waiter)
        if self.rises and end and sets[end - 1].value in wanted:
            end = bisect_left(sets, wanted.start, key=_VALUE)
        return next((sets[at] for at in reversed(range(end)) if sets[at].value not in wanted), None)

    def first_after(self, reset: Clock, wanted: range) -> Set | None:
        sets, start = self.sets, self.known(reset)
        if self.rises:
            start = bisect_left(sets, wanted.start, start, key=_VALUE)
        return next((sets[at] for at in range(start, len(sets)) if sets[at].value in wanted), None)


class Sets:
    """The sets of one signal that not everybody knows of."""

    def __init__(self, value: int) -> None:
        self._first = value  # what it held before them; -1 if that is forgotten
        self._chains: list[_Chain] = []

    def __bool__(self) -> bool:
        return bool(self._chains)

    def add(self, new: Set, most: int) -> None:
        """Beyond the `most` in a chain, its oldest are forgotten, and a wait for one of those follows a later one."""
        for chain in reversed(self._chains):
            last = chain.sets[-1]
            if clocks.knows(new.clock, last.queue, last.tick):
                chain.sets.append(new)
                chain.rises &= last.value <= new.value
                if len(chain.sets) > 2 * most:
                    del chain.sets[:-most]
                    self._first = -1
                return
        self._chains.append(_Chain([new], rises=True))

    def teach(self, waiter: Clock, wanted: range, coming: Iterable[list[Set]] = ()) -> Clock | None:
        """What a waiter learns as it passes, or `None` if it cannot. `coming` has each queue's future sets."""
        chains, reset = [*self._chains, *map(_Chain, coming)], NOTHING
        for chain in chains:
            if found := chain.last_reset(waiter, wanted):
                reset = clocks.join(found.clock, reset)
        if not reset and self._first in wanted:
            return NOTHING
        common = None
        for chain in chains:
            if found := chain.first_after(reset, wanted):
                common = found.clock if common is None else clocks.meet(common, found.clock)
        return common

    def settle(self, floor: Clock) -> None:
        """Everybody knows `floor`, so the last of its sets is as good as a first value."""
        lasts = []
        for chain in self._chains:
            if count := chain.known(floor):
                lasts.append(chain.sets[count - 1])
                del chain.sets[:count]
        self._chains = [chain for chain in self._chains if chain.sets]
        if lasts:
            self._first = max(lasts, key=_TICK).value
