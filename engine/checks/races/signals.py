"""What a wait for a signal is sure to follow.

Any set of a high enough value might be the one that lets it pass, and so might the first value. So it learns only
what all of them know. A set is out of the running once the waiter knows of a later one that is too low: a reset.
"""

from bisect import bisect
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import NamedTuple

from kprof.engine.checks.races import clocks
from kprof.engine.checks.races.clocks import NOTHING, Clock

_TICK = attrgetter("tick")


class Set(NamedTuple):
    tick: int
    value: int
    clock: Clock  # it knows itself


class Sets:
    """The sets of one signal that not everybody knows of."""

    def __init__(self, value: int) -> None:
        self._first: int | None = value  # what it held before them, if that is still known
        self._by_queue: dict[str, list[Set]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._by_queue.values()))

    def add(self, queue: str, new: Set, most: int) -> None:
        """Beyond the `most` for a queue, its oldest are forgotten, and a wait for one of those follows a later one."""
        sets = self._by_queue.setdefault(queue, [])
        sets.append(new)
        if len(sets) > 2 * most:
            del sets[:-most]
            self._first = None

    def teach(
        self, waiter: Clock, passes: Callable[[int], bool], coming: Mapping[str, list[Set]] | None = None
    ) -> Clock | None:
        """What a waiter learns as it passes, or `None` if it cannot. `coming` has sets that are yet to happen."""
        by_queue = self._by_queue
        if coming:
            by_queue = by_queue | {queue: by_queue.get(queue, []) + sets for queue, sets in coming.items()}
        reset = NOTHING
        for queue, sets in by_queue.items():
            known = reversed(range(bisect(sets, waiter.get(queue, 0), key=_TICK)))
            reset = clocks.join(reset, next((sets[at].clock for at in known if not passes(sets[at].value)), NOTHING))
        if not reset and self._first is not None and passes(self._first):
            return NOTHING
        common = None
        for queue, sets in by_queue.items():
            standing = range(bisect(sets, reset.get(queue, 0), key=_TICK), len(sets))
            if first := next((sets[at].clock for at in standing if passes(sets[at].value)), None):
                common = first if common is None else clocks.meet(common, first)
        return common

    def settle(self, floor: Clock) -> None:
        """Everybody knows `floor`, so the last of its sets is as good as a first value."""
        last = None
        for queue, sets in list(self._by_queue.items()):
            if count := bisect(sets, floor.get(queue, 0), key=_TICK):
                last = max(last or sets[count - 1], sets[count - 1], key=_TICK)
                del sets[:count]
            if not sets:
                del self._by_queue[queue]
        self._first = last.value if last else self._first
