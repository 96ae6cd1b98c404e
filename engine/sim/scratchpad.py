"""A PE's scratchpad, and the slots that tiles take in it."""

import sys
from heapq import heappop, heappush

from kprof.engine.core.dtypes import DType

Shape = tuple[int, ...]


class Slot:
    """A tile's place in a scratchpad. It is taken for as long as anything refers to it, or a command uses it."""

    __slots__ = ("arg", "busy_ps", "dtype", "ready_ps", "shape", "size_bytes", "source_id", "wait")

    arg: int  # with `wait`, set by the command that fills it: what a use before `ready_ps` waits for
    wait: int

    def __init__(self, size_bytes: int, shape: Shape, dtype: DType, source_id: int) -> None:
        self.size_bytes = size_bytes
        self.shape = shape
        self.dtype = dtype
        self.source_id = source_id
        self.ready_ps = self.busy_ps = 0


class Scratchpad:
    """Counts bytes. `slots` and `used` include slots that were dropped since the last `sweep`.

    Dropped slots are found by their reference counts. A finaliser for each would cost a tenth of a command.
    """

    __slots__ = ("capacity", "draining", "slots", "sweep_at", "used")

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.used = 0
        self.slots: list[Slot] = []
        self.sweep_at = 0  # the number of slots at which to sweep again
        self.draining: list[tuple[int, int]] = []  # a heap of dropped slots in use: when each is free, its bytes

    def sweep(self, now_ps: int) -> None:
        slots, self.slots = self.slots, []
        for slot, references in zip(slots, _references(slots), strict=True):
            if references > _UNREFERENCED:
                self.slots.append(slot)
            elif slot.busy_ps <= now_ps:
                self.used -= slot.size_bytes
            else:
                heappush(self.draining, (slot.busy_ps, slot.size_bytes))
        while self.draining and self.draining[0][0] <= now_ps:
            self.used -= heappop(self.draining)[1]
        self.sweep_at = 2 * len(self.slots) + 24

    def room_at(self, size_bytes: int, now_ps: int) -> int | None:
        """Let slots drain until `size_bytes` fit, and say when that is; `None` if live slots leave no room."""
        self.sweep(now_ps)
        if sum(slot.size_bytes for slot in self.slots) + size_bytes > self.capacity:
            return None
        while self.used + size_bytes > self.capacity:
            now_ps, freed = heappop(self.draining)
            self.used -= freed
        return now_ps


def _references(objects: list[Slot] | list[object]) -> list[int]:
    return list(map(sys.getrefcount, objects))


(_UNREFERENCED,) = _references([object()])
