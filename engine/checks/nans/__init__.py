"""Finding the first op that makes a NaN from inputs that had none."""

from kprof.engine.hcq.driver import Driver
from kprof.engine.hcq.monitor import Monitor


class NanCheck(Monitor):
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
