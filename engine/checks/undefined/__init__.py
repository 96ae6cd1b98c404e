"""Finding values that mean nothing where they are used."""

from kprof.engine.hcq.driver import Driver
from kprof.engine.hcq.monitor import Monitor
from kprof.engine.sim.checking import Actor, Undefined
from kprof.engine.sim.footprint import Footprint


class UndefinedCheck(Monitor):
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def read(self, actor: Actor, footprint: Footprint) -> Undefined | None:
        return None

    def write(self, actor: Actor, footprint: Footprint) -> None: ...
