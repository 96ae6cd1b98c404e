"""Races between commands, and between a command and the host."""

from collections.abc import Callable, Iterator

from kprof.engine.checks.races import clocks
from kprof.engine.checks.races.accesses import CONFLICTS, Race
from kprof.engine.checks.races.clocks import Clock
from kprof.engine.checks.races.trails import Print, Trail
from kprof.engine.core.dtypes import Array
from kprof.engine.core.site import Line
from kprof.engine.sim.checking import AccessKind
from kprof.engine.sim.footprint import Footprint
from kprof.engine.sim.memory import HOST, Mapping

_Key = tuple[AccessKind, Line | None, Line | None, int, int]  # with where it was queued, and its mapping's range


class Trails:
    def __init__(self, found: Callable[[Race], None]) -> None:
        self._found = found
        self._spaces: dict[Mapping | None, dict[str, dict[_Key, Trail]]] = {}  # by buffer, and then by queue
        self.count = 0  # about how many there are

    def access(
        self,
        new: Print,
        footprint: Footprint,
        clock: Clock,
        changed: Callable[[], Array | None],
        follows: Callable[[str, int], bool] = lambda queue, tick: False,
    ) -> None:
        """It follows `clock`, and whatever else `follows` says. `changed` gives the lanes that a write changes."""
        access, mapping = new.access, footprint.mapping
        for queue, kind, trail in self._unknown(access.party.queue, mapping, clock):
            polls_host = "atomic read" in (kind, access.kind) and clocks.HOST in (queue, access.party.queue)
            if kind in CONFLICTS[access.kind] and not polls_host:
                differs = changed if kind == access.kind else _unknown_change
                met = trail.meets(footprint, clock.get(queue, 0), differs)
                self._worst(
                    Race(earlier.access, access, footprint, lanes, differs())
                    for earlier, lanes in met
                    if not follows(queue, earlier.tick)
                )
        queues = self._spaces.setdefault(_space(mapping), {})
        own = queues.setdefault(access.party.queue, {})
        key = (access.kind, access.line, access.party.line, mapping.address, mapping.size_bytes)
        if key not in own:
            # A loop may make a new queue for each turn. This access stands for the same one in an earlier turn.
            for queue, trails in list(queues.items()) if access.program is None else ():
                if key in trails and trails[key].latest <= clock.get(queue, 0) and trails[key].is_only(footprint):
                    del trails[key]
                    if not trails:
                        del queues[queue]
            own[key] = Trail(mapping, new.tick)
            self.count += 1
        own[key].add(new, footprint)

    def may_be_written(self, queue: str, mapping: Mapping, clock: Clock) -> bool:
        """By another queue, in a write that `clock` does not know."""
        return any(kind == "write" for _, kind, _ in self._unknown(queue, mapping, clock))

    def released(self, queue: str, footprint: Footprint, clock: Clock) -> Clock:
        """What other queues' atomics, and the host's writes, have left for one that acquires."""
        found = clocks.NOTHING
        for other, kind, trail in self._unknown(queue, footprint.mapping, clock):
            if kind != "atomic" and other != clocks.HOST:
                continue
            for earlier, _ in trail.meets(footprint, clock.get(other, 0), _unknown_change):
                found = clocks.join(found, earlier.released or clocks.NOTHING)
                break  # the last knows all that those before it did
        return found

    def freed(self, mapping: Mapping) -> None:
        self._spaces.pop(mapping, None)

    def settle(self, floor: Clock) -> None:
        """Nothing will race with what `floor` knows."""
        self.count = 0
        for space, queues in list(self._spaces.items()):
            for queue, trails in list(queues.items()):
                tick = floor.get(queue, 0)
                queues[queue] = trails = {key: trail for key, trail in trails.items() if trail.latest > tick}
                for trail in trails.values():
                    trail.settle(tick)
                self.count += len(trails)
                if not trails:
                    del queues[queue]
            if not queues:
                del self._spaces[space]

    def _worst(self, races: Iterator[Race]) -> None:
        """Report the first that does harm or, failing that, the first."""
        first = None
        for race in races:
            if not race.is_harmless:
                return self._found(race)
            first = first or race
        return self._found(first) if first else None

    def _unknown(self, own: str, mapping: Mapping, clock: Clock) -> Iterator[tuple[str, AccessKind, Trail]]:
        low, high = mapping.address, mapping.address + mapping.size_bytes
        for queue, trails in self._spaces.get(_space(mapping), {}).items():
            known = clock.get(queue, 0)
            for (kind, _, _, address, size_bytes), trail in trails.items() if queue != own else ():
                if trail.latest > known and address < high and low < address + size_bytes:
                    yield queue, kind, trail


def _unknown_change() -> None:
    return None


def _space(mapping: Mapping) -> Mapping | None:
    """All of the host's memory is one."""
    return None if mapping.hbm == HOST else mapping
