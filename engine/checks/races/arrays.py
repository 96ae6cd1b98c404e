"""The host's own memory, where queues reach it: mapped arrays, the targets of copies, and host functions' arguments.

NumPy tells nobody of an access. A write shows as a change between two calls to kprof, and a read does not show.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from kprof.engine.checks.races import cells
from kprof.engine.checks.races.clocks import Clock
from kprof.engine.checks.races.order import Step
from kprof.engine.core.dtypes import Array
from kprof.engine.sim.footprint import Footprint
from kprof.engine.sim.memory import HOST, Extent, Mapping


@dataclass
class _Watched:
    whole: Footprint
    seen: Array
    steps: dict[str, Step] = field(default_factory=dict)  # each queue's last command on it


class Arrays:
    """Their footprints have the host's addresses, so that two ways to the same bytes meet."""

    def __init__(self) -> None:
        self._watched: dict[tuple[int, int], _Watched] = {}

    def watch(self, whole: Footprint, step: Step) -> None:
        key = (whole.address, whole.mapping.size_bytes)
        if key not in self._watched:
            self._watched[key] = _Watched(whole, whole.mapping.data.copy())
        self._watched[key].steps[step.queue] = step

    def written(self) -> Iterator[Footprint]:
        """What the host has changed since the last look."""
        for watched in self._watched.values():
            whole, data = watched.whole, watched.whole.mapping.data
            if not np.array_equal(data, watched.seen):
                yield cells.part(whole, (data != watched.seen).reshape(-1, whole.itemsize).any(axis=1))
                watched.seen[:] = data

    def look(self) -> None:
        """The device has run, so changes are not the host's."""
        for watched in self._watched.values():
            watched.seen[:] = watched.whole.mapping.data

    def leave(self, host: Clock) -> None:
        """Stop watching those whose every use the host has waited for."""
        for key, watched in list(self._watched.items()):
            watched.steps = {queue: step for queue, step in watched.steps.items() if not step.is_known(host)}
            if not watched.steps:
                del self._watched[key]


def footprint_of(name: str, array: Array, itemsize: int = 0) -> Footprint:
    """All of a contiguous array. It keeps the array alive, so that no other takes its address."""
    data = array.reshape(-1).view(np.uint8)
    mapping = Mapping(data.ctypes.data, data.size, (Extent(HOST, 0, data.size),))
    mapping.data = data
    return cells.stretch(name, mapping.address, mapping, itemsize or array.itemsize, mapping.address, data.size)


def on_host(footprint: Footprint) -> Footprint:
    """One in a mapped array, at the host's addresses."""
    mapping = footprint_of("", footprint.mapping.data).mapping
    shift = mapping.address - footprint.mapping.address
    return replace(footprint, mapping=mapping, origin=footprint.origin + shift, address=footprint.address + shift)
