"""The order among the programs of one launch: a graph of its releases and acquires.

A vector clock for each of 10,000 programs would cost too much, and most atomics order nothing that is ever asked
about. So the graph is only searched when two accesses conflict, and only back to the earlier of them.
"""

import heapq
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field

_NOBODY = -1


@dataclass(slots=True)
class Moment:
    """A point in one program."""

    program: int
    node: int  # the graph's next node at the time: the program's releases from that one on come after it
    witness: "Moment | None" = None  # the latest point that was found to follow it, which is a shorter way there


@dataclass(slots=True)
class _Search:
    """How far back one program has looked."""

    frontier: list[int] = field(default_factory=list)  # a heap, of negated nodes
    seen: set[int] = field(default_factory=set)
    releases: dict[int, int] = field(default_factory=dict)  # the latest that it has found of each program


class Handoffs:
    """Nodes are numbered from 1, in order of time. 0 is none."""

    def __init__(self) -> None:
        self._releasers = [_NOBODY]
        self._parents: list[Sequence[int]] = [()]
        self._heads: dict[int, int] = {}  # by program, the node that all it knows is behind
        self._searches: dict[int, _Search] = {}

    def now(self, program: int) -> Moment:
        return Moment(program, len(self._parents))

    def acquire(self, program: int, released: Sequence[int]) -> None:
        head = self._heads.get(program, 0)
        if any(node and node != head for node in released):
            self._heads[program] = self._add(_NOBODY, head, released)

    def release(self, program: int, earlier: Sequence[int] = ()) -> int:
        """What to acquire to follow this, and the `earlier` releases that it carries on without acquiring them."""
        node = self._heads[program] = self._add(program, self._heads.get(program, 0), ())
        return self._add(_NOBODY, node, earlier) if any(earlier) else node

    def follows(self, later: Moment, earlier: Moment) -> bool:
        """`later` is where its program is now."""
        if later.program == earlier.program:
            return True
        if later.program not in self._heads:
            return False
        witness = earlier.witness
        if (witness and self._reaches(later.program, witness)) or self._reaches(later.program, earlier):
            earlier.witness = Moment(later.program, later.node)
            return True
        return False

    def _reaches(self, program: int, moment: Moment) -> bool:
        if program == moment.program:
            return True
        search = self._searches.get(program) or self._searches.setdefault(program, _Search())
        frontier, seen, releases = search.frontier, search.seen, search.releases
        found: Sequence[int] = (self._heads[program],)
        while True:
            for node in found:
                if node not in seen:
                    seen.add(node)
                    heapq.heappush(frontier, -node)
                    releases[self._releasers[node]] = max(node, releases.get(self._releasers[node], 0))
            if releases.get(moment.program, 0) >= moment.node:
                return True
            if not frontier or -frontier[0] <= moment.node:
                return False
            found = self._parents[-heapq.heappop(frontier)]

    def _add(self, releaser: int, first: int, others: Sequence[int]) -> int:
        self._releasers.append(releaser)
        self._parents.append(array("i", (first, *others)))
        return len(self._parents) - 1
