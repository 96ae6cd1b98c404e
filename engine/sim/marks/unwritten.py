"""Lanes that were loaded from memory that nothing has written."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kprof.engine.core.site import describe
from kprof.engine.sim.checking import Actor, Shadow, Undefined
from kprof.engine.sim.footprint import Footprint
from kprof.engine.sim.marks.codes import Explanation, Mark, Sink, begun
from kprof.engine.sim.scratchpad import Shape


class Unwritten(NamedTuple):
    """A load. `active` indexes the footprint's lanes in a value of this shape."""

    shadow: Shadow
    actor: Actor
    footprint: Footprint
    undefined: Undefined
    shape: Shape
    active: Any = ...

    def mark(self) -> Mark:
        lanes = self.undefined.lanes
        if self.active is not ...:
            lanes = np.zeros(self.shape, bool)
            lanes[self.active] = self.undefined.lanes
        return begun(self, lanes)

    def explain(self, lane: Shape, sink: Sink) -> Explanation:
        line, (_, why, lines, hint) = self.actor.line, self._about(lane) if any(lane) else self.undefined
        message = f"{sink.who}: {sink} depends on the load at {describe(line)} of {why}"
        return Explanation(message, hint, (sink.line, line, *lines))

    def _about(self, lane: Shape) -> Undefined:
        """The shadow named the first undefined element, so it is asked again for the one that mattered."""
        footprint, addresses = self.footprint, np.zeros(self.shape, np.int64)
        addresses[self.active] = footprint.addresses()
        element = replace(footprint, address=int(addresses[lane]), shape=(), strides=(), offsets=None)
        if found := self.shadow.read(self.actor, element):
            return found
        first = footprint.addresses()[np.broadcast_to(self.undefined.lanes, footprint.shape)].flat[0]
        old, new = (
            f"{footprint.name}[{(at - footprint.origin) // footprint.itemsize}]" for at in (first, element.address)
        )
        return self.undefined._replace(why=self.undefined.why.replace(old, new, 1))  # it has been written since
