"""A timeline in no particular format.

Times are whole nanoseconds, the finest that Perfetto has. On any one track slices nest, and come in the
order in which they begin, a parent before its children: the writers rely on that to stream.
"""

import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kprof.trace.reader import Location

Value = str | int | bool

_SEARCHED_LANES = 64  # the first free one of these is taken; searching more would be quadratic


@dataclass(frozen=True, eq=False)
class Track:
    """A row of the timeline, or a group of rows. Siblings are shown by `rank`."""

    id: int
    name: str
    parent: "Track | None"
    rank: int
    unit: str  # of a counter: `count` or `bytes`. Other tracks have none
    ids: Iterator[int]

    @classmethod
    def root(cls, name: str) -> "Track":
        return cls(1, name, None, 0, "", itertools.count(2))

    def child(self, name: str, rank: int | None = None, unit: str = "") -> "Track":
        """A new track under this one. With no `rank` it comes after those made before it."""
        id = next(self.ids)
        return Track(id, name, self, id if rank is None else rank, unit, self.ids)


class Label(NamedTuple):
    """What an event says. Most recur many times, so the writers encode each once."""

    category: str
    name: str
    args: tuple[tuple[str, Value], ...]


class Slice(NamedTuple):
    track: Track
    label: Label
    start_ns: int
    end_ns: int | None  # None if it never ended


class Instant(NamedTuple):
    track: Track
    label: Label
    time_ns: int


class Sample(NamedTuple):
    """A counter's value from this time on."""

    track: Track
    time_ns: int
    value: int


class Flow(NamedTuple):
    """Instants, with an arrow from the cause to each of its effects."""

    cause: Instant
    effects: tuple[Instant, ...]


Event = Slice | Instant | Sample | Flow


def label(category: str, name: str, /, **args: Value | Location | None) -> Label:
    """A label without the arguments that are `None` or empty."""
    present = [
        (key, str(value) if isinstance(value, Location) else value)
        for key, value in args.items()
        if value is not None and value != ""
    ]
    return Label(category, name, tuple(present))


def to_ns(time_ps: int) -> int:
    """Starts and ends are rounded, never durations, so that slices which touch still do."""
    return (time_ps + 500) // 1000


def span(track: Track, label: Label, start_ps: int, end_ps: int | None) -> Slice:
    return Slice(track, label, to_ns(start_ps), None if end_ps is None else to_ns(end_ps))


class Lanes:
    """Slices on one track must nest, so one that overlaps the last goes on a sibling track of the same name."""

    def __init__(self, parent: Track, name: str, rank: int) -> None:
        self._parent, self._name, self._rank = parent, name, rank
        self._tracks: list[Track] = []
        self._free_ns: list[float] = []
        self._others: list[tuple[float, int]] = []  # a heap of when each further track is free

    def take(self, start_ns: int, end_ns: float) -> Track:
        for at, free_ns in enumerate(self._free_ns):
            if free_ns <= start_ns:
                self._free_ns[at] = end_ns
                return self._tracks[at]
        if len(self._free_ns) < _SEARCHED_LANES:
            self._free_ns.append(end_ns)
        elif self._others and self._others[0][0] <= start_ns:
            return self._tracks[heapq.heapreplace(self._others, (end_ns, self._others[0][1]))[1]]
        else:
            heapq.heappush(self._others, (end_ns, len(self._tracks)))
        self._tracks.append(self._parent.child(self._name, self._rank))
        return self._tracks[-1]

    def span(self, label: Label, start_ps: int, end_ps: int | None) -> Slice:
        return span(self.take(to_ns(start_ps), math.inf if end_ps is None else to_ns(end_ps)), label, start_ps, end_ps)
