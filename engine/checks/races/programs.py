"""Races between the programs of one launch. All of this is dropped as the launch ends."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from kprof.engine.checks.races import cells
from kprof.engine.checks.races.accesses import CONFLICTS, Access, Race
from kprof.engine.checks.races.cells import Cells
from kprof.engine.checks.races.handoffs import Handoffs, Moment
from kprof.engine.core.dtypes import Array
from kprof.engine.core.site import Line
from kprof.engine.sim.checking import AccessKind, Ordering
from kprof.engine.sim.footprint import Footprint
from kprof.engine.sim.memory import Mapping

LOG_BYTES = 64 << 20  # of one mapping's log; beyond that its oldest accesses are forgotten
_ENTRY_BYTES = 500


class _Link(NamedTuple):
    """The accesses of one kind that one line has made to a cell, the latest first."""

    access: Access
    moment: Moment
    before: "_Link | None"


#: What a cell has seen since it was last written. Cells with one history share it, so a tile takes one step.
_History = dict[tuple[AccessKind, Line | None] | None, _Link]
_TWINS = None  # in a history: earlier writes of the value that it holds, which nothing orders before the last


class _Memory:
    """What a launch has done to one mapping. Until two kinds of access conflict, as in no input, it is only logged."""

    def __init__(self, mapping: Mapping) -> None:
        self.kinds: set[AccessKind] = set()
        self.log: deque[tuple[Access, Moment, Footprint]] | None = deque()
        self.log_bytes = 0
        self.histories: list[_History] = [{}]
        self.cells = Cells(mapping)  # each one's history
        self.released = Cells(mapping)  # each one's last release


class Programs:
    def __init__(self, found: Callable[[Race], None]) -> None:
        self.order = Handoffs()
        self._found = found
        self._memories: dict[Mapping, _Memory] = {}
        self._locks: dict[Hashable, int] = {}
        self._relaxed = False

    def access(self, access: Access, program: int, footprint: Footprint, values: Array | None = None) -> None:
        memory, moment = self._memory(footprint.mapping), self.order.now(program)
        if memory.log is not None:
            memory.kinds.add(access.kind)
            if CONFLICTS[access.kind].isdisjoint(memory.kinds):
                memory.log.append((access, moment, footprint))
                memory.log_bytes += _cost(footprint)
                while memory.log_bytes > LOG_BYTES:
                    memory.log_bytes -= _cost(memory.log.popleft()[2])
                return
            for logged in memory.log:
                self._apply(memory, *logged, None, is_now=False)
            memory.log = None
        self._apply(memory, access, moment, footprint, values, is_now=True)

    def synchronize(self, program: int, touched: Footprint, written: Footprint | None, ordering: Ordering) -> None:
        """An atomic's effect on the order. Its lanes count as one: it passes on what any of them had."""
        if ordering == "relaxed":
            self._relaxed = True
            return
        released = self._memory(touched.mapping).released
        earlier = cells.distinct(released.get(touched))
        if ordering != "release":
            self.order.acquire(program, earlier)
        if ordering != "acquire" and written:
            released.set(written, self.order.release(program, earlier if ordering == "release" else ()))

    def acquire(self, program: int, lock: Hashable) -> None:
        self.order.acquire(program, (self._locks.get(lock, 0),))

    def release(self, program: int, lock: Hashable) -> None:
        self._locks[lock] = self.order.release(program)

    def _memory(self, mapping: Mapping) -> _Memory:
        return self._memories.get(mapping) or self._memories.setdefault(mapping, _Memory(mapping))

    def _apply(
        self, memory: _Memory, access: Access, moment: Moment, footprint: Footprint, values: Array | None, is_now: bool
    ) -> None:
        """A logged access races with nothing, and what its program knew then can no longer be asked."""
        array, where = memory.cells.under(footprint)
        held, histories = np.asarray(array[where]), memory.histories
        numbers = cells.distinct(held) if len(histories) > 1 else [0]
        changed, told, after = None, set[object](), []
        written = _Link(access, moment, None) if access.kind == "write" else None
        plain: _History = {(access.kind, access.line): written} if written else {}
        for number in numbers:
            history, twins = histories[number], None
            for key, link in history.items() if is_now else ():
                if key is _TWINS and not written:
                    continue  # whichever write it sees, the value is the same
                if key in told or link.access.kind not in CONFLICTS[access.kind]:
                    continue
                if (rival := self._unordered(moment, link)) is None:
                    continue
                if changed is None and values is not None:
                    changed = cells.changes(footprint, values)
                lanes = (held == number).reshape(*footprint.shape, -1).any(axis=-1)
                race = Race(rival.access, access, footprint, lanes, changed, self._relaxed)
                if race.is_harmless:
                    twins = rival._replace(before=history.get(_TWINS)) if key else twins or link
                else:
                    told.add(key)
                if key or not race.is_harmless:
                    self._found(race)
            if written:
                following = {**plain, _TWINS: twins} if twins else plain
            else:
                following = self._extended(history, access, moment, is_now)
            if following is not history and following is not histories[-1]:
                histories.append(following)
            after.append(number if following is history else len(histories) - 1)
        array[where] = after[0] if len(set(after)) == 1 else np.array(after)[np.searchsorted(numbers, held)]

    def _unordered(self, moment: Moment, link: _Link | None) -> _Link | None:
        while link and self.order.follows(moment, link.moment):
            link = link.before
        return link

    def _extended(self, history: _History, access: Access, moment: Moment, is_now: bool) -> _History:
        key = (access.kind, access.line)
        last = history.get(key)
        if last and (last.moment.program, last.moment.node) == (moment.program, moment.node):
            return history
        # What races with an access that this one follows also races with this one.
        if last and (self.order.follows(moment, last.moment) if is_now else last.moment.program == moment.program):
            last = last.before
        return {**history, key: _Link(access, moment, last)}


def _cost(footprint: Footprint) -> int:
    return _ENTRY_BYTES + (0 if footprint.offsets is None else footprint.offsets.nbytes)
