"""A loop whose iterations overlap."""

from collections import deque

from kprof.engine.sim.strand import Ends, Strand


class StagedLoop:
    """The `Pipeline` of a strand. At most `stages` of its iterations have commands in flight."""

    __slots__ = ("_ends", "_stages", "_strand")

    def __init__(self, strand: Strand, stages: int) -> None:
        self._strand, self._stages = strand, max(1, stages)
        self._ends: deque[Ends] | None = None  # of each iteration in flight, once the first has begun
        strand.loops.append(self)
        strand.books = True

    def next(self) -> None:
        if self._ends is None:
            self._ends = deque()
            return
        self._ends.append(self._strand.ends())
        if len(self._ends) == self._stages:
            self._strand.wait_for(self._ends.popleft())

    def close(self) -> None:
        strand = self._strand
        if self in strand.loops:
            strand.loops.remove(self)
            strand.books = strand.crowded or bool(strand.loops)
