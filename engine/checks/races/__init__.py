"""Finding accesses that nothing orders."""

from collections.abc import Hashable

from kprof.engine.core.dtypes import Array
from kprof.engine.hcq.driver import Driver
from kprof.engine.hcq.monitor import Monitor
from kprof.engine.sim.checking import Actor, Ordering
from kprof.engine.sim.footprint import Footprint


class RaceCheck(Monitor):
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def read(self, actor: Actor, footprint: Footprint) -> None: ...
    def write(self, actor: Actor, footprint: Footprint, values: Array | None) -> None: ...
    def atomic(self, actor: Actor, footprint: Footprint, ordering: Ordering, wrote: Array | bool) -> None: ...
    def acquire(self, actor: Actor, lock: Hashable) -> None: ...
    def release(self, actor: Actor, lock: Hashable) -> None: ...
