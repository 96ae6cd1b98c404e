"""A PE's scratchpad, and the slots that tiles take in it."""

from heapq import heappop, heappush

from kprof.engine.core.dtypes import DType

Shape = tuple[int, ...]


class Scratchpad:
    """Counts bytes. A dropped slot drains: it stays taken until the last command that uses it has ended."""

    __slots__ = ("capacity", "draining", "dropped", "live", "used")

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.used = 0
        self.live: dict[int, tuple[int, Shape, DType, int]] = {}  # bytes, shape, dtype and source of each slot
        self.dropped: list[tuple[int, int]] = []  # when each dropped slot is free, and its bytes
        self.draining: list[tuple[int, int]] = []  # a heap of those that were still busy when space ran out

    def room_at(self, size_bytes: int, now_ps: int) -> int | None:
        """Let slots drain until `size_bytes` fit, and say when that is; `None` if live slots leave no room."""
        for entry in self.dropped:
            if entry[0] <= now_ps:
                self.used -= entry[1]
            else:
                heappush(self.draining, entry)
        self.dropped.clear()
        while self.draining and self.used + size_bytes > self.capacity:
            free_ps, freed = heappop(self.draining)
            now_ps = free_ps if free_ps > now_ps else now_ps
            self.used -= freed
        return now_ps if self.used + size_bytes <= self.capacity else None


class Slot:
    """A tile's place in a scratchpad, and when the command that fills it ends. Dropping it frees the place."""

    __slots__ = ("arg", "busy_ps", "pad", "ready_ps", "size_bytes", "wait")

    def __init__(self, pad: Scratchpad, size_bytes: int, shape: Shape, dtype: DType, source_id: int) -> None:
        self.pad = pad
        self.size_bytes = size_bytes
        self.ready_ps = self.busy_ps = 0
        self.wait = 0  # the kind of wait that a use before `ready_ps` is
        self.arg = -1
        pad.used += size_bytes
        pad.live[id(self)] = (size_bytes, shape, dtype, source_id)

    def __del__(self) -> None:
        pad = self.pad
        del pad.live[id(self)]
        pad.dropped.append((self.busy_ps, self.size_bytes))
