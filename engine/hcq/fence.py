"""The fence before each run of a linked schedule. It is a host function over the signals' own memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kprof.engine.core.errors import BuildError
from kprof.engine.hcq.signal import Mark, Signal
from kprof.engine.host.control import loop, return_, variable, when
from kprof.engine.host.function import function
from kprof.engine.host.views import pointer

_VALUE, _ANNOUNCED = 0, 1  # the words of a signal
# The table has how many timelines and signals there are, a row for each timeline, and each signal's address.
_HEAD, _ROW = 2, 3
_ADDRESS, _COUNT, _RECORDED = range(_ROW)


@function
def fence(table: Any) -> Any:
    """Gives the first timeline that the last run has yet to reach, or -1."""
    timelines, signals = table[0], table[1]
    for at in loop(timelines):
        row = _HEAD + _ROW * at
        with when(pointer(table[row + _ADDRESS], "i64")[_VALUE] < table[row + _RECORDED]):
            return_(at)
    with when(variable("arm", "i64") != 0):
        for at in loop(timelines):
            row = _HEAD + _ROW * at
            timeline = pointer(table[row + _ADDRESS], "i64")
            timeline[_ANNOUNCED] = table[row + _RECORDED] = timeline[_ANNOUNCED] + table[row + _COUNT]
        for at in loop(signals):
            pointer(table[_HEAD + _ROW * timelines + at], "i64")[_VALUE] = 0
    return -1


class Fence:
    """`counts` says how far one run moves each timeline, and `signals` are the schedule's own.

    The simulation only runs while the host waits, so the function cannot spin; it says what to wait for. It is
    compiled for a link that is `kept`, if that is possible, and a single run is not worth loading C for.
    """

    def __init__(self, counts: Mapping[Signal, int], signals: Sequence[Signal], kept: bool) -> None:
        self._timelines, self._signals = list(counts), signals  # the table points into them
        rows = [word for timeline, count in counts.items() for word in (timeline.address, count, 0)]
        self._table = np.array([len(counts), len(signals), *rows, *(signal.address for signal in signals)], np.int64)
        try:
            self._run = fence.link([self._table], "auto" if kept else "interpreted")
        except BuildError:
            self._run = fence.link([self._table], "interpreted")
        self.compiled = self._run.compiled

    @property
    def marks(self) -> list[Mark]:
        """What each timeline holds once the last run is done."""
        return list(zip(self._timelines, self._table[_HEAD + _RECORDED :: _ROW].tolist(), strict=False))

    def try_pass(self, arm: bool) -> Mark | None:
        """`None` if the last run has finished, and else what to wait for. With `arm`, passing begins a new run."""
        behind = self._run(arm=int(arm))
        return None if behind < 0 else self.marks[behind]
