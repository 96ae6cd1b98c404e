"""Tracks, and what one holds in a window."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from kprof.trace.tracks.window import Shares, Times, Window, in_turn


class Track(NamedTuple):
    kind: str  # host, findings, schedules, maps, regions, queue, links, pes
    name: str
    part: str = ""  # of `links`, a kind of link; of `pes`, one of `pes.PARTS`; empty for all of them together
    numbers: range = range(0)  # a queue's id, a depth of regions, the PEs, or the sources of links
    target: int | None = None  # of one link
    seat: int | None = None  # of programs and waits, in a run in which they share PEs

    @property
    def has_items(self) -> bool:
        """If not, it sums up other tracks."""
        if self.kind == "pes":
            return bool(self.part) and len(self.numbers) == 1
        return self.kind != "links" or self.target is not None


class Item(NamedTuple):
    """One thing on a track. Items compare in the order in which they are walked."""

    start_ps: int
    order: tuple[int, ...]  # among those that start together
    end_ps: int
    name: str
    role: str  # what sort of thing it is; for a kernel, what bounds it
    facts: str = ""
    source_id: int | None = None
    kernel: int = 0
    program: int | None = None
    ended: bool = True  # if not, `end_ps` is where the trace ends


def _no_times() -> Times:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Lane:
    """A track in a window. One that sums up many others, or is `rough`, has shares and no items."""

    shares: Mapping[str, Shares] = field(default_factory=dict)  # by role; `unknown` marks where there may be more
    rough: bool = False  # the window holds too much to read, so the shares are averages over longer times
    starts: Times = field(default_factory=_no_times)  # of the items, in order
    ends: Times = field(default_factory=_no_times)
    item: Callable[[int], Item] = list[Item]().__getitem__
    parallel: bool = False  # its roles are engines, which work side by side and not in turn

    @classmethod
    def of(
        cls, window: Window, starts: Times, ends: Times, roles: Sequence[str] | np.ndarray, item: Callable[[int], Item]
    ) -> Self:
        """Items are made only as they are asked for. Time that several cover counts once."""
        fronts, sorts = in_turn(starts, ends), np.asarray(roles)
        shares = {str(role): window.shares(fronts[sorts == role], ends[sorts == role]) for role in np.unique(sorts)}
        return cls(shares, False, starts, ends, item)

    @classmethod
    def of_items(cls, window: Window, items: Sequence[Item]) -> Self:
        items = sorted(items, key=lambda item: item[:2])
        times = np.array([(item.start_ps, item.end_ps) for item in items], np.int64).reshape(-1, 2)
        return cls.of(window, times[:, 0], times[:, 1], [item.role for item in items], items.__getitem__)

    def at(self, start_ps: int, end_ps: int) -> Item | None:
        """The item that is drawn at the start of a stretch of time, or else the first inside it."""
        inside = (self.starts < end_ps) & ((self.ends > start_ps) | (self.starts >= start_ps))
        for found in (inside & (self.ends > self.starts), inside):
            if found.any():
                return self.item(int(found.argmax()))
        return None
